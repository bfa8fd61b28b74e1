//! Times one step of the backend's thread pool beside rayon's, which is why it has its own.
//!
//! Each step is two chunks of about 5 µs, the least that the backend shares.

#[path = "../src/pool.rs"]
#[allow(dead_code)]
mod pool;

use std::hint::black_box;
use std::time::Instant;

fn chunk() {
    let start = Instant::now();
    while black_box(start.elapsed().as_micros() < 5) {}
}

fn report(name: &str, step: impl Fn()) {
    let time = |_| {
        let start = Instant::now();
        step();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..20_000).map(time).collect();
    times.sort_unstable();
    println!("{name:12} median {:.1?}", times[times.len() / 2]);
}

fn main() -> Result<(), rayon::ThreadPoolBuildError> {
    report("one thread", || (0..2).for_each(|_| chunk()));
    let ours = pool::ThreadPool::new(2);
    report("ndkeel", || assert!(ours.wake(pool::WORTH_WAKING) && ours.run(1, &|_, _| chunk())));
    drop(ours);
    // The caller is not one of rayon's threads, since an op may not run the application's tasks.
    let one = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    report("rayon scope", || {
        one.in_place_scope(|scope| {
            scope.spawn(|_| chunk());
            chunk();
        });
    });
    let two = rayon::ThreadPoolBuilder::new().num_threads(2).build()?;
    report("rayon join", || _ = two.join(chunk, chunk));
    Ok(())
}
