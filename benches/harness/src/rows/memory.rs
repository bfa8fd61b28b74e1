//! The constant cache and the pool, beside what a program would use without them.

use std::collections::HashMap;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use ndkeel::DType::I64;
use ndkeel::constants::Descriptor;
use ndkeel::memory::{Access, Borrow};

use super::Rows;
use crate::race::{Side, timed};
use crate::session::OURS;

/// Above the size at which glibc stops reusing freed memory.
const LARGE: usize = 64 << 20;
const PAGE: usize = 4096;

/// The constants that the threads ask for in turn.
const KEYS: u64 = 64;

pub(super) fn add(rows: &mut Rows) {
    let row = rows.custom("cache_hit", &[("mutex", 2.0)], |session, _| {
        let map = (0..KEYS).map(|n| (key(n).to_vec(), Arc::<[i64]>::from(key(n))));
        let map = Mutex::new(map.collect::<HashMap<_, _>>());
        let cache = session.rt.constants();
        Ok(vec![
            contended(OURS, |key| Ok(cache.get(Descriptor::integers(key), I64)?)),
            contended("mutex", move |key| {
                map.lock().expect("no thread panics").get(key).cloned().context("a miss")
            }),
        ])
    });
    row.all_threads_only = true;

    let row = rows.custom("pool_allocation", &[("system", 10.0)], |session, _| {
        let pooled = || {
            let block = session.rt.context().block(LARGE)?;
            let _borrow = Borrow::take([(&block, Access::Overwrite)])?;
            let start = block.host_ptr().context("the block is not on the host")?.as_ptr();
            #[allow(unsafe_code)]
            // SAFETY: the block has `LARGE` bytes, and the borrow keeps all others from them.
            touch(unsafe { std::slice::from_raw_parts_mut(start.cast(), LARGE) });
            Ok(())
        };
        let system = || {
            touch(&mut Box::new_uninit_slice(LARGE));
            Ok(())
        };
        Ok(vec![Side::function(OURS, pooled), Side::function("system", system)])
    });
    row.all_threads_only = true;
}

/// A shape, as ops ask for them.
fn key(n: u64) -> [i64; 4] {
    [n as i64, 3, 224, 224]
}

/// Two threads that each look up a constant for every call.
fn contended<'a, T>(name: &str, get: impl Fn(&[i64]) -> Result<T> + Sync + 'a) -> Side<'a> {
    Side::new(name, move |calls| {
        // Enough that starting the second thread does not count.
        let lookups = calls.max(100_000);
        let ask = || (0..lookups).try_for_each(|n| get(&key(n % KEYS)).map(black_box).map(drop));
        let seconds = timed(|| {
            thread::scope(|scope| {
                let other = scope.spawn(ask);
                ask().and(other.join().expect("no thread panics"))
            })
        })?;
        Ok(seconds * calls as f64 / lookups as f64)
    })
}

/// Writes one byte of every page.
fn touch(bytes: &mut [MaybeUninit<u8>]) {
    bytes.iter_mut().step_by(PAGE).for_each(|byte| *byte = MaybeUninit::new(1));
    black_box(bytes);
}
