//! Lets a job become the first step of those that read its result, on a device.
//!
//! There a pass over memory, or a dispatch, costs more than computing a value twice. The job keeps
//! its place, so a backend may ignore the offer. But its inputs stay as they are for one wave more.

use ahash::{AHashMap, AHashSet};
use ndkeel_ops::Action;
use smallvec::SmallVec;

use super::usage::Usage;
use super::waves::Waves;
use crate::{Graph, Node};

/// A product of more rows than this would compute its first step again for every tile.
const FEW_ROWS: usize = 4;

/// Fills in the prologues, and lengthens the lives of their inputs.
pub(super) fn offer(graph: &Graph, usage: &[Usage], waves: &mut Waves) {
    let node = |place: usize| &graph.nodes[waves.order[place] as usize];
    let wave = |place: usize| waves.ends.partition_point(|&end| end <= place);
    let root = |value| usage[graph.buffer(value)].root;

    // The last job that writes each intermediate, and those that read it afterwards.
    let mut last = AHashMap::<usize, (usize, SmallVec<[usize; 3]>)>::new();
    let mut written = AHashSet::new();
    for place in 0..waves.order.len() {
        for &input in node(place).inputs() {
            last.entry(graph.buffer(input)).and_modify(|it| it.1.push(place));
        }
        for &output in node(place).outputs() {
            written.insert((root(output), wave(place)));
            if usage[graph.buffer(output)].intermediate {
                last.insert(graph.buffer(output), (place, SmallVec::new()));
            }
        }
    }

    let epilogues: AHashSet<_> = waves.epilogues.values().collect();
    let (mut prologues, mut needed) = (AHashMap::new(), AHashMap::new());
    for (first, readers) in last.values().filter(|it| !epilogues.contains(&it.0)) {
        let (own, next) = (node(*first), wave(*first) + 1);
        let takes = |&reader: &usize| wave(reader) == next && can_begin(graph, own, node(reader));
        let stays = |&input| !written.contains(&(root(input), next));
        if !readers.is_empty() && readers.iter().all(takes) && own.inputs().iter().all(stays) {
            prologues.extend(readers.iter().map(|&reader| (reader, *first)));
            for &input in own.inputs() {
                let until = needed.entry(graph.buffer(input)).or_insert(0);
                *until = next.max(*until);
            }
        }
    }
    for life in &mut waves.lives {
        life.last = needed.get(&life.buffer).map_or(life.last, |&it| life.last.max(it as u32));
    }
    waves.prologues = prologues;
}

/// Whether `reader` has the one result of `first` as its first input, and as no other.
fn can_begin(graph: &Graph, first: &Node, reader: &Node) -> bool {
    let (&[result], [x, others @ ..]) = (first.outputs(), reader.inputs()) else { return false };
    let suits = match reader.action {
        Action::Matmul | Action::Linear | Action::QuantizedLinear(_) => {
            let rows = graph.array(*x).shape().iter().rev().skip(1).product::<usize>();
            let is_norm = matches!(first.action, Action::RmsNorm { .. });
            rows <= FEW_ROWS && (is_norm || first.action.is_elementwise())
        }
        action => super::epilogue::is_fold(action) && first.action.is_elementwise(),
    };
    suits
        && !(first.apart || reader.apart)
        && graph.same(result, *x)
        && others.iter().all(|&other| graph.buffer(other) != graph.buffer(result))
}
