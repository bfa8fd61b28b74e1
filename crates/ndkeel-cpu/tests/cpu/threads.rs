//! An application's own threads may call a runtime in any state.

use std::cell::Cell;
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use rayon::prelude::*;

use super::*;

/// Enough elements for one op to start the backend's threads.
const LEN: usize = 400_000;

/// Turns a hang into a failure.
fn finishes(test: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(test()));
    receiver.recv_timeout(Duration::from_secs(300)).expect("it hung or panicked")
}

fn exp_of_zeros(x: &Tensor) -> Result<()> {
    assert_eq!(x.exp()?.sum(..)?.item::<f32>()?, LEN as f32);
    Ok(())
}

fn fresh() -> Result<(Runtime, Tensor)> {
    let rt = runtime(Isa::Portable, 3)?;
    let x = rt.from_vec(vec![0f32; LEN], [LEN])?;
    Ok((rt, x))
}

#[test]
fn the_first_large_op_may_come_from_rayon_and_runs_no_other_task() -> Result<()> {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    finishes(|| {
        for threads in [1, 4] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let (_, x) = fresh()?;
            let task = |_| {
                assert!(!INSIDE.replace(true), "an op ran another of the application's tasks");
                exp_of_zeros(&x).map(|()| INSIDE.set(false))
            };
            pool.install(|| (0..16).into_par_iter().with_max_len(1).try_for_each(task))?;
        }
        Ok(())
    })
}

#[test]
fn plain_threads_may_race_to_start_wake_and_drop_a_runtime() -> Result<()> {
    finishes(|| {
        let ((rt, x), barrier) = (fresh()?, Barrier::new(4));
        std::thread::scope(|scope| {
            let race = |(rt, x): (Runtime, Tensor)| {
                let barrier = &barrier;
                scope.spawn(move || {
                    for _ in 0..3 {
                        barrier.wait();
                        exp_of_zeros(&x)?;
                        rt.record(|| x.exp())?.0.launch()?;
                        // Long enough for the backend's threads to fall asleep.
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    Ok(())
                })
            };
            let racers: Vec<_> = std::iter::repeat_n((rt, x), 4).map(race).collect();
            racers.into_iter().try_for_each(|racer| racer.join().unwrap())
        })
    })
}
