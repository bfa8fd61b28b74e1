use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use ndkeel_core::{ErrorKind, Result};
use ndkeel_memory::{
    Access::{self, Overwrite, Read, Write},
    Block, Borrow, BorrowSet, Context,
};

use crate::{device, kind};

/// Runs a check with a one-off borrow, and again with a set. The check gets a function that takes
/// the borrow and commits it or not.
fn both_forms(check: impl Fn(&dyn Fn(&[(&Block, Access)], bool) -> Result<()>)) {
    check(&|uses, commit| {
        Borrow::take(uses.iter().copied()).map(|it| _ = commit.then(|| it.commit()))
    });
    check(&|uses, commit| {
        let mut set = BorrowSet::new(uses[0].0.context(), uses.iter().copied())?;
        set.take().map(|it| _ = commit.then(|| it.commit()))
    });
}

#[test]
fn only_a_commit_initialises_and_only_a_partial_write_zeroes() {
    both_forms(|launch| {
        let (context, device) = device::open();
        let [whole, part, window] = [(); 3].map(|()| context.block(8).unwrap());
        launch(&[(&whole, Overwrite)], false).unwrap();
        assert!(whole.is_allocated() && !whole.is_initialized());
        launch(&[(&whole, Overwrite)], true).unwrap();
        assert!(whole.is_initialized() && device.zeroed.load(SeqCst) == 0);

        let half = window.sub_block(0, 4).unwrap();
        launch(&[(&whole, Write), (&part, Write), (&half, Overwrite)], true).unwrap();
        assert_eq!(device.zeroed.load(SeqCst), 16);
        assert_eq!(window.to_vec::<u64>().unwrap(), [0]);
    });
}

#[test]
fn uses_of_one_root_merge() {
    both_forms(|launch| {
        let block = Context::host().block(8).unwrap();
        let half = block.sub_block(4, 4).unwrap();
        let uses = [(&block, Overwrite), (&half, Read), (&block, Read), (&half, Write)];
        assert_eq!(kind(launch(&uses, true)), ErrorKind::Uninitialized);
        block.copy_from_host(0, &[1; 8]).unwrap();
        launch(&uses, true).unwrap();
        launch(&[(&half, Read), (&block, Read)], true).unwrap();
        assert_eq!(*block.view_mut::<u8>().unwrap(), [1; 8]);
    });
}

#[test]
fn a_borrow_may_name_any_number_of_blocks() {
    let context = Context::host();
    let blocks: Vec<_> = (0..20).map(|_| context.block(1).unwrap()).collect();
    let uses = || blocks.iter().chain(&blocks).map(|block| (block, Write));
    let view = blocks[9].view_mut::<u8>().unwrap();
    assert_eq!(kind(Borrow::take(uses())), ErrorKind::Busy);
    drop(view);
    let borrow = Borrow::take(uses()).unwrap();
    assert!(uses().all(|(block, access)| borrow.covers(block, access)));
    borrow.commit();
    assert!(blocks.iter().all(|block| block.to_vec::<u8>().unwrap() == [0]));
}

#[test]
fn a_refused_borrow_changes_and_holds_nothing() {
    both_forms(|launch| {
        let context = Context::host();
        let [frozen, freed, viewed, edited] =
            [(); 4].map(|()| context.block_from_bytes(&[1]).unwrap());
        let [before, unwritten, after] = [(); 3].map(|()| context.block(1).unwrap());
        frozen.freeze().unwrap();
        freed.free().unwrap();
        let _views = (viewed.view::<u8>().unwrap(), edited.view_mut::<u8>().unwrap());
        for (bad, expected) in [
            ((&frozen, Write), ErrorKind::ReadOnly),
            ((&freed, Read), ErrorKind::Freed),
            ((&unwritten, Read), ErrorKind::Uninitialized),
            ((&viewed, Overwrite), ErrorKind::Busy),
            ((&edited, Read), ErrorKind::Busy),
        ] {
            assert_eq!(kind(launch(&[(&before, Write), bad, (&after, Write)], true)), expected);
            assert!(!before.is_allocated() && !after.is_allocated());
        }
        launch(&[(&before, Write), (&viewed, Read), (&frozen, Read), (&after, Write)], true)
            .unwrap();
    });
}

#[test]
fn a_conflict_inside_a_launch_is_busy_and_not_a_deadlock() {
    let context = Context::host();
    let [input, output, other] = [(); 3].map(|()| context.block_from_bytes(&[1]).unwrap());
    let mut borrow = Borrow::take([(&input, Read), (&output, Write)]).unwrap();
    assert_eq!(input.to_vec::<u8>().unwrap(), [1]);
    assert_eq!(kind(output.to_vec::<u8>()), ErrorKind::Busy);
    assert_eq!(kind(input.free()), ErrorKind::Busy);

    borrow.copy_from_host(&output, 0, &[2]).unwrap();
    assert_eq!(kind(borrow.copy_from_host(&input, 0, &[2])), ErrorKind::Argument);
    assert_eq!(kind(borrow.copy_to_host(&other, 0, &mut [0])), ErrorKind::Argument);
    assert_eq!(kind(borrow.copy_from_host(&output, 1, &[2])), ErrorKind::Argument);
}

#[test]
fn a_set_notices_what_happened_between_launches() {
    let context = Context::host();
    let [input, output] = [(); 2].map(|()| context.block_from_bytes(&[1]).unwrap());
    let mut set = BorrowSet::new(&context, [(&input, Read), (&output, Overwrite)]).unwrap();
    set.take().unwrap().commit();
    let view = input.view_mut::<u8>().unwrap();
    assert_eq!(kind(set.take()), ErrorKind::Busy);
    drop(view);
    set.take().unwrap().commit();
    input.freeze().unwrap();
    set.take().unwrap().commit();
    output.free().unwrap();
    assert_eq!(kind(set.take()), ErrorKind::Freed);
    drop(set);
    assert_eq!((input.ref_count(), output.ref_count()), (1, 1));
    assert_eq!(kind(BorrowSet::new(&Context::host(), [(&input, Read)])), ErrorKind::DeviceMismatch);
}

#[test]
fn a_leaked_launch_ends_with_the_next() {
    let block = Context::host().block(1).unwrap();
    let mut set = BorrowSet::new(block.context(), [(&block, Write)]).unwrap();
    mem::forget(set.take().unwrap());
    set.take().unwrap().commit();
    assert_eq!(block.to_vec::<u8>().unwrap(), [0]);
}

fn add(borrow: &mut Borrow<'_>, block: &Block, amount: i64) {
    let mut bytes = [0; 8];
    borrow.copy_to_host(block, 0, &mut bytes).unwrap();
    thread::yield_now();
    borrow.copy_from_host(block, 0, &(i64::from_le_bytes(bytes) + amount).to_le_bytes()).unwrap();
}

#[test]
fn threads_that_share_blocks_lose_no_update() {
    let rounds = 300;
    let context = Context::host();
    let counters = [(); 3].map(|()| context.block_from_bytes(&[0; 8]).unwrap());
    thread::scope(|scope| {
        for index in 0..6 {
            let (a, b) = (&counters[index % 3], &counters[(index + 1) % 3]);
            scope.spawn(move || {
                let uses = [(a, Write), (b, Write)];
                let mut set = BorrowSet::new(a.context(), uses).unwrap();
                for _ in 0..rounds {
                    let mut borrow =
                        if index < 3 { set.take() } else { Borrow::take(uses) }.unwrap();
                    add(&mut borrow, a, 1);
                    add(&mut borrow, b, 2);
                    borrow.commit();
                }
            });
        }
    });
    assert_eq!(counters.map(|block| block.to_vec::<i64>().unwrap()[0]), [6 * rounds; 3]);
}

#[test]
fn a_plan_launched_in_a_loop_does_not_starve_a_reader() {
    let counter = Context::host().block_from_bytes(&[0; 8]).unwrap();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut set = BorrowSet::new(counter.context(), [(&counter, Write)]).unwrap();
            while !done.load(SeqCst) {
                let mut borrow = set.take().unwrap();
                add(&mut borrow, &counter, 1);
                borrow.commit();
            }
        });
        let mut last = 0;
        for _ in 0..20 {
            let mut now = last;
            while now == last {
                now = counter.to_vec::<i64>().unwrap()[0];
            }
            last = now;
        }
        done.store(true, SeqCst);
        assert!(last >= 20);
    });
}
