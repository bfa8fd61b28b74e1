//! Finds `LogSoftmax` where it has been written out. Step by step, a result near zero is lost when
//! the sum rounds to one, and the standard asks for it.

use ahash::AHashMap;

use crate::graph::{Attribute, Graph, Id, Node};
use crate::ops::EXPANDED_LOG_SOFTMAX;

/// Replaces `d − log(sum(exp(d)))`. That is the same for any `d`, whether or not its peak is zero.
pub(super) fn rewrite(graph: &mut Graph) {
    let mut makers = AHashMap::new();
    for n in 0..graph.nodes.len() {
        let (before, [node, ..]) = graph.nodes.split_at_mut(n) else { break };
        node.subgraphs_mut().for_each(rewrite);
        makers.extend(node.outputs.iter().flatten().map(|&id| (id, n)));
        let maker =
            |id: Option<Id>, name| before.get(*makers.get(&id?)?).filter(|it| it.op.name == name);
        let first = |node: &Node| node.inputs.first().copied().flatten();
        let found = || {
            let &[Some(x), log] = &node.inputs[..] else { return None };
            let sum = maker(first(maker(log, "Log")?), "ReduceSum")?;
            let keeps = |it: &(String, Attribute)| matches!(it, (name, Attribute::Ints(one)) if name == "keepdims" && *one == [1]);
            let &[powers, axes @ Some(_)] = &sum.inputs[..] else { return None };
            (first(maker(powers, "Exp")?)? == x && sum.attributes.iter().all(keeps))
                .then(|| vec![Some(x), axes])
        };
        if let Some(inputs) = (node.op.name == "Sub").then(found).flatten() {
            (node.op, node.inputs) = (&EXPANDED_LOG_SOFTMAX, inputs);
        }
    }
}
