//! A model's nodes, with numbers for names.

use ahash::AHashMap;
use ndkeel::{DType, Layout, Runtime, Tensor};
use parking_lot::Mutex;

use crate::Port;
use crate::ops::Operator;
use crate::read::proto;

/// A value or a node. No two in a model have the same, even in different subgraphs.
pub(crate) type Id = usize;

#[derive(Default)]
pub(crate) struct Graph {
    pub inputs: Vec<(Id, Port)>,
    pub outputs: Vec<(Id, Port)>,
    /// Each after those whose outputs it reads.
    pub nodes: Vec<Node>,
}

pub(crate) struct Node {
    pub id: Id,
    pub name: String,
    pub op: &'static Operator,
    /// The opset of its domain.
    pub version: i64,
    pub attributes: Vec<(String, Attribute)>,
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Option<Id>>,
    pub prepared: Mutex<Option<(Origin, Vec<Tensor>)>>,
}

/// What some tensors were derived from: blocks and their layouts, for a dtype, a rank and a runtime.
pub(crate) type Origin = (Vec<(u64, Layout)>, DType, usize, Runtime);

/// One number or text is a list of one.
pub(crate) enum Attribute {
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
    Tensor(Box<proto::Tensor>),
    Graph(Graph),
}

impl Graph {
    /// Calls `visit` for each use of a value from node `start` on, and then for each output.
    pub(crate) fn for_each_use(&self, start: usize, visit: &mut dyn FnMut(Id)) {
        self.nodes[start..].iter().for_each(|node| node.for_each_use(visit));
        self.outputs.iter().for_each(|it| visit(it.0));
    }

    /// How often each value is used.
    pub(crate) fn uses(&self) -> AHashMap<Id, usize> {
        let mut uses = AHashMap::new();
        self.for_each_use(0, &mut |id| *uses.entry(id).or_default() += 1);
        uses
    }
}

impl Node {
    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    pub(crate) fn subgraph(&self, name: &str) -> ndkeel_core::Result<&Graph> {
        match self.attribute(name) {
            Some(Attribute::Graph(graph)) => Ok(graph),
            _ => Err(ndkeel_core::error!(Format, "it has no {name}")),
        }
    }

    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes.iter_mut().filter_map(|it| {
            if let Attribute::Graph(graph) = &mut it.1 { Some(graph) } else { None }
        })
    }

    /// Calls `visit` for each value that it or its subgraphs read.
    pub(crate) fn for_each_use(&self, visit: &mut dyn FnMut(Id)) {
        self.inputs.iter().flatten().for_each(|&id| visit(id));
        for (_, attribute) in &self.attributes {
            if let Attribute::Graph(graph) = attribute {
                graph.for_each_use(0, visit);
            }
        }
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.op.name, self.name)
    }
}
