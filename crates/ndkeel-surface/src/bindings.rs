//! Putting other arrays in the place of recorded ones.
//!
//! A binding is checked alone when it is made, in constant time. All of them take effect together
//! at the next launch, so two arrays can change places.

use std::ops::Range;

use ahash::AHashMap;
use ndkeel_core::{DType, Layout, Result, ensure, error};
use ndkeel_memory::{Access, Block};

use crate::{Array, Graph};

/// What the jobs use of one buffer, as it was recorded.
#[derive(Clone, Default)]
struct Used {
    /// In elements, if there are any.
    span: Option<Range<usize>>,
    dtype: Option<DType>,
    mixed: bool,
    written: bool,
    /// The id of the root block, and whether the jobs use that through another buffer too.
    root: u64,
    aliased: bool,
    /// Its new block, and how many elements its values move by.
    pending: Option<(Block, isize)>,
}

#[derive(Default)]
pub(crate) struct Bindings {
    /// For each buffer, once there has been a binding.
    used: Vec<Used>,
    pending: bool,
}

impl Bindings {
    pub(crate) fn add(&mut self, graph: &Graph, old: Array<'_>, new: Array<'_>) -> Result<()> {
        graph.context.ensure_same(new.block.context())?;
        ensure!(old.dtype == new.dtype, DType, "cannot bind {new} in the place of {old}");
        let alike = old.ty() == new.ty() && old.view.steps().eq(new.view.steps());
        ensure!(alike, Shape, "cannot bind {new:?} in the place of {old:?}: the layouts differ");
        let buffer = graph.by_block.get(&old.block.id()).map(|&buffer| buffer as usize);
        let buffer = buffer.ok_or_else(|| error!(NotFound, "the plan does not use this {old}"))?;
        if self.used.is_empty() {
            self.survey(graph);
        }
        let (used, own) = (&mut self.used[buffer], old.view.span());
        ensure!(!used.aliased, Overlap, "the plan also uses {old} through another block");
        let inside = used.span.as_ref().is_none_or(|it| own.start <= it.start && it.end <= own.end);
        let part = inside && !used.mixed && used.dtype.is_none_or(|dtype| dtype == old.dtype);
        ensure!(part, Overlap, "the plan uses more of the block than this {old}");
        new.block.allocate()?;
        let shift = new.view.offset() as isize - old.view.offset() as isize;
        (used.pending, self.pending) = (Some((new.block.clone(), shift)), true);
        Ok(())
    }

    fn survey(&mut self, graph: &Graph) {
        self.used = vec![Used::default(); graph.blocks.len()];
        let mut windows = AHashMap::<u64, usize>::new();
        for (value, written) in graph.nodes.iter().flat_map(|node| node.uses()) {
            let (used, typed, array) =
                (&mut self.used[graph.buffer(value)], graph.typed(value), graph.array(value));
            if used.dtype.is_none() {
                used.root = array.block.root().0;
                *windows.entry(used.root).or_default() += 1;
            }
            used.mixed |= used.dtype.replace(array.dtype).is_some_and(|dtype| dtype != array.dtype);
            used.written |= written;
            let span = typed.free.as_ref().map_or(array.view.span(), |free| free.span());
            let span = span.start..span.end.min(array.block.len() / array.dtype.size());
            if !span.is_empty() {
                let known = used.span.take().unwrap_or(span.clone());
                used.span = Some(known.start.min(span.start)..known.end.max(span.end));
            }
        }
        self.used.iter_mut().for_each(|it| it.aliased = windows.get(&it.root) > Some(&1));
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.pending
    }

    /// Moves the graph to the new blocks and tells `changed` of each node that uses one, unless that
    /// would give memory that is written a second name. Free values have yet to be evaluated.
    pub(crate) fn apply(
        &mut self,
        graph: &mut Graph,
        accesses: &mut [(usize, Access)],
        changed: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let mut roots = AHashMap::with_capacity(self.used.len());
        for (buffer, used) in self.used.iter().enumerate().filter(|it| it.1.dtype.is_some()) {
            let block = used.pending.as_ref().map_or(&graph.blocks[buffer], |it| &it.0);
            let (recorded, written, shared) =
                roots.entry(block.root().0).or_insert((used.root, false, false));
            (*written, *shared) = (*written | used.written, *shared | (*recorded != used.root));
            ensure!(
                !(*written && *shared),
                Overlap,
                "the plan writes {block}, which is bound in two places"
            );
        }
        for typed in &mut graph.values {
            let Some((_, shift)) = &self.used[typed.buffer as usize].pending else { continue };
            let by = shift - graph.buffers[typed.buffer as usize].shift;
            // Only a value that no job uses can fall outside.
            if by != 0
                && typed.free.is_none()
                && let Ok(layout) = Layout::clone(&typed.layout).shifted(by)
            {
                typed.layout = Layout::interned(layout.view());
            }
        }
        let rebound = |n: &usize| {
            graph.nodes[*n].operands.iter().any(|&it| self.used[graph.buffer(it)].pending.is_some())
        };
        (0..graph.nodes.len()).filter(rebound).for_each(changed);
        for (_, access) in accesses.iter_mut().filter(|it| self.used[it.0].pending.is_some()) {
            *access = if *access == Access::Read { Access::Read } else { Access::Write };
        }
        for (buffer, used) in self.used.iter_mut().enumerate() {
            let Some(new) = used.pending.take() else { continue };
            (graph.blocks[buffer], graph.buffers[buffer].shift) = new;
        }
        self.pending = false;
        Ok(())
    }
}
