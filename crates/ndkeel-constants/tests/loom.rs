//! Models of the cache, which `cargo xtask loom` runs in every interleaving.
#![cfg(ndkeel_loom)]
#![allow(missing_docs)]

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use loom::thread;
use ndkeel_constants::{ConstantCache, Descriptor};
use ndkeel_core::DType;
use ndkeel_memory::Context;

fn model(body: fn(ConstantCache)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || body(ConstantCache::new(&Context::host())));
}

#[test]
fn racing_threads_make_a_constant_once() {
    model(|cache| {
        let made = Arc::new(AtomicUsize::new(0));
        let request = {
            let (cache, made) = (cache.clone(), made.clone());
            move || {
                let make = || Ok(vec![made.fetch_add(1, SeqCst) as u32]);
                cache.keyed("key", make).unwrap().get::<u32>().unwrap()
            }
        };
        let other = thread::spawn(request.clone());
        assert_eq!(request(), other.join().unwrap());
        let stats = cache.stats();
        assert_eq!((made.load(SeqCst), stats.bytes, stats.hits + stats.misses), (1, 4, 2));
    });
}

#[test]
fn bytes_stay_exact_when_a_holder_grows_as_it_is_evicted() {
    model(|cache| {
        let holder = cache.holder(Descriptor::integers(&[5])).unwrap();
        holder.convert(DType::U8).unwrap();
        let other = thread::spawn(move || holder.convert(DType::U32).unwrap());
        cache.clear();
        assert_eq!(other.join().unwrap().to_vec::<u32>().unwrap(), [5]);
        assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
    });
}

#[test]
fn racing_insertions_end_within_the_budget() {
    model(|cache| {
        cache.set_budget(1);
        let request = |bits: u8| {
            let cache = cache.clone();
            move || {
                assert_eq!(cache.scalar(DType::U8, bits.into()).unwrap().to_vec(), Ok(vec![bits]))
            }
        };
        let other = thread::spawn(request(1));
        request(2)();
        other.join().unwrap();
        let stats = cache.stats();
        assert_eq!((stats.entries, stats.bytes, stats.evictions), (1, 1, 1));
    });
}
