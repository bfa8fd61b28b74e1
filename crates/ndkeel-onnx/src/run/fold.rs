//! What happens at load: nodes that no output needs are dropped, and those that read only constants
//! become constants.

use ahash::{AHashMap, AHashSet};
use ndkeel::Runtime;
use ndkeel_core::Result;

use super::evaluate::evaluate;
use crate::call::Call;
use crate::graph::{Graph, Id};
use crate::ops::{Body, When};
use crate::read::source::Source;
use crate::read::{proto, tensors};
use crate::symbols::Assumptions;
use crate::value::Value;

pub(crate) type Constants = AHashMap<Id, Value>;

struct Folder<'a> {
    host: &'a Runtime,
    source: Source,
    stored: AHashMap<Id, proto::Tensor>,
    constants: Constants,
    /// The uses of each value that remain. A constant is dropped with its last.
    uses: AHashMap<Id, usize>,
}

/// Gives the constants that the remaining nodes read.
pub(crate) fn fold(
    host: &Runtime,
    source: Source,
    stored: Vec<(Id, proto::Tensor)>,
    graph: &mut Graph,
) -> Result<Constants> {
    let stored = stored.into_iter().collect();
    super::qdq::rewrite(graph, &stored);
    super::expansions::rewrite(graph);
    prune(graph, &mut AHashSet::new());
    let uses = graph.uses();
    let mut folder = Folder { host, source, stored, constants: Constants::new(), uses };
    folder.graph(graph).map(|()| folder.constants)
}

fn prune(graph: &mut Graph, needed: &mut AHashSet<Id>) {
    needed.extend(graph.outputs.iter().map(|it| it.0));
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        let is_needed = node.outputs.iter().flatten().any(|id| needed.contains(id));
        if is_needed {
            needed.extend(node.inputs.iter().flatten());
            node.subgraphs_mut().for_each(|graph| prune(graph, needed));
        }
        is_needed
    });
    graph.nodes.reverse();
}

impl Folder<'_> {
    fn load(&mut self, id: Id) -> Result<()> {
        let Some(stored) = self.stored.remove(&id) else { return Ok(()) };
        let tensor = tensors::load(self.host, &mut self.source, &stored);
        let tensor =
            tensor.map_err(|it| it.context(format_args!("the tensor {:?}", stored.name)))?;
        self.constants.insert(id, Value::known(tensor)?);
        Ok(())
    }

    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.nodes) {
            node.inputs.iter().flatten().try_for_each(|&id| self.load(id))?;
            node.subgraphs_mut().try_for_each(|graph| self.graph(graph))?;
            let input = |id: &Option<Id>| {
                id.map_or(Some(Value::Absent), |id| self.constants.get(&id).cloned())
            };
            let may_fold = node.op.when != When::EachRun && !matches!(node.op.body, Body::Control);
            let inputs =
                node.inputs.iter().map(input).collect::<Option<Vec<_>>>().filter(|_| may_fold);
            let (rt, assume) = (self.host, &Assumptions::default());
            let fold = |inputs: Vec<_>| {
                evaluate(Call { node: &node, inputs: &inputs, rt, host: rt, assume, wanted: None })
            };
            // A node that fails may lie in a branch that no input takes. If one does, it fails then.
            let Some(Ok(values)) = inputs.map(fold) else {
                graph.nodes.push(node);
                continue;
            };
            let outputs =
                node.outputs.iter().zip(values).filter_map(|(id, value)| Some(((*id)?, value)));
            self.constants.extend(outputs.filter(|it| self.uses.contains_key(&it.0)));
            for id in node.inputs.iter().flatten() {
                let left = self.uses.get_mut(id).expect("this is a use");
                *left -= 1;
                if *left == 0 {
                    self.constants.remove(id);
                }
            }
        }
        graph.outputs.iter().try_for_each(|it| self.load(it.0))
    }
}
