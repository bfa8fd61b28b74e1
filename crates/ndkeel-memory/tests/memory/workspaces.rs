use std::panic::{AssertUnwindSafe, catch_unwind};

use ndkeel_core::{ErrorKind, Result};
use ndkeel_memory::{Block, Context, Overflow, Workspace};

use crate::{
    assert_out_of_memory,
    device::{self, MAX_SLAB},
    kind,
};

fn filled(context: &Context, len: usize, value: u8) -> Result<Block> {
    let block = context.scoped_block(len)?;
    block.copy_from_host(0, &vec![value; len])?;
    Ok(block)
}

/// One pass that fills blocks of these sizes and checks that none overlaps another.
fn pass(workspace: &Workspace, sizes: &[usize]) -> Result<()> {
    workspace.scope(|| {
        let fill = |(index, &len): (usize, &usize)| filled(workspace.context(), len, index as u8);
        let blocks = sizes.iter().enumerate().map(fill).collect::<Result<Vec<_>>>()?;
        for (index, block) in blocks.iter().enumerate() {
            assert_eq!(block.to_vec::<u8>()?, vec![index as u8; sizes[index]]);
        }
        Ok(())
    })
}

#[test]
fn a_workspace_learns_its_size_and_then_leaves_the_pool_alone() {
    for context in device::both() {
        let workspace = Workspace::learning(&context, 2, Overflow::Fail);
        let large = [MAX_SLAB - 256, 512, 0, MAX_SLAB, 256];
        pass(&workspace, &large).unwrap();
        pass(&workspace, &[256]).unwrap();
        pass(&workspace, &large).unwrap();
        let allocations = context.stats().allocations;
        pass(&workspace, &large).unwrap();
        let stats = workspace.stats();
        assert_eq!((stats.capacity, stats.passes, stats.spills), (2 * MAX_SLAB + 512, 4, 5));
        assert_eq!((context.stats().allocations, stats.escapes), (allocations, 0));
    }
}

#[test]
fn a_full_workspace_spills_grows_or_fails() {
    for context in device::both() {
        let run = |overflow| {
            let workspace = Workspace::with_capacity(&context, 512, overflow);
            (0..3).try_for_each(|_| pass(&workspace, &[512, 256]))?;
            Ok((workspace.stats().capacity, workspace.stats().spills))
        };
        assert_eq!(run(Overflow::Spill), Ok((512, 3)));
        assert_eq!(run(Overflow::Grow), Ok((768, 1)));
        let full = ErrorKind::OutOfMemory { requested: 256, in_use: 512, limit: 512 };
        assert_eq!(kind(run(Overflow::Fail)), full);
        assert_eq!(context.stats().live, 0);
    }
}

#[test]
fn a_block_that_outlives_its_scope_stays_valid() {
    for context in device::both() {
        let workspace = Workspace::with_capacity(&context, 1024, Overflow::Fail);
        let kept = workspace.scope(|| filled(&context, 100, 7)).unwrap();
        pass(&workspace, &[100, 100]).unwrap();
        let recycled = workspace.block(100).unwrap();
        assert_eq!(kind(recycled.to_vec::<u8>()), ErrorKind::Uninitialized);
        assert_eq!(workspace.stats().escapes, 1);
        drop((workspace, recycled));
        assert_eq!(kept.to_vec::<u8>().unwrap(), [7; 100]);
        drop(kept);
        assert_eq!(context.stats().live, 0);
    }
}

#[test]
fn the_innermost_scope_of_a_context_serves_it_on_its_own_thread() {
    let [context, other] = device::both();
    let roomy = Workspace::with_capacity(&context, 1024, Overflow::Fail);
    let none = Workspace::with_capacity(&context, 0, Overflow::Fail);
    roomy.scope(|| {
        none.scope(|| {
            assert_out_of_memory(context.scoped_block(1));
            other.scoped_block(1).unwrap();
            std::thread::scope(|scope| _ = scope.spawn(|| context.scoped_block(1).unwrap()));
            roomy.scope(|| context.scoped_block(512)).unwrap();
        });
        assert!(catch_unwind(AssertUnwindSafe(|| none.scope(|| panic!("in a pass")))).is_err());
        context.scoped_block(512).unwrap();
        assert_out_of_memory(context.scoped_block(1));
    });
    assert_eq!((roomy.stats().passes, none.stats().passes), (1, 2));
}

#[test]
fn an_idle_workspace_gives_way_at_the_limit() {
    let context = Context::host();
    context.set_limit(4096);
    let workspace = Workspace::with_capacity(&context, 4096, Overflow::Fail);
    pass(&workspace, &[4096]).unwrap();
    let all = filled(&context, 4096, 1).unwrap();
    assert_out_of_memory(pass(&workspace, &[1]));
    drop(all);
    pass(&workspace, &[1]).unwrap();
}
