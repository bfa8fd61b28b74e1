//! From a graph to a [`Schedule`]. Each pass is a function over the graph, in a file of its own.

mod arena;
mod epilogue;
mod fusion;
mod prologue;
mod unused;
mod usage;
mod waves;

use ndkeel_core::Result;

use crate::schedule::Totals;
use crate::{Graph, Schedule};

/// The options of planning.
#[derive(Debug, Default)]
pub struct Planner<'a> {
    fused_arrays: usize,
    apart: &'a [usize],
}

impl<'a> Planner<'a> {
    /// A planner that does not fuse.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fuses elementwise jobs into chains with at most this many inputs and outputs together.
    #[must_use]
    pub fn fuse(self, arrays: usize) -> Self {
        Self { fused_arrays: arrays, ..self }
    }

    /// Keeps the [jobs](Graph::jobs) at these positions as they are, and last in their waves.
    #[must_use]
    pub fn keep_apart(self, jobs: &'a [usize]) -> Self {
        Self { apart: jobs, ..self }
    }

    /// Plans the graph.
    pub fn plan(&self, mut graph: Graph) -> Result<Schedule> {
        let _span = tracing::debug_span!("plan", nodes = graph.nodes.len()).entered();
        graph.settle()?;
        // A view has done its work once its value has a layout.
        graph.nodes.retain(|node| !node.is_view());
        let (recorded, mut draws) = (graph.nodes.len(), 0);
        for (node, origin) in graph.nodes.iter_mut().zip(0..) {
            // Dropped jobs use up their streams too, as they would if run one by one.
            (node.origins, node.draw) = (smallvec::smallvec![origin], draws);
            draws += u32::from(node.action.draws());
        }
        self.apart.iter().filter(|&&n| n < recorded).for_each(|&n| graph.nodes[n].apart = true);

        let mut usage = usage::survey(&graph)?;
        unused::drop(&mut graph, &mut usage);
        let dropped = recorded - graph.nodes.len();
        let mut heads = Default::default();
        if self.fused_arrays > 0 {
            fusion::fuse(&mut graph, &usage, self.fused_arrays);
        }
        let accesses = usage::accesses(&graph, &usage);
        unused::drop_empty(&mut graph);
        if self.fused_arrays > 0 {
            heads = epilogue::redirect(&mut graph, &usage);
        }
        let mut waves = waves::assign(&graph, &usage, heads);
        if self.fused_arrays > 0 && !graph.context.is_host() {
            prologue::offer(&graph, &usage, &mut waves);
        }
        let accesses = accesses.into_iter().filter(|it| !usage[it.0].intermediate);
        let mut accesses: Vec<_> = accesses.collect();
        let arena_bytes = arena::share(&mut graph, &waves.lives, &mut accesses)?;

        // Blocks already have ids that are never reused.
        let id = graph.context.block(0)?.id();
        let totals = Totals { id, recorded, dropped, draws: draws.into(), arena_bytes };
        let steps = [waves.prologues, waves.epilogues];
        Schedule::new(graph, waves.order, waves.ends, steps, accesses, totals)
    }
}
