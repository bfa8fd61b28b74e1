//! The cache and its holders, through their public interface.
#![cfg(not(ndkeel_loom))]

use std::{
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use ndkeel_constants::{ConstantCache, Descriptor, Holder};
use ndkeel_core::{DType, ErrorKind, Result, error, f16};
use ndkeel_memory::{Block, Context, Overflow, Workspace};

fn cache() -> ConstantCache {
    ConstantCache::new(&Context::host())
}

fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}

/// A constant of `len` bytes, all `value`.
fn run_of(cache: &ConstantCache, value: u8, len: usize) -> Result<Block> {
    cache.get(Descriptor::of(&vec![value; len]), DType::U8)
}

fn is_cached(cache: &ConstantCache, value: u8, len: usize) -> bool {
    cache.holder(Descriptor::of(&vec![value; len])).unwrap().has::<u8>()
}

#[test]
fn keys_compare_by_bits() {
    let cache = cache();
    let get = |value: f64| cache.get(Descriptor::reals(&[value]), DType::F64).unwrap();
    assert_eq!(get(f64::NAN), get(f64::NAN));
    assert_ne!(get(0.0), get(-0.0));
    assert_eq!(get(-0.0).to_vec::<u64>().unwrap(), [1 << 63]);
    assert_ne!(cache.scalar(DType::I64, 0).unwrap(), get(0.0));
    assert_eq!(cache.scalar(DType::U8, 0x107).unwrap(), cache.scalar(DType::U8, 7).unwrap());
    let stats = cache.stats();
    assert_eq!((stats.entries, stats.bytes, stats.hits, stats.misses), (5, 33, 4, 5));
}

#[test]
fn each_dtype_is_converted_once_from_the_descriptor() {
    let cache = cache();
    let values = Descriptor::reals(&[0.1, -300.0, f64::NAN]);
    assert_eq!(cache.get(values, DType::I8).unwrap().to_vec::<i8>().unwrap(), [0, -128, 0]);
    let half = cache.get(values, DType::F16).unwrap();
    assert_eq!(half.to_vec::<f16>().unwrap()[..2], [0.1, -300.0].map(f16::from_f32));
    assert_eq!(kind(half.copy_from_host(0, &[0])), ErrorKind::ReadOnly);

    let holder = cache.holder(values).unwrap();
    assert_eq!((holder.get::<f16>(), holder.has::<f64>()), (Ok(half), false));
    assert_eq!([DType::F16, DType::F64].map(|dtype| holder.has_dtype(dtype)), [true, false]);
    assert_eq!(holder.convert(DType::F32).unwrap().to_vec::<f32>().unwrap()[0], 0.1);
    assert_eq!((cache.stats().entries, cache.stats().bytes), (1, 3 * (1 + 2 + 4)));
    assert!(cache.get(Descriptor::integers(&[]), DType::F32).unwrap().is_empty());
    assert_eq!(kind(Descriptor::from_bytes(DType::F32, &[0; 3])), ErrorKind::DType);
}

#[test]
fn a_holder_never_replaces_a_block_and_refuses_a_wrong_one() {
    let context = Context::host();
    let holder = Holder::new(&context);
    assert_eq!(kind(holder.get_dtype(DType::F32)), ErrorKind::NotFound);
    assert_eq!(kind(holder.convert(DType::F32)), ErrorKind::NotFound);
    let first = holder.clone().add(&[1i32, 2]).unwrap();
    assert_eq!(holder.add(&[3i32, 4]).unwrap(), first);

    let bytes = |context: &Context, len| context.block_from_bytes(&vec![1; len]).unwrap();
    assert_eq!(kind(holder.add(&[1.0f32])), ErrorKind::Shape);
    assert_eq!(kind(holder.add_dtype(DType::U16, &bytes(&context, 5))), ErrorKind::DType);
    let foreign = bytes(&Context::host(), 4);
    assert_eq!(kind(holder.add_dtype(DType::U16, &foreign)), ErrorKind::DeviceMismatch);
    let unwritten = context.block(4).unwrap();
    assert_eq!(kind(holder.add_dtype(DType::U16, &unwritten)), ErrorKind::Uninitialized);

    assert!(holder.add_dtype(DType::Bool, &bytes(&context, 2)).unwrap().is_frozen());
    let doubled = holder
        .derived(1, 16, |form| form.copy_from_host(0, &holder.convert(DType::F64)?.to_vec()?));
    assert_eq!(doubled.unwrap().to_vec::<f64>().unwrap(), [1.0, 2.0]);
    assert_eq!(holder.bytes(), 8 + 2 + 16 + 16);
}

#[test]
fn racing_threads_make_a_constant_once_and_a_failure_is_not_kept() {
    let cache = cache();
    assert!(cache.keyed::<u32>([0], || Err(error!(Io, "no such table"))).is_err());
    assert_eq!(kind(cache.keyed([0; 1025], || Ok(vec![0u8]))), ErrorKind::Argument);
    let (made, barrier) = (AtomicUsize::new(0), Barrier::new(8));
    let race = || {
        for key in 0..100u8 {
            barrier.wait();
            let make = || {
                made.fetch_add(1, SeqCst);
                thread::yield_now();
                Ok(vec![u32::from(key)])
            };
            let block = cache.keyed([key], make).unwrap().get::<u32>().unwrap();
            assert_eq!(block.to_vec::<u32>().unwrap(), [key.into()]);
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(race)));
    let stats = cache.stats();
    assert_eq!((made.load(SeqCst), stats.bytes, stats.hits + stats.misses), (100, 400, 801));
}

#[test]
fn the_budget_evicts_the_longest_unused_and_what_is_in_use_last() {
    let cache = cache();
    cache.set_budget(4000);
    let in_use = run_of(&cache, 0, 1000).unwrap();
    for value in [1, 2, 3, 1, 4] {
        run_of(&cache, value, 1000).unwrap();
    }
    assert_eq!((cache.stats().bytes, cache.stats().evictions), (3000, 2));
    let too_large = run_of(&cache, 9, 4001).unwrap();
    assert_eq!((too_large.len(), cache.stats().bytes), (4001, 3000));
    assert_eq!(
        [0, 1, 2, 3, 4].map(|it| is_cached(&cache, it, 1000)),
        [true, true, false, false, true]
    );

    cache.set_budget(0);
    assert_eq!((cache.stats().bytes, in_use.to_vec::<u8>()), (0, Ok(vec![0; 1000])));
}

#[test]
fn endless_scalars_take_bounded_memory() {
    let cache = cache();
    for bits in 0..40_000 {
        cache.scalar(DType::U32, bits).unwrap();
    }
    let (stats, memory) = (cache.stats(), cache.context().stats());
    assert!(stats.entries <= 16_384 && memory.peak <= 2 << 20, "{stats:?} {memory:?}");
    assert_eq!((stats.bytes, stats.entries as u64 + stats.evictions), (4 * stats.entries, 40_000));
    assert_eq!(memory.allocations, 40_000 / 64, "small constants share arenas");
    cache.clear();
    assert_eq!(cache.context().stats().live, 0);
}

#[test]
fn descriptors_and_forms_are_bounded_though_they_take_no_device_memory() {
    let cache = cache();
    (0..9).for_each(|value| _ = is_cached(&cache, value, 8 << 20));
    assert_eq!((cache.stats().entries, cache.stats().bytes), (7, 0));

    let holder = Holder::new(cache.context());
    let form = |tag| holder.derived(tag, 0, |_| Ok(()));
    assert_eq!((0..100).position(|tag| form(tag).is_err()), Some(64));
}

#[test]
fn constants_give_way_at_the_limit_unless_they_are_in_use() {
    let cache = cache();
    let context = cache.context();
    context.set_limit(4096);
    cache.set_budget(4096);
    let in_use = run_of(&cache, 0, 1024).unwrap();
    (1..4).for_each(|value| _ = run_of(&cache, value, 1024).unwrap());
    drop(context.block_from_bytes(&[0; 2048]).unwrap());
    assert_eq!(cache.stats().evictions, 2);
    assert!(matches!(kind(run_of(&cache, 9, 4096)), ErrorKind::OutOfMemory { .. }));
    assert_eq!((cache.stats().bytes, run_of(&cache, 0, 1024)), (1024, Ok(in_use)));
}

#[test]
fn threads_at_the_limit_always_get_the_right_constant() {
    let cache = cache();
    cache.context().set_limit(32 << 10);
    cache.set_budget(usize::MAX);
    let churn = |thread: usize| {
        for step in 0..500 {
            let (value, len) = ((step * thread % 61) as u8, 1 + step % 7 * 300);
            assert_eq!(run_of(&cache, value, len).unwrap().to_vec(), Ok(vec![value; len]));
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || churn(thread))));
    assert!(cache.stats().evictions > 0);
    assert_eq!(cache.stats().bytes, cache.context().stats().live);
}

#[test]
fn a_derived_form_lasts_as_long_as_its_source_or_its_user() {
    let cache = cache();
    let fills = AtomicUsize::new(0);
    let reversed = |source: &Block, layout: u64, tag| {
        cache.derived(source, &[layout], tag, source.len(), |form| {
            fills.fetch_add(1, SeqCst);
            let bytes: Vec<u8> = source.view::<u8>()?.iter().rev().copied().collect();
            form.copy_from_host(0, &bytes)
        })
    };
    let source = cache.context().block_from_bytes(&[1, 2, 3]).unwrap();
    assert_eq!(kind(reversed(&source, 0, 0)), ErrorKind::Argument);
    source.freeze().unwrap();
    let pinned = reversed(&source, 0, 0).unwrap();
    for _ in 0..2 {
        assert_eq!(reversed(&source, 0, 0).unwrap(), pinned);
        assert_ne!(reversed(&source, 1, 0).unwrap(), pinned);
        assert_ne!(reversed(&source, 0, 1).unwrap(), pinned);
        let tail = reversed(&source.sub_block(1, 2).unwrap(), 0, 0).unwrap();
        assert_eq!(tail.to_vec::<u8>().unwrap(), [3, 2]);
    }
    assert_eq!((fills.load(SeqCst), cache.stats().bytes), (4, 11));
    assert_eq!(kind(cache.derived(&source, &[0], 0, 64, |_| Ok(()))), ErrorKind::Argument);
    assert_eq!(kind(cache.derived(&source, &[0], 2, 64, |_| Ok(()))), ErrorKind::Uninitialized);

    drop(source);
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
    assert_eq!((cache.context().stats().live, pinned.to_vec::<u8>()), (3, Ok(vec![3, 2, 1])));
}

#[test]
fn an_optional_form_takes_only_spare_memory_and_gives_it_back() {
    let cache = cache();
    let sources = [(); 2].map(|()| cache.replicate(&[0; 1000], None).unwrap());
    let form = |source: usize, layout, bytes| {
        let fill = |form: &Block| form.copy_from_host(0, &vec![1; bytes]);
        let made = cache.derived_if_room(&sources[source], &[layout], 0, bytes, fill);
        made.unwrap().map(|(holder, _)| holder.downgrade())
    };
    let forms = [0, 1, 2, 0].map(|layout| form(0, layout, 1000));
    assert_eq!(forms.each_ref().map(Option::is_some), [true, true, false, true]);
    cache.set_budget(3000);
    assert!(form(1, 0, 1000).is_none(), "it would leave the budget no slack");
    cache.set_budget(usize::MAX);
    cache.context().set_limit(8192);
    assert!(form(1, 0, 4000).is_none(), "it would leave the limit no slack");
    assert_eq!((cache.stats().entries, cache.stats().evictions), (2, 0));

    cache.context().block_from_bytes(&[0; 6000]).unwrap();
    assert!(forms.iter().flatten().all(|form| form.upgrade().is_none()));
}

#[test]
fn evicting_a_constant_takes_the_forms_derived_from_it() {
    let cache = cache();
    let source = run_of(&cache, 1, 1000).unwrap();
    cache.derived(&source, &[], 0, 1, |form| form.copy_from_host(0, &[1])).unwrap();
    drop(source);
    cache.set_budget(500);
    assert_eq!((cache.stats().entries, cache.context().stats().live), (0, 0));
}

#[test]
fn replicas_are_frozen_uncached_and_may_live_in_a_workspace() {
    let cache = cache();
    let workspace = Workspace::with_capacity(cache.context(), 64, Overflow::Fail);
    for place in [None, Some(&workspace)] {
        let replica = cache.replicate(&[1, 2], place).unwrap();
        assert!(replica.is_frozen() && replica.to_vec::<u8>().unwrap() == [1, 2]);
    }
    assert!(matches!(kind(cache.replicate(&[1], Some(&workspace))), ErrorKind::OutOfMemory { .. }));
    let foreign = Workspace::learning(&Context::host(), 1, Overflow::Grow);
    assert_eq!(kind(cache.replicate(&[1], Some(&foreign))), ErrorKind::DeviceMismatch);
    assert_eq!(cache.stats().entries, 0);
}
