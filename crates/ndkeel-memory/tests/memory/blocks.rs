#![allow(unsafe_code)]

use std::{
    ptr::NonNull,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use ndkeel_core::ErrorKind;
use ndkeel_memory::{Allocator, Context, Watcher};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{
    assert_out_of_memory,
    device::{self, MAX_SLAB},
    kind,
};

#[test]
fn a_block_is_lazy_then_written_then_freed_for_good() {
    for context in device::both() {
        let block = context.block(6).unwrap();
        assert_eq!(kind(block.to_vec::<u8>()), ErrorKind::Uninitialized);
        assert_eq!(kind(block.freeze()), ErrorKind::Uninitialized);
        assert!(!block.is_allocated() && context.stats().live == 0);

        block.copy_from_host(1, &[7]).unwrap();
        assert_eq!(block.to_vec::<u8>().unwrap(), [0, 7, 0, 0, 0, 0]);
        assert_eq!(context.stats().live, 6);

        let alias = block.clone();
        assert_eq!((block.ref_count(), alias.id()), (2, block.id()));
        block.free().unwrap();
        alias.free().unwrap();
        assert!(!alias.is_allocated() && !alias.is_initialized() && context.stats().live == 0);
        assert_eq!((alias.host_ptr(), alias.segments().len()), (None, 0));
        assert_eq!(kind(alias.to_vec::<u8>()), ErrorKind::Freed);
        assert_eq!(kind(alias.copy_from_host(0, &[1; 6])), ErrorKind::Freed);
        assert_eq!(kind(alias.allocate()), ErrorKind::Freed);
    }
}

#[test]
fn recycled_memory_never_shows_its_last_owner() {
    for context in device::both() {
        drop(context.block_from_bytes(&[0xaa; 100]).unwrap());
        let block = context.block(100).unwrap();
        block.allocate().unwrap();
        assert_eq!(context.stats().slab_allocations, 1);
        assert_eq!(kind(block.to_vec::<u8>()), ErrorKind::Uninitialized);
        block.sub_block(10, 1).unwrap().copy_from_host(0, &[0]).unwrap();
        assert_eq!(block.to_vec::<u8>().unwrap(), [0; 100]);
    }
    let context = Context::host();
    drop(context.block_from_bytes(&[0xaa; 100]).unwrap());
    assert_eq!(*context.block(100).unwrap().view_mut::<u8>().unwrap(), [0; 100]);
}

#[test]
fn an_empty_block_is_readable_and_costs_nothing() {
    for context in device::both() {
        let block = context.block(0).unwrap();
        assert!(block.to_vec::<u64>().unwrap().is_empty());
        assert!(block.copy_to(&Context::host()).unwrap().view::<u64>().unwrap().is_empty());
        assert_eq!((block.segments().len(), context.stats().reserved), (0, 0));
    }
}

#[test]
fn host_blocks_are_aligned_to_a_cache_line() {
    let context = Context::host();
    for len in [1, 63, 64, 1000, 70_000, 5 << 20] {
        let block = context.block(len).unwrap();
        block.view_mut::<u8>().unwrap()[len - 1] = 1;
        assert_eq!(block.host_ptr().unwrap().addr().get() % 64, 0);
    }
}

#[test]
fn sub_blocks_are_windows_on_one_root() {
    let block = Context::host().block_from_bytes(&[0, 1, 2, 3, 4, 5, 6, 7]).unwrap();
    let inner = block.sub_block(2, 5).unwrap().sub_block(1, 2).unwrap();
    assert_eq!(inner.root(), (block.id(), 3));
    assert!(inner.id() != block.id() && inner.same_root(&block));
    for (offset, len) in [(3, 0), (0, 3), (usize::MAX, 2), (1, usize::MAX)] {
        assert_eq!(kind(inner.sub_block(offset, len)), ErrorKind::Argument);
    }
    assert_eq!(kind(inner.copy_from_host(1, &[0; 2])), ErrorKind::Argument);
    assert_eq!(kind(inner.copy_to_host(usize::MAX, &mut [0])), ErrorKind::Argument);
    drop(block);
    assert_eq!(*inner.view::<u8>().unwrap(), [3, 4]);
}

#[test]
fn views_check_size_alignment_validity_and_device() {
    let block = Context::host().block_from_bytes(&[1, 0, 2, 0, 0, 0]).unwrap();
    assert_eq!(*block.view::<u16>().unwrap(), [1, 2, 0]);
    assert_eq!(*block.sub_block(0, 2).unwrap().view::<bool>().unwrap(), [true, false]);
    assert_eq!(kind(block.view::<bool>()), ErrorKind::DType);
    assert_eq!(kind(block.view_mut::<u32>()), ErrorKind::DType);
    assert_eq!(kind(block.to_vec::<u32>()), ErrorKind::DType);
    assert_eq!(kind(block.sub_block(1, 2).unwrap().view::<u16>()), ErrorKind::DType);
    assert_eq!(
        kind(block.copy_to(&device::open().0).unwrap().view::<u8>()),
        ErrorKind::Unsupported
    );
    block.free().expect("a refused view holds nothing");
}

#[test]
fn a_frozen_block_refuses_every_change() {
    let block = Context::host().block_from_bytes(&[5]).unwrap();
    let view = block.view::<u8>().unwrap();
    block.freeze().unwrap();
    assert_eq!(kind(block.copy_from_host(0, &[6])), ErrorKind::ReadOnly);
    assert_eq!(kind(block.sub_block(0, 1).unwrap().view_mut::<u8>()), ErrorKind::ReadOnly);
    assert_eq!(kind(block.free()), ErrorKind::ReadOnly);
    drop(block);
    assert_eq!(*view, [5]);
}

#[test]
fn vectors_and_read_only_bytes_are_adopted_in_place() {
    let context = Context::host();
    let elements = vec![1.0f32, 2.0];
    let address = elements.as_ptr();
    let block = context.adopt_vec(elements).unwrap();
    block.view_mut::<f32>().unwrap()[0] = 3.0;
    assert_eq!(block.view::<f32>().unwrap().as_ptr(), address);
    assert_eq!(block.to_vec::<f32>().unwrap(), [3.0, 2.0]);

    let bytes = Arc::<[u8]>::from([1, 2, 3]);
    let shared = context.adopt_read_only(bytes.clone()).unwrap();
    assert!(shared.is_frozen() && shared.view::<u8>().unwrap().as_ptr() == bytes.as_ptr());
    assert_eq!((context.stats().live, context.stats().allocations), (11, 0));
    drop((block, shared));
    assert_eq!((Arc::strong_count(&bytes), context.stats().reserved), (1, 0));

    for context in device::both() {
        assert_eq!(context.adopt_read_only([7u8, 8]).unwrap().to_vec::<u8>().unwrap(), [7, 8]);
        assert_eq!(context.adopt_vec(vec![9u16]).unwrap().to_vec::<u16>().unwrap(), [9]);
        assert!(context.adopt_vec(Vec::<u8>::new()).unwrap().to_vec::<u8>().unwrap().is_empty());
    }
}

#[test]
fn foreign_memory_is_released_exactly_once() {
    let releases = Arc::new(AtomicUsize::new(0));
    let mut memory = [1u8; 8];
    let address = NonNull::from(&mut memory).cast();
    let adopt = |context: &Context| {
        let releases = releases.clone();
        // SAFETY: `memory` outlives the blocks, and is not touched until they are gone.
        unsafe { context.adopt_foreign(address, 8, move || _ = releases.fetch_add(1, SeqCst)) }
    };
    let context = Context::host();
    let block = adopt(&context).unwrap();
    block.copy_from_host(7, &[2]).unwrap();
    assert_eq!(releases.load(SeqCst), 0);
    block.free().unwrap();
    assert_eq!(releases.load(SeqCst), 1);
    drop(block);

    context.set_limit(7);
    assert_out_of_memory(adopt(&context));
    assert_eq!(kind(adopt(&device::open().0)), ErrorKind::Unsupported);
    assert_eq!((releases.load(SeqCst), memory[7]), (3, 2));
}

#[test]
fn a_backend_can_wrap_its_own_slab() {
    let (context, device) = device::open();
    let block = context.adopt_slab(device.allocate(8).unwrap(), 6).unwrap();
    assert_eq!(block.to_vec::<u8>().unwrap(), [0xee; 6]);
    assert_eq!(context.stats().reserved, 8);
    drop(block);
    assert_eq!((device.held(), context.stats().reserved), (0, 0));
}

#[test]
fn small_blocks_share_a_slab_and_a_large_one_has_segments() {
    let (context, _) = device::open();
    let [a, b] = [(); 2].map(|()| context.block_from_bytes(&[1; 3]).unwrap());
    let [a, b] = [&a, &b].map(|block| block.segments().next().unwrap());
    assert_eq!((a.slab_id(), a.offset(), b.offset()), (b.slab_id(), 0, 256));

    let large = context.block(2 * MAX_SLAB + 5).unwrap();
    large.allocate().unwrap();
    assert_eq!(large.segments().map(|it| it.len()).collect::<Vec<_>>(), [MAX_SLAB, MAX_SLAB, 5]);
    let window = large.sub_block(MAX_SLAB - 1, 3).unwrap();
    let parts: Vec<_> = window.segments().map(|it| (it.offset(), it.len())).collect();
    assert_eq!(parts, [(MAX_SLAB - 1, 1), (0, 2)]);
}

#[test]
fn blocks_copy_between_any_two_contexts() {
    let bytes: Vec<u8> = (0..3 * MAX_SLAB + 1).map(|i| (i % 251) as u8).collect();
    for from in device::both() {
        for to in device::both() {
            let source = from.block_from_bytes(&bytes).unwrap().sub_block(1, 3 * MAX_SLAB).unwrap();
            let copy = source.copy_to(&to).unwrap();
            let moved = if to.is_host() { 0 } else { 3 * MAX_SLAB as u64 };
            assert_eq!((copy.context(), to.stats().uploaded), (&to, moved));
            assert_eq!(copy.to_vec::<u8>().unwrap(), bytes[1..]);
            assert_eq!(to.stats().downloaded, moved);
        }
    }
}

#[test]
fn a_watcher_hears_once_when_the_root_goes() {
    struct Log(Mutex<Vec<u64>>);
    impl Watcher for Log {
        fn dropped(&self, id: u64) {
            self.0.lock().unwrap().push(id);
        }
    }
    let log = Arc::new(Log(Mutex::default()));
    let block = Context::host().block(8).unwrap();
    let (id, window) = (block.id(), block.sub_block(0, 1).unwrap());
    block.watch(Arc::<Log>::downgrade(&log));
    window.watch(Arc::<Log>::downgrade(&log));
    drop(block);
    assert!(log.0.lock().unwrap().is_empty());
    drop(window);
    assert_eq!(*log.0.lock().unwrap(), [id]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn copies_at_any_offset_match_a_vector(
        len in prop_oneof![1..20usize, MAX_SLAB - 8..2 * MAX_SLAB + 8],
        writes in vec((any::<usize>(), any::<usize>(), 1..=255u8), 1..8),
    ) {
        for context in device::both() {
            let (block, mut model) = (context.block(len).unwrap(), vec![0; len]);
            let neighbour = context.block_from_bytes(&[9; 7]).unwrap();
            for &(start, count, value) in &writes {
                let start = start % len;
                let range = start..start + count % (len - start + 1);
                model[range.clone()].fill(value);
                let window = block.sub_block(start, range.len()).unwrap();
                window.copy_from_host(0, &model[range.clone()]).unwrap();
                prop_assert_eq!(&window.to_vec::<u8>().unwrap(), &model[range]);
                prop_assert_eq!(&block.to_vec::<u8>().unwrap(), &model);
            }
            prop_assert_eq!(neighbour.to_vec::<u8>().unwrap(), [9; 7]);
        }
    }
}
