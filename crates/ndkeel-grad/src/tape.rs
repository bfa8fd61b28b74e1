//! The ops of a function, with the values that each of them saw.
//!
//! A value that is overwritten later gets a copy first, and one that is to be recomputed gets its op
//! again. Either is only a node, which the planner drops unless some rule has used it.

use ahash::AHashMap;
use ndkeel::surface::{Graph, Node, Value};
use ndkeel::{Op, Recording, Result, ops::Args};

use crate::marks::{self, Custom};

pub(crate) struct Step {
    pub node: Node,
    pub custom: Option<Custom>,
    /// The node's inputs, and then those of a custom rule.
    operands: Vec<Value>,
    /// For each operand and then the output, a value that still holds what it did.
    saved: Vec<Value>,
}

impl Step {
    /// Where those operands start that its gradient goes to.
    fn first(&self) -> usize {
        if self.custom.is_some() { self.node.inputs().len() } else { 0 }
    }

    pub(crate) fn inputs(&self) -> &[Value] {
        &self.operands[self.first()..]
    }
}

pub(crate) struct Tape {
    pub steps: Vec<Step>,
    /// The step that defined each block which is to be recomputed, and the values that have been.
    forgotten: AHashMap<u64, usize>,
    recomputed: AHashMap<u64, Value>,
}

impl Tape {
    /// Of the nodes from `start` on.
    pub(crate) fn new(recording: &mut Recording, start: usize) -> Result<Self> {
        let nodes = recording.graph().nodes()[start..].iter().filter(|node| !node.is_view());
        let (mut steps, mut overwritten) = (Vec::new(), AHashMap::new());
        for node in nodes.cloned().collect::<Vec<_>>() {
            let graph = recording.graph();
            let custom = marks::custom(graph.block(node.outputs()[0]).id());
            let (custom, mut operands) =
                (custom.filter(|_| !node.is_effect()), node.inputs().to_vec());
            for &output in node.outputs().iter().filter(|_| node.is_effect()) {
                overwritten.insert(graph.block(output).root().0, steps.len());
            }
            for input in custom.iter().flat_map(|custom| &custom.inputs) {
                operands.push(recording.value(input)?);
            }
            let saved = [&operands[..], &node.outputs()[..1]].concat();
            steps.push(Step { node, custom, operands, saved });
        }
        let graph = recording.graph();
        if !overwritten.is_empty() {
            save_overwritten(graph, start, &mut steps, &overwritten)?;
        }
        let defined = steps.iter().map(|step| graph.block(step.node.outputs()[0]).id()).zip(0..);
        let is_forgotten = |id: u64| marks::is_recomputed(id) && !overwritten.contains_key(&id);
        let forgotten = defined.filter(|&(id, _)| is_forgotten(id)).collect();
        Ok(Self { steps, forgotten, recomputed: AHashMap::new() })
    }

    /// What a step's [inputs](Step::inputs) held, and then its output.
    pub(crate) fn recall(&mut self, recording: &mut Recording, step: usize) -> Result<Vec<Value>> {
        let saved = self.steps[step].saved[self.steps[step].first()..].to_vec();
        let graph = recording.graph();
        let mut wanted: Vec<_> = saved.iter().map(|&value| graph.block(value).id()).collect();
        let mut missing = Vec::new();
        while let Some(block) = wanted.pop() {
            if let Some(step) = self.forgotten.remove(&block) {
                wanted.extend(self.steps[step].saved.iter().map(|&value| graph.block(value).id()));
                missing.push((step, block));
            }
        }
        missing.sort_unstable();
        for (step, block) in missing {
            let Step { node, custom, operands, saved } = &self.steps[step];
            let operands = self.latest(recording.graph(), &saved[..operands.len()])?;
            let (inputs, others) = operands.split_at(node.inputs().len());
            let output = recording.graph().apply(node.op(), inputs, node.args())?;
            if let Some(Custom { backward, .. }) = custom.clone() {
                let inputs = others.iter().map(|&value| recording.tensor(value)).collect();
                marks::set_custom(
                    recording.graph().block(output).id(),
                    Custom { inputs, backward },
                );
            }
            self.recomputed.insert(block, output);
        }
        self.latest(recording.graph(), &saved)
    }

    /// The same views of the recomputed blocks, where there are any.
    fn latest(&self, graph: &mut Graph, values: &[Value]) -> Result<Vec<Value>> {
        let latest = |&value: &Value| {
            let Some(&again) = self.recomputed.get(&graph.block(value).id()) else {
                return Ok(value);
            };
            graph.input(&graph.block(again).clone(), graph.dtype(value), &graph.layout(value))
        };
        values.iter().map(latest).collect()
    }
}

/// Copies each operand that a later step overwrites. `last` has the last such step for each root.
fn save_overwritten(
    graph: &mut Graph,
    start: usize,
    steps: &mut [Step],
    last: &AHashMap<u64, usize>,
) -> Result<()> {
    let mut next = 0;
    graph.rewrite_from(start, |graph, node| {
        if node.is_view() {
            return Ok(false);
        }
        let (before, rest) = steps.split_at_mut(next);
        let output = before.last_mut().and_then(|step| step.saved.last_mut());
        let inputs = rest[0].operands.len();
        for value in output.into_iter().chain(&mut rest[0].saved[..inputs]) {
            if last.get(&graph.block(*value).root().0).is_some_and(|&step| step >= next) {
                *value = graph.apply(Op::COPY, &[*value], Args::NONE)?;
            }
        }
        next += 1;
        Ok(false)
    })
}
