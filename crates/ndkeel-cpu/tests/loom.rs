//! Models of the thread pool, which `cargo xtask loom` runs in every interleaving.
#![allow(missing_docs)]
#![cfg(ndkeel_loom)]

#[path = "../src/pool.rs"]
#[allow(dead_code)]
mod pool;

use std::sync::Arc;

use loom::cell::Cell;

use self::pool::{ThreadPool, WORTH_WAKING};

/// A counter for each chunk. Loom fails on any two accesses that the pool does not order.
struct Counts([Cell<usize>; 2]);

// SAFETY: that is what the models check.
#[allow(unsafe_code)]
unsafe impl Sync for Counts {}

impl Counts {
    fn new() -> Self {
        Self([Cell::new(0), Cell::new(0)])
    }

    fn step(&self, pool: &ThreadPool) -> bool {
        pool.wake(WORTH_WAKING);
        pool.run(1, &|_, chunk| self.bump(chunk))
    }

    fn bump(&self, chunk: usize) {
        self.0[chunk].set(self.0[chunk].get() + 1);
    }

    fn get(&self) -> [usize; 2] {
        self.0.each_ref().map(Cell::get)
    }
}

fn model(preemptions: usize, body: fn(Arc<ThreadPool>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let pool = ThreadPool::new(2);
        pool.start();
        body(Arc::new(pool));
    });
}

#[test]
fn each_chunk_runs_once_and_each_step_sees_the_last() {
    model(3, |pool| {
        let counts = Counts::new();
        for steps in 1..=2 {
            assert!(counts.step(&pool));
            assert_eq!(counts.get(), [steps; 2]);
        }
    });
}

#[test]
fn a_second_caller_is_served_whole_or_not_at_all() {
    model(2, |pool| {
        let call = move || {
            let counts = Counts::new();
            let served = counts.step(&pool);
            assert_eq!(counts.get(), [usize::from(served); 2]);
            served
        };
        let other = loom::thread::spawn(call.clone());
        assert!(call() | other.join().unwrap());
    });
}
