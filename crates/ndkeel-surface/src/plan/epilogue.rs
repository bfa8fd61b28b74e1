//! Lets an elementwise job become the last step of the product before it, or on a device of the
//! reduction or norm.
//!
//! The product writes straight to the elementwise job's output, and that job then works in place.
//! This spares an intermediate on any backend. One that wants to can go further, and apply the job
//! to each tile of the product while it is in cache.

use ahash::AHashMap;
use ndkeel_ops::Action;

use super::usage::Usage;
use crate::Graph;

/// Whether it merges the terms of one input's rows.
pub(super) fn is_fold(action: Action) -> bool {
    use Action::{LayerNorm, Reduce, RmsNorm, Softmax};
    matches!(action, Reduce { .. } | Softmax { .. } | LayerNorm { .. } | RmsNorm { .. })
}

/// Gives each job that may now be a last step, with its product.
pub(super) fn redirect(graph: &mut Graph, usage: &[Usage]) -> AHashMap<usize, usize> {
    let (mut products, mut heads) = (AHashMap::new(), AHashMap::new());
    for (n, node) in graph.nodes.iter().enumerate() {
        let product = matches!(
            node.action,
            Action::Matmul
                | Action::Linear
                | Action::QuantizedLinear(_)
                | Action::IntegerLinear
                | Action::Conv2d { .. }
        );
        let leads = product || !graph.context.is_host() && is_fold(node.action);
        if leads && !node.apart && usage[graph.buffer(node.operands[0])].intermediate {
            products.insert(graph.buffer(node.operands[0]), n);
        }
    }
    if products.is_empty() {
        return heads;
    }
    let (mut uses, mut touched) = (vec![0u32; usage.len()], vec![false; usage.len()]);
    graph.nodes.iter().flat_map(|node| &node.operands).for_each(|&it| uses[graph.buffer(it)] += 1);
    for n in 0..graph.nodes.len() {
        let (node, root) = (&graph.nodes[n], |value| usage[graph.buffer(value)].root as usize);
        let output = node.operands[0];
        node.inputs().iter().for_each(|&input| touched[root(input)] = true);
        // Nothing before this job knows of the output's memory, so it can be written earlier.
        let fresh = !touched[root(output)] && node.outputs == 1;
        node.outputs().iter().for_each(|&output| touched[root(output)] = true);
        if !fresh || node.apart || !node.action.is_elementwise() {
            continue;
        }
        let product = node.operands.iter().enumerate().skip(1).find_map(|(at, &input)| {
            let head =
                *products.get(&graph.buffer(input)).filter(|_| uses[graph.buffer(input)] == 2)?;
            let fits = graph.same(graph.nodes[head].operands[0], input)
                && graph.same_layout(input, output);
            fits.then_some((head, at))
        });
        if let Some((head, at)) = product {
            (graph.nodes[head].operands[0], graph.nodes[n].operands[at]) = (output, output);
            heads.insert(n, head);
        }
    }
    heads
}
