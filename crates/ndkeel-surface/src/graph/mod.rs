//! Typed nodes in program order: what a recording is, and what every pass reads and rewrites.

mod build;
mod evaluate;
mod words;

use std::{fmt, sync::Arc};

use ahash::{AHashMap, AHashSet};
use ndkeel_core::{DType, Dim, Guard, Layout, Point, Result, SharedLayout};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::{Action, Args, ArgsBuf, Family, Op};
use smallvec::SmallVec;

pub(crate) use self::evaluate::Free;
use crate::job::Arrays;
use crate::{Array, CustomRules, Job};

/// Ops on one device. A launch gives the result of running the nodes in order.
///
/// A node reads [`Value`]s, and either defines new ones or, as an effect, overwrites some that
/// exist. A view is a node whose value shares the memory of its input.
#[derive(Clone)]
pub struct Graph {
    pub(crate) context: Context,
    rules: Option<Arc<dyn CustomRules>>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) values: Vec<Typed>,
    /// The distinct blocks. The passes call a position in this table a buffer.
    pub(crate) blocks: Vec<Block>,
    pub(crate) buffers: Vec<Buffer>,
    /// The buffer of each block's id.
    pub(crate) by_block: AHashMap<u64, u32>,
    /// Every value but the first of its buffer, by that buffer and the address of its layout.
    views: AHashMap<(u32, usize, DType), Value>,
    /// The buffers that some parameters would make one: see [`contiguous`](Self::contiguous).
    twins: AHashMap<u32, Vec<u32>>,
    guards: Vec<Guard>,
    guarded: AHashSet<Guard>,
    /// The 0-d values that hold an extent.
    numbers: AHashMap<(Dim, DType), Value>,
    /// The values of the parameters for which kernels are chosen, once they are known.
    pub(crate) point: Option<Point>,
    /// Whether the last evaluation found every free node valid.
    pub(crate) evaluated: bool,
}

/// A graph by the name that it has as packed words.
pub type Surface = Graph;

/// A dtype and a layout over some of a graph's memory. It means nothing to another graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

/// One op of a [`Graph`].
#[derive(Clone, Debug)]
pub struct Node {
    pub(crate) op: Op,
    pub(crate) action: Action,
    /// The outputs, and then the inputs.
    pub(crate) operands: SmallVec<[Value; 4]>,
    pub(crate) outputs: u8,
    pub(crate) args: Option<Box<ArgsBuf>>,
    pub(crate) effect: bool,
    /// Whether an operand or an argument follows parameters.
    pub(crate) free: bool,
    /// Whether a free node has passed a job's checks at some point.
    pub(crate) checked: bool,
    /// Whether it must stay as it is, and last in its wave.
    pub(crate) apart: bool,
    /// Its position among the jobs before planning; for a fused chain, that of each of its ops.
    pub(crate) origins: SmallVec<[u32; 4]>,
    /// How many random jobs came before it.
    pub(crate) draw: u32,
}

#[derive(Clone)]
pub(crate) struct Typed {
    pub(crate) buffer: u32,
    pub(crate) dtype: DType,
    /// For a free value, its layout at the last evaluation, and whether that changed it.
    pub(crate) layout: Arc<Layout>,
    pub(crate) moved: bool,
    pub(crate) free: Option<Arc<Layout<Dim>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(crate) first: Value,
    /// Whether it is a result that no node has written yet.
    blank: bool,
    /// Whether its twin was written, so that what it holds would depend on the parameters.
    pub(crate) forfeit: bool,
    /// How many elements a binding has moved its values by.
    pub(crate) shift: isize,
}

impl Node {
    /// The op.
    pub fn op(&self) -> Op {
        self.op
    }

    /// Its work, with the arguments decoded.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The values that it defines or overwrites.
    #[inline]
    pub fn outputs(&self) -> &[Value] {
        &self.operands[..self.outputs.into()]
    }

    /// The values that it reads.
    #[inline]
    pub fn inputs(&self) -> &[Value] {
        &self.operands[self.outputs.into()..]
    }

    /// Its other arguments.
    #[inline]
    pub fn args(&self) -> Args<'_> {
        self.args.as_ref().map_or(Args::NONE, |args| args.args())
    }

    /// Whether its output is another layout over its input's memory, so that it runs nothing.
    #[inline]
    pub fn is_view(&self) -> bool {
        self.op.family() == Family::View
    }

    /// Whether an operand or an argument follows parameters.
    pub fn is_free(&self) -> bool {
        self.free
    }

    /// Whether it overwrites memory that had values, which orders it with every use of that memory.
    pub fn is_effect(&self) -> bool {
        self.effect
    }

    /// Each operand, with whether it is written.
    #[inline]
    pub(crate) fn uses(&self) -> impl Iterator<Item = (Value, bool)> + Clone {
        self.operands.iter().zip(0..).map(|(&value, n)| (value, n < u32::from(self.outputs)))
    }
}

impl Graph {
    /// A graph with no nodes yet.
    pub fn new(context: &Context) -> Self {
        let (nodes, values, blocks, buffers, by_block, views) = Default::default();
        let (rules, twins, guards, guarded, numbers, point, evaluated) = Default::default();
        #[rustfmt::skip]
        return Self {
            context: context.clone(),
            rules, nodes, values, blocks, buffers, by_block, views, twins, guards, guarded, numbers, point, evaluated,
        };
    }

    /// Lets it [`apply`](Self::apply) the custom ops that `rules` knows.
    #[must_use]
    pub fn with_rules(self, rules: Arc<dyn CustomRules>) -> Self {
        Self { rules: Some(rules), ..self }
    }

    /// The context of its blocks.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The nodes, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The distinct blocks, in the order of their first use.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// A value's memory. If anybody holds a clone of it when the graph is planned, each launch
    /// writes it; if not, it is an intermediate, which may never get memory.
    #[inline]
    pub fn block(&self, value: Value) -> &Block {
        &self.blocks[self.buffer(value)]
    }

    /// The type of a value's elements.
    #[inline]
    pub fn dtype(&self, value: Value) -> DType {
        self.typed(value).dtype
    }

    /// A value's extents, and where its elements lie.
    #[inline]
    pub fn layout(&self, value: Value) -> SharedLayout {
        let Typed { layout, free, .. } = self.typed(value);
        free.clone().map_or_else(|| SharedLayout::Fixed(layout.clone()), SharedLayout::Free)
    }

    /// Shows `rule` each node in order. To replace one, it appends nodes that
    /// [`write`](Self::write) that node's outputs, and gives true. After an error, nothing has been
    /// replaced. A node that the rule leaves unused is dropped by the planner.
    pub fn rewrite(&mut self, rule: impl FnMut(&mut Self, &Node) -> Result<bool>) -> Result<()> {
        self.rewrite_from(0, rule)
    }

    /// [`rewrite`](Self::rewrite) of the nodes after the first `kept`.
    pub fn rewrite_from(
        &mut self,
        kept: usize,
        mut rule: impl FnMut(&mut Self, &Node) -> Result<bool>,
    ) -> Result<()> {
        let kept = kept.min(self.nodes.len());
        let (before, buffers) = (self.nodes.split_off(kept), self.buffers.clone());
        // The graph has been through every write once, and kept to what each twin allows.
        self.buffers.iter_mut().for_each(|buffer| buffer.forfeit = false);
        let outcome = before.iter().try_for_each(|node| {
            let defined = || node.outputs().iter().filter(|_| !node.effect && !node.is_view());
            let blank = |graph: &mut Self, blank| {
                defined().for_each(|it| {
                    graph.buffers[graph.values[it.0 as usize].buffer as usize].blank = blank
                })
            };
            blank(self, true);
            if !rule(self, node)? || node.is_view() {
                self.nodes.push(node.clone());
            }
            blank(self, false);
            Ok(())
        });
        for (now, then) in self.buffers.iter_mut().zip(buffers) {
            (now.forfeit, now.blank) = (now.forfeit | then.forfeit, false);
        }
        self.point = None;
        outcome.inspect_err(|_| drop(self.nodes.splice(kept.., before)))
    }

    /// Each node that is not a view, as a job. If it follows parameters, the graph is first given
    /// the greatest values that they allow.
    pub fn jobs(&mut self) -> Result<impl Iterator<Item = Job<'_>>> {
        self.settle()?;
        Ok(self.nodes.iter().filter(|node| !node.is_view()).map(|node| self.job(node)))
    }

    #[inline(always)]
    pub(crate) fn job<'a>(&'a self, node: &'a Node) -> Job<'a> {
        assert!(!node.free || self.evaluated, "the node has not been evaluated");
        let (operands, outputs) = (&node.operands[..], node.outputs.into());
        let array = |value| self.array(value);
        let arrays = match *operands {
            [a] => Arrays::One([array(a)], outputs),
            [a, b] => Arrays::Two([array(a), array(b)], outputs),
            [a, b, c] => Arrays::Three([array(a), array(b), array(c)], outputs),
            [a, b, c, d] => Arrays::Four([array(a), array(b), array(c), array(d)], outputs),
            _ => Arrays::Many(operands.iter().copied().map(array).collect(), outputs),
        };
        Job { op: node.op, action: node.action, arrays, args: node.args() }
    }

    #[inline]
    pub(crate) fn array(&self, value: Value) -> Array<'_> {
        let Typed { buffer, dtype, layout, .. } = self.typed(value);
        Array { block: &self.blocks[*buffer as usize], dtype: *dtype, view: layout.view() }
    }

    #[inline]
    pub(crate) fn typed(&self, value: Value) -> &Typed {
        &self.values[value.0 as usize]
    }

    #[inline]
    pub(crate) fn buffer(&self, value: Value) -> usize {
        self.typed(value).buffer as usize
    }

    /// Whether two values always have one shape.
    pub(crate) fn same_shape(&self, a: Value, b: Value) -> bool {
        match (self.typed(a), self.typed(b)) {
            (Typed { free: Some(a), .. }, Typed { free: Some(b), .. }) => a.shape() == b.shape(),
            (a @ Typed { free: None, .. }, b @ Typed { free: None, .. }) => {
                a.layout.shape() == b.layout.shape()
            }
            _ => self.layout(a).symbolic().shape() == self.layout(b).symbolic().shape(),
        }
    }

    /// Whether two values always have one dtype, and lie alike in their blocks.
    pub(crate) fn same_layout(&self, a: Value, b: Value) -> bool {
        let (a, b) = (self.typed(a), self.typed(b));
        a.dtype == b.dtype
            && match (&a.free, &b.free) {
                (None, None) => Arc::ptr_eq(&a.layout, &b.layout) || a.layout.is_same(&b.layout),
                (Some(a), Some(b)) => a.is_same(b),
                _ => false,
            }
    }

    /// Whether two values are always the same elements in the same order.
    #[inline]
    pub(crate) fn same(&self, a: Value, b: Value) -> bool {
        a == b || self.buffer(a) == self.buffer(b) && self.same_layout(a, b)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nodes, blocks) = (self.nodes.len(), self.blocks.len());
        write!(f, "Graph({nodes} nodes over {blocks} blocks on {})", self.context.device())
    }
}
