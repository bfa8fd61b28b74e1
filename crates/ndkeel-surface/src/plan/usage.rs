//! What the passes know of each buffer.
//!
//! An *intermediate* is a block that has no memory, that only the graph holds, and that the graph
//! overwrites before it reads. Nobody can see one, so the planner is free to drop it, to keep it in
//! registers, or to let it share memory with others.

use ahash::AHashMap;
use ndkeel_core::Result;
use ndkeel_memory::Access;

use crate::{Graph, Node, Value};

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// The first buffer that has the same root block. Hazards are tracked there.
    pub(super) root: u32,
    /// The origin of the last job that reads it, or zero.
    pub(super) last_read: u32,
    pub(super) intermediate: bool,
    /// Whether any job writes its root.
    pub(super) written: bool,
}

pub(super) fn survey(graph: &Graph) -> Result<Vec<Usage>> {
    let mut windows = AHashMap::new();
    let usage = graph.blocks.iter().zip(0..).map(|(block, buffer)| {
        let whole = std::ptr::eq(block.root_block(), block);
        let id = || block.root().0;
        let root = match whole {
            true => buffer,
            false => {
                *graph.by_block.get(&id()).unwrap_or_else(|| windows.entry(id()).or_insert(buffer))
            }
        };
        let unseen = whole && block.ref_count() == 1 && !block.is_allocated() && !block.is_freed();
        Usage { root, last_read: 0, intermediate: unseen, written: false }
    });
    let mut usage: Vec<_> = usage.collect();

    for node in &graph.nodes {
        for &input in node.inputs() {
            let it = &mut usage[graph.buffer(input)];
            it.intermediate &= it.written;
        }
        for &output in node.outputs() {
            let it = &mut usage[graph.buffer(output)];
            it.intermediate = it.intermediate && (it.written || fills(graph, node, output));
            let root = it.root as usize;
            usage[root].written = true;
        }
    }
    for n in 0..usage.len() {
        usage[n].written = usage[usage[n].root as usize].written;
        if !usage[n].intermediate {
            graph.buffers[n].ensure_usable()?;
        }
    }
    Ok(usage)
}

/// Whether the node writes all of the buffer that any other node can use.
fn fills(graph: &Graph, node: &Node, output: Value) -> bool {
    match graph.typed(output).free {
        Some(_) => !node.effect && graph.buffers[graph.buffer(output)].first == output,
        None => graph.array(output).fills_block(),
    }
}

/// What a launch needs of each buffer. Only a root's first use decides whether it must have been
/// written before, or has to be zeroed.
pub(super) fn accesses(graph: &Graph, usage: &[Usage]) -> Vec<(usize, Access)> {
    let (mut accesses, mut seen) =
        (Vec::with_capacity(usage.len()), vec![(false, false); usage.len()]);
    for node in &graph.nodes {
        for buffer in node.inputs().iter().map(|&input| graph.buffer(input)) {
            if !std::mem::replace(&mut seen[usage[buffer].root as usize].0, true) {
                accesses.push((buffer, Access::Read));
            }
        }
        for (&output, buffer) in node.outputs().iter().map(|it| (it, graph.buffer(*it))) {
            if !std::mem::replace(&mut seen[usage[buffer].root as usize], (true, true)).1 {
                let whole = graph.typed(output).free.is_none() && graph.array(output).fills_block();
                accesses.push((buffer, if whole { Access::Overwrite } else { Access::Write }));
            }
        }
    }
    accesses
}
