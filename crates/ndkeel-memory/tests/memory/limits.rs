use std::{
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
    thread,
};

use ndkeel_core::{ErrorKind, Result};
use ndkeel_memory::{Access, Block, BorrowSet, Context, Overflow, Reclaim, Workspace};

use crate::{
    assert_out_of_memory,
    device::{self, MAX_SLAB},
    kind,
};

fn allocated(context: &Context, bytes: usize) -> Result<Block> {
    let block = context.block(bytes)?;
    block.allocate()?;
    Ok(block)
}

#[test]
#[cfg(unix)]
fn the_impossible_is_refused_at_once() {
    assert_out_of_memory(Context::host().block(4_000_000_000_000));
    for context in device::both() {
        assert_out_of_memory(context.block(usize::MAX));
    }
}

#[test]
fn the_system_may_refuse_what_the_limit_allows() {
    let context = Context::host();
    context.set_limit(usize::MAX);
    for bytes in [1 << 60, isize::MAX as usize - 64] {
        assert_out_of_memory(allocated(&context, bytes));
    }
    assert_eq!((context.stats().reserved, context.stats().peak), (0, 0));
}

#[test]
fn the_limit_is_exact_and_the_context_outlives_a_refusal() {
    for context in device::both() {
        // The host's size class for this is 4,608 bytes.
        context.set_limit(4352);
        let all = allocated(&context, 4352).unwrap();
        let error = allocated(&context, 1).unwrap_err();
        assert_eq!(
            error.kind(),
            ErrorKind::OutOfMemory { requested: 1, in_use: 4352, limit: 4352 }
        );
        assert!(
            error.to_string().contains("1 bytes asked for, with 4352 in use and a limit of 4352")
        );
        assert_out_of_memory(context.charge(1));
        drop(all);

        let staging = context.charge(4096).unwrap();
        assert_out_of_memory(allocated(&context, 257));
        let rest = allocated(&context, 256).unwrap();
        assert_eq!((context.stats().live, context.stats().peak), (4352, 4352));
        drop((staging, rest));
        assert_eq!(context.stats().live, 0);
    }
}

#[test]
fn the_pool_reuses_until_it_is_trimmed() {
    for context in device::both() {
        for _ in 0..10 {
            allocated(&context, 3000).unwrap();
        }
        let stats = context.stats();
        assert_eq!((stats.allocations, stats.slab_allocations, stats.live), (10, 1, 0));
        assert_eq!((context.trim(), context.stats().reserved), (stats.reserved, 0));
    }
}

#[test]
fn changing_sizes_do_not_make_the_cache_grow() {
    let context = Context::host();
    let sizes = std::iter::successors(Some(1 << 20), |size| Some(size + size / 8));
    for size in sizes.take_while(|&size| size < 32 << 20) {
        allocated(&context, size).unwrap();
    }
    // Keeping them all would take nine times the largest.
    assert!(context.stats().peak <= 2 * (32 << 20), "{:?}", context.stats());
}

struct Hoard(Mutex<Vec<Block>>);

impl Reclaim for Hoard {
    fn reclaim(&self, _wanted: usize) -> bool {
        self.0.lock().unwrap().pop().is_some()
    }
}

#[test]
fn hooks_give_way_one_step_at_a_time() {
    for context in device::both() {
        context.set_limit(4096);
        let blocks = (0..4).map(|_| allocated(&context, 1024).unwrap()).collect();
        let hoard = Arc::new(Hoard(Mutex::new(blocks)));
        context.add_reclaim(Arc::<Hoard>::downgrade(&hoard));
        let _half = allocated(&context, 2048).unwrap();
        assert_eq!(hoard.0.lock().unwrap().len(), 2);

        context.set_limit(3072);
        assert_eq!((hoard.0.lock().unwrap().len(), context.stats().reserved), (1, 3072));
        assert_out_of_memory(allocated(&context, 2048));
    }
}

#[test]
fn threads_never_take_the_device_past_the_limit() {
    const LIMIT: usize = 8 * MAX_SLAB;
    let (mock, device) = device::open();
    for context in [Context::host(), mock] {
        context.set_limit(LIMIT);
        let churn = |thread: usize| {
            let (mut kept, mut refusals) = (Vec::new(), 0);
            for step in 0..400 {
                let bytes =
                    vec![thread as u8; 1 + (step * 7919 + thread * 104_729) % (2 * MAX_SLAB)];
                match context.block_from_bytes(&bytes) {
                    Ok(block) => kept.push((block, bytes)),
                    refusal => {
                        assert_out_of_memory(refusal);
                        refusals += 1;
                        for (block, bytes) in kept.drain(..) {
                            assert_eq!(block.to_vec::<u8>().unwrap(), bytes);
                        }
                    }
                }
            }
            assert!(refusals > 0);
        };
        thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || churn(thread))));
        let stats = context.stats();
        assert!(stats.live == 0 && (LIMIT / 2..=LIMIT).contains(&stats.peak), "{stats:?}");
        allocated(&context, LIMIT).expect("all of the limit is free again");
    }
    assert_eq!((device.most_held.load(SeqCst), device.held()), (LIMIT, 0));
}

#[test]
fn threads_that_fit_together_are_never_refused() {
    let context = Context::host();
    context.set_limit(4 * 8192);
    let churn =
        || (0..2000).for_each(|step| _ = allocated(&context, 1 + step * 97 % 8192).unwrap());
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(churn)));
    assert_eq!(context.stats().allocations, 8000);
}

/// Makes every kind of call on an allocator.
fn workload(context: &Context) -> Result<Vec<u8>> {
    let input = context.block_from_bytes(&[3; 2 * MAX_SLAB + 1])?;
    let workspace = Workspace::with_capacity(context, 2 * MAX_SLAB, Overflow::Spill);
    let outputs = [workspace.block(MAX_SLAB)?, workspace.block(MAX_SLAB)?, workspace.block(9)?];
    let uses = outputs.iter().map(|block| (block, Access::Write));
    BorrowSet::new(context, uses.chain([(&input, Access::Read)]))?.take()?.commit();
    outputs[2].copy_from_host(1, &input.copy_to(context)?.to_vec()?[..2])?;
    outputs[2].to_vec()
}

#[test]
fn a_failure_at_any_call_leaks_nothing() {
    let (context, device) = device::open();
    let expected = workload(&context).unwrap();
    assert_eq!(expected, [0, 3, 3, 0, 0, 0, 0, 0, 0]);
    for n in 0..device.calls.load(SeqCst) {
        let full = ErrorKind::OutOfMemory { requested: 0, in_use: 0, limit: 0 };
        for failure in [full, ErrorKind::DeviceLost] {
            let (context, device) = device::open();
            *device.failure.lock().unwrap() = Some((n, failure));
            let reported = kind(workload(&context));
            assert_eq!(std::mem::discriminant(&reported), std::mem::discriminant(&failure));
            assert_eq!(context.stats().live, 0, "call {n}");

            *device.failure.lock().unwrap() = None;
            assert_eq!(workload(&context).unwrap(), expected);
            context.trim();
            assert_eq!((context.stats().reserved, device.held()), (0, 0), "call {n}");
        }
    }
}
