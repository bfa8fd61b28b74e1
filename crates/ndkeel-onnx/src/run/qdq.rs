//! Finds the products of a model in QDQ form, before folding would widen their weights to floats.

use ahash::AHashMap;

use crate::graph::{Attribute, Graph, Id, Node};
use crate::ops::DEQUANTIZED_MATMUL;
use crate::read::proto::Tensor;

const FLOAT: i32 = 1;
const BYTES: [i32; 2] = [2, 3];

/// Gives each `MatMul` of dequantised bytes and a dequantised weight those bytes themselves.
pub(super) fn rewrite(graph: &mut Graph, stored: &AHashMap<Id, Tensor>) {
    let (mut activations, mut weights) = (AHashMap::new(), AHashMap::new());
    for node in &mut graph.nodes {
        node.subgraphs_mut().for_each(|graph| rewrite(graph, stored));
        match (node.op.name, &node.inputs[..], &node.outputs[..]) {
            ("DequantizeLinear", &[x, scale, ref zero @ ..], &[y]) if !is_special(node) => {
                let inputs = [x, scale, zero.first().copied().flatten()];
                let [x, scale, zero] = inputs.map(|id| stored.get(&id?));
                let Some(scale) = scale.filter(|it| it.data_type == FLOAT && it.dims.len() <= 1)
                else {
                    continue;
                };
                let is_single = scale.dims.iter().all(|&it| it == 1);
                let is_by_column = matches!(number(node, "axis"), None | Some(1 | -1));
                if x.is_some_and(|it| BYTES.contains(&it.data_type) && it.dims.len() == 2)
                    && (is_single || is_by_column)
                {
                    weights.insert(y, inputs);
                } else if is_single && zero.is_some_and(|it| BYTES.contains(&it.data_type)) {
                    activations.insert(y, inputs);
                }
            }
            ("MatMul", [a, b], _) => {
                if let Some((&a, &b)) = activations.get(a).zip(weights.get(b)) {
                    (node.op, node.inputs) = (&DEQUANTIZED_MATMUL, [a, b].concat());
                }
            }
            _ => {}
        }
    }
}

fn number(node: &Node, name: &str) -> Option<i64> {
    if let Attribute::Ints(list) = node.attribute(name)? { list.first().copied() } else { None }
}

fn is_special(node: &Node) -> bool {
    ["block_size", "output_dtype"].iter().any(|name| number(node, name).is_some_and(|it| it != 0))
}
