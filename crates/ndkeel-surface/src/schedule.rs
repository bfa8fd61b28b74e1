//! A graph after planning, and the changes that leave its plan valid.

use std::{fmt, ops::Range, sync::Arc};

use ahash::AHashMap;
use ndkeel_core::{Layout, Point, Result, SharedLayout};
use ndkeel_memory::{Access, Block};
use ndkeel_ops::Op;

use crate::bindings::Bindings;
use crate::graph::Free;
use crate::{Array, Graph, Job, Node};

pub(crate) struct Totals {
    pub(crate) id: u64,
    pub(crate) recorded: usize,
    pub(crate) dropped: usize,
    pub(crate) draws: u64,
    pub(crate) arena_bytes: usize,
}

/// Jobs in waves. The jobs of one wave may run in any order or all at once, and the waves in order
/// give what the original jobs in order would have.
pub struct Schedule {
    graph: Graph,
    /// The node of each job, and the job of each node.
    order: Vec<u32>,
    places: Vec<usize>,
    wave_ends: Vec<usize>,
    prologues: AHashMap<usize, usize>,
    epilogues: AHashMap<usize, usize>,
    accesses: Vec<(usize, Access)>,
    free: Free,
    /// The parameters' values as the jobs and the numbers have them, and room for the next.
    point: Point,
    next: Point,
    bindings: Bindings,
    totals: Totals,
}

impl Schedule {
    pub(crate) fn new(
        graph: Graph,
        order: Vec<u32>,
        wave_ends: Vec<usize>,
        [prologues, epilogues]: [AHashMap<usize, usize>; 2],
        accesses: Vec<(usize, Access)>,
        totals: Totals,
    ) -> Result<Self> {
        let (point, mut places) = (graph.point.clone().unwrap_or_default(), vec![0; order.len()]);
        order.iter().enumerate().for_each(|(place, &n)| places[n as usize] = place);
        graph.write_numbers(&point, None)?;
        let (free, next, bindings) = (graph.free(), point.clone(), Bindings::default());
        Ok(Self {
            graph,
            order,
            places,
            wave_ends,
            prologues,
            epilogues,
            accesses,
            free,
            point,
            next,
            bindings,
            totals,
        })
    }

    #[inline]
    fn node(&self, n: usize) -> &Node {
        &self.graph.nodes[self.order[n] as usize]
    }

    /// A number that no other schedule has.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.totals.id
    }

    /// The number of jobs that remain.
    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether no job remains.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// The `n`-th job. It panics past the end, as a slice does.
    #[inline]
    pub fn job(&self, n: usize) -> Job<'_> {
        self.graph.job(self.node(n))
    }

    /// The interned layouts of the `n`-th job's arrays, outputs first, unless it follows parameters.
    #[doc(hidden)]
    pub fn layouts(&self, n: usize) -> Option<impl Iterator<Item = &Arc<Layout>>> {
        let node = self.node(n);
        (!node.free).then(|| node.operands.iter().map(|&value| &self.graph.typed(value).layout))
    }

    /// The jobs of each wave.
    pub fn waves(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + '_ {
        (0..self.wave_ends.len()).map(|wave| self.wave(wave))
    }

    /// The jobs of one wave.
    pub fn wave(&self, wave: usize) -> Range<usize> {
        wave.checked_sub(1).map_or(0, |before| self.wave_ends[before])..self.wave_ends[wave]
    }

    /// The wave of the `n`-th job.
    pub fn wave_of(&self, n: usize) -> usize {
        self.wave_ends.partition_point(|&end| end <= n)
    }

    /// The `n`-th job's position before planning, unless it is a fused chain.
    #[inline]
    pub fn origin(&self, n: usize) -> Option<usize> {
        self.origins(n).next().filter(|_| self.node(n).op != Op::FUSED)
    }

    /// The positions before planning of the `n`-th job, or of each job that was fused into it.
    pub fn origins(&self, n: usize) -> impl Iterator<Item = usize> {
        self.node(n).origins.iter().map(|&origin| origin as usize)
    }

    /// How many random jobs came before the `n`-th in the original order.
    #[doc(hidden)]
    #[inline]
    pub fn draw(&self, n: usize) -> u64 {
        self.node(n).draw.into()
    }

    /// How many random streams a launch uses up.
    #[doc(hidden)]
    pub fn draws(&self) -> u64 {
        self.totals.draws
    }

    /// A job of the next wave that may run as the last step of the `n`-th instead. It is elementwise
    /// and in place on that job's contiguous output, and its other inputs are ready.
    #[doc(hidden)]
    pub fn epilogue(&self, n: usize) -> Option<usize> {
        self.epilogues.get(&n).copied()
    }

    /// A job of the wave before that may run as the first step of the `n`-th instead. Its one result
    /// is that job's first input, only jobs with this prologue read it, and its inputs still hold.
    #[doc(hidden)]
    pub fn prologue(&self, n: usize) -> Option<usize> {
        self.prologues.get(&n).copied()
    }

    /// The layouts of the `n`-th job's arrays in terms of the parameters, outputs first.
    #[doc(hidden)]
    pub fn free_layouts(&self, n: usize) -> impl Iterator<Item = SharedLayout> {
        self.node(n).operands.iter().map(|&value| self.graph.layout(value))
    }

    /// Whether the `n`-th job follows parameters.
    #[doc(hidden)]
    pub fn is_free(&self, n: usize) -> bool {
        self.node(n).free
    }

    /// How many jobs follow parameters.
    #[doc(hidden)]
    pub fn free_jobs(&self) -> usize {
        self.free.nodes.len()
    }

    /// What a launch needs of each block.
    #[doc(hidden)]
    pub fn accesses(&self) -> impl Iterator<Item = (&Block, Access)> + Clone {
        self.accesses.iter().map(|&(slot, access)| (&self.graph.blocks[slot], access))
    }

    /// The number of jobs before planning.
    pub fn recorded(&self) -> usize {
        self.totals.recorded
    }

    /// The number of jobs that were dropped because nothing uses their results.
    pub fn dropped(&self) -> usize {
        self.totals.dropped
    }

    /// The bytes that the intermediates share.
    pub fn arena_bytes(&self) -> usize {
        self.totals.arena_bytes
    }

    /// The values of the parameters that the jobs have.
    pub fn point(&self) -> &Point {
        &self.point
    }

    /// Has the next [`update`](Self::update) put `new` in the place of `old`, an array as it was
    /// recorded. Both have one dtype, shape and strides, and the jobs must use `old`'s block only
    /// within `old`.
    #[doc(hidden)]
    pub fn bind(&mut self, old: Array<'_>, new: Array<'_>) -> Result<()> {
        self.bindings.add(&self.graph, old, new)
    }

    /// Brings the jobs to the latest bindings and the parameters' current values, and appends those
    /// that change to `changed`. After an error the jobs keep their earlier values.
    #[doc(hidden)]
    #[inline]
    pub fn update(&mut self, changed: &mut Vec<usize>) -> Result<()> {
        let Self { graph, places, free, point, next, bindings, accesses, .. } = self;
        (0..next.values().len()).for_each(|n| next.set(n, next.values()[n].0.get()));
        if next == point && !bindings.is_pending() && graph.evaluated {
            return Ok(());
        }
        let changed = &mut |node: usize| changed.push(places[node]);
        if bindings.is_pending() {
            bindings.apply(graph, accesses, changed)?;
        }
        let outcome = graph
            .evaluate(free, next, changed)
            .and_then(|()| graph.write_numbers(next, Some(point)));
        match outcome {
            Ok(()) => point.clone_from(next),
            Err(_) => graph
                .evaluate(free, point, changed)
                .and_then(|()| graph.write_numbers(point, Some(next)))?,
        }
        outcome
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schedule({} jobs in {} waves)", self.len(), self.wave_ends.len())
    }
}
