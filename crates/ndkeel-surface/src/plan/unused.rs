//! Drops the jobs whose results nobody can see.

use super::usage::Usage;
use crate::Graph;

/// Keeps the jobs that write something visible, or something that a kept job reads.
pub(super) fn drop(graph: &mut Graph, usage: &mut [Usage]) {
    let mut needed = vec![false; graph.nodes.len()];
    for (n, node) in graph.nodes.iter().enumerate().rev() {
        let mut outputs = node.outputs().iter().map(|&output| usage[graph.buffer(output)]);
        needed[n] = outputs.any(|it| !it.intermediate || it.last_read as usize > n);
        for &input in node.inputs().iter().filter(|_| needed[n]) {
            let last_read = &mut usage[graph.buffer(input)].last_read;
            *last_read = (n as u32).max(*last_read);
        }
    }
    graph.nodes.retain(|node| needed[node.origins[0] as usize]);
}

/// Drops the jobs that never have an element to write.
pub(super) fn drop_empty(graph: &mut Graph) {
    let Graph { nodes, values, .. } = graph;
    let is_empty = |it: &crate::Value| values[it.0 as usize].layout.view().is_empty();
    nodes.retain(|node| node.free || !node.outputs().iter().all(is_empty));
}
