//! Proof that the hot paths do not touch the heap.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use ndkeel::{Conv, DType, Runtime, constants::Descriptor};

use crate::workload::Model;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// Whether this is the first thread that ever allocated. That one starts the tests, and on a busy
/// machine it is still doing its bookkeeping when they are well under way.
fn is_harness() -> bool {
    static FIRST: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static MARK: u8 = const { 0 });
    let thread = MARK.with(|mark| std::ptr::from_ref(mark).addr());
    FIRST.compare_exchange(0, thread, Relaxed, Relaxed).err().is_none_or(|first| first == thread)
}

struct Counting;

// SAFETY: it passes every call to the system's allocator. The other methods default to these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(!is_harness()), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static GLOBAL: Counting = Counting;

/// The count covers a pool's threads too, so it needs a process in which no other test runs.
fn alone(test: fn()) {
    const MARK: &str = "NDKEEL_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", &name]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// The allocations of the heap and of the context in 200 runs, after a few to warm up.
fn allocations(rt: &Runtime, mut run: impl FnMut(usize)) -> (usize, u64) {
    (0..20).for_each(&mut run);
    let before = (ALLOCATIONS.load(Relaxed), rt.context().stats().allocations);
    (0..200).for_each(run);
    (ALLOCATIONS.load(Relaxed) - before.0, rt.context().stats().allocations - before.1)
}

#[test]
fn a_replayed_plan_allocates_nothing() {
    alone(|| {
        // The larger model is split between threads.
        for (threads, rows) in [(1, 16), (2, 16), (2, 1024)] {
            let rt = Runtime::builder().device("cpu").threads(threads).build().unwrap();
            let model = Model::new(&rt, rows).unwrap();
            let (rate, len) = (rt.real(0.0), rt.integer(1..=rows).unwrap());
            let record = || {
                let noise = rt.random_normal([48], 0.0, 1.0, DType::F32)?;
                let some = model.input.narrow(0, 0, &len)?.multiply(&rate)?.add(&noise)?;
                model.step()?.add(some.sum(..)?)
            };
            let (plan, result) = rt.record(record).unwrap();
            let input = vec![0.5f32; rows * 48];
            let replay = |step: usize| {
                model.input.write(&input).unwrap();
                rate.set(step as f64).unwrap();
                len.set(1 + step * 37 % rows).unwrap();
                plan.launch().unwrap();
                result.block().copy_to_host(0, &mut [0; 4]).unwrap();
            };
            assert_eq!(allocations(&rt, replay), (0, 0), "{threads} threads, {rows} rows");
            assert_ne!(allocations(&rt, |_| _ = model.input.exp()).0, 0, "the counter works");
        }
    });
}

#[test]
fn a_hit_in_the_constant_cache_allocates_nothing() {
    alone(|| {
        let rt = Runtime::cpu().unwrap();
        let cache = rt.constants();
        let hit = |_| {
            let source = cache.scalar(DType::F32, 1).unwrap();
            cache.get(Descriptor::integers(&[1; 100]), DType::F16).unwrap();
            cache.keyed("table", || Ok(vec![1u8])).unwrap().get::<u8>().unwrap();
            cache.derived(&source, &[1], 0, 1, |form| form.copy_from_host(0, &[1])).unwrap();
        };
        assert_eq!(allocations(&rt, hit), (0, 0));
    });
}

#[test]
fn layers_replay_without_allocating_as_a_cache_grows() {
    alone(|| {
        let rt = Runtime::cpu().unwrap();
        let ones = |shape: &[usize]| rt.ones(shape, DType::F32).unwrap();
        let (x, image, filters) =
            (ones(&[4, 1, 64]), ones(&[1, 32, 12, 12]), ones(&[32, 32, 3, 3]));
        let [weight, cache] = [ones(&[64, 64]), ones(&[4, 600, 64])].map(|it| it.freeze().unwrap());
        let len = rt.integer(1..=600).unwrap();
        let record = || {
            let past = cache.narrow(1, 0, &len)?;
            let attended = x.matmul(&weight)?.attention(&past, &past, None, true, None)?;
            let scores = x.matmul(&past.narrow(0, 0, 1)?.transpose(1, 2)?)?;
            let features = image.conv2d(&filters, None, Conv::new().padding(1))?;
            Ok([attended, scores, features.max_pool2d(2, 2, 0)?])
        };
        let (plan, _results) = rt.record(record).unwrap();
        let step = |turn: usize| {
            len.set(600 - turn * 97 % 600).unwrap();
            plan.launch().unwrap();
        };
        assert_eq!(allocations(&rt, step), (0, 0));
    });
}
