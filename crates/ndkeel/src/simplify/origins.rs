//! What a rule can ask of a value: which op made it, from what, and whether it is a constant.

use std::collections::{HashMap, HashSet};

use ndkeel_core::{Scalar, SharedLayout};
use ndkeel_ops::Op;
use ndkeel_surface::{Graph, Node, Value};

/// A product is followed through this many ops.
const DEPTH: usize = 4;

pub(super) struct Origins {
    nodes: HashMap<Value, Node>,
    ranks: HashMap<Value, usize>,
    numbers: HashMap<Value, f64>,
}

impl Origins {
    pub(super) fn of(graph: &Graph) -> Self {
        // A rule reads its operands later than the primitives did, so it may not see any that change.
        let root = |&value: &Value| graph.block(value).root().0;
        let effects = graph.nodes().iter().filter(|it| it.is_effect());
        let changed: HashSet<_> = effects.flat_map(Node::outputs).map(root).collect();
        let (mut nodes, mut ranks, mut numbers) = (HashMap::new(), HashMap::new(), HashMap::new());
        for node in graph.nodes().iter().filter(|it| !it.is_view()) {
            if node.outputs().iter().chain(node.inputs()).any(|it| changed.contains(&root(it))) {
                continue;
            }
            nodes.insert(node.outputs()[0], node.clone());
            for &input in node.inputs() {
                if ranks.insert(input, graph.layout(input).rank()).is_none() {
                    numbers.extend(constant(graph, input).map(|number| (input, number)));
                }
            }
        }
        Self { nodes, ranks, numbers }
    }

    /// The inputs of the node that made `value`, if that is an `op`.
    pub(super) fn inputs<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.nodes.get(&value).filter(|it| it.op() == op)?.inputs().try_into().ok()
    }

    /// The same for an op that commutes, in both orders.
    pub(super) fn either_way(&self, value: Value, op: Op) -> impl Iterator<Item = [Value; 2]> {
        self.inputs(value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    pub(super) fn rank(&self, input: Value) -> usize {
        self.ranks[&input]
    }

    pub(super) fn number(&self, value: Value) -> Option<f64> {
        self.numbers.get(&value).copied()
    }

    /// The input, if `value` is its softmax, or its mean with the axis kept, along the last axis.
    pub(super) fn along_last(&self, value: Value, op: Op) -> Option<Value> {
        let ([x], args) = (self.inputs(value, op)?, self.nodes[&value].args());
        let (axes, rank) = (args.int_array(0).unwrap_or(args.indices()), self.rank(x));
        let is_last = axes == [-1]
            || axes == [rank as i64 - 1] && (op == Op::SOFTMAX || args.int_array(0).is_ok());
        (is_last && self.ranks.get(&value) == Some(&rank)).then_some(x)
    }

    /// `x` and the number in `x + number`.
    pub(super) fn shifted(&self, value: Value) -> Option<(Value, f64)> {
        self.either_way(value, Op::ADD).find_map(|[x, by]| Some((x, self.number(by)?)))
    }

    /// `x` and the factor in `x · number` or `x / number`.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, f64)> {
        let times =
            self.either_way(value, Op::MULTIPLY).find_map(|[x, by]| Some((x, self.number(by)?)));
        times.or_else(|| {
            self.inputs(value, Op::DIVIDE).and_then(|[x, by]| Some((x, 1.0 / self.number(by)?)))
        })
    }

    /// A value as a number times some others, in whatever order they were multiplied. `whole` is not
    /// taken apart.
    pub(super) fn factors(&self, value: Value, whole: Option<Value>) -> (f64, Vec<Value>) {
        let (mut number, mut factors, mut open) = (1.0, Vec::new(), vec![(value, 0)]);
        while let Some((value, depth)) = open.pop() {
            let pair = self
                .inputs(value, Op::MULTIPLY)
                .or(self.inputs(value, Op::SQUARE).map(|[x]| [x, x]));
            match (self.scaled(value), pair) {
                _ if depth == DEPTH || Some(value) == whole => factors.push(value),
                (Some((x, by)), _) => {
                    number *= by;
                    open.push((x, depth + 1));
                }
                (_, Some(pair)) => open.extend(pair.map(|it| (it, depth + 1))),
                _ => factors.push(value),
            }
        }
        (number, factors)
    }
}

/// The value of a float that is frozen and has one element.
fn constant(graph: &Graph, value: Value) -> Option<f64> {
    let (block, dtype) = (graph.block(value), graph.dtype(value));
    let SharedLayout::Fixed(layout) = graph.layout(value) else { return None };
    let bytes = &mut [0; 8][..dtype.size()];
    (dtype.is_float() && block.is_frozen() && layout.view().len() == 1).then_some(())?;
    block.copy_to_host(layout.offset() * dtype.size(), bytes).ok()?;
    Scalar::decode(dtype, bytes).next().map(Scalar::to_f64)
}
