//! From messages to a [`Graph`]: names become numbers, and functions are inlined. Whatever cannot
//! run is noted and passed over, so that one error can list it all.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use bytes::Bytes;
use ndkeel_core::{Result, ensure, error};

use super::proto::{self, decode};
use super::tensors::{NIBBLES, stored_dtype};
use crate::graph::{Attribute, Graph, Id, Node};
use crate::ops::{self, NEWEST_OPSET, Operator};
use crate::port::{Port, dtype};

/// The most nodes, values and attributes together, with every call of a function written out.
const MOST_PARTS: usize = 2_000_000;

/// How deep subgraphs and calls of functions may nest.
const MOST_DEPTH: usize = 32;

/// The attributes that hold the code of a dtype, for which zero may mean none.
const DTYPES: [&str; 7] = [
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "stash_type",
    "softmax_precision",
    "precision",
];

#[derive(Default)]
pub(super) struct Reader {
    pub constants: Vec<(Id, proto::Tensor)>,
    pub refusals: BTreeSet<String>,
    /// How often each operator appears.
    pub counts: BTreeMap<String, usize>,
    /// How many values and nodes there are, which share one numbering.
    ids: usize,
    parts: usize,
    functions: AHashMap<[String; 3], Rc<proto::Function>>,
    /// The constants that were widened from four bits.
    widened: AHashSet<Id>,
}

/// What the names in a graph or a function mean.
#[derive(Default)]
struct Scope<'a> {
    /// `None` is an optional input that a function's caller left out.
    names: AHashMap<String, Option<Id>>,
    outer: Option<&'a Scope<'a>>,
    opsets: &'a [proto::Opset],
    /// The attributes of the call that is being inlined.
    arguments: &'a [proto::Attribute],
    depth: usize,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Result<Option<Id>> {
        match (self.names.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (_, Some(outer)) => outer.find(name),
            _ => Err(error!(Format, "nothing before its use defines {name:?}")),
        }
    }

    fn deeper(&self) -> Result<usize> {
        ensure!(
            self.depth < MOST_DEPTH,
            Format,
            "graphs and functions nest deeper than {MOST_DEPTH}"
        );
        Ok(self.depth + 1)
    }
}

/// The default domain has two spellings.
fn plain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

impl Reader {
    pub(super) fn model(&mut self, model: &proto::Model) -> Result<Graph> {
        self.spend(model.functions.len())?;
        for bytes in &model.functions {
            let it: proto::Function = decode(bytes)?;
            self.functions
                .insert([it.domain.clone(), it.name.clone(), it.overload.clone()], it.into());
        }
        let graph = model
            .graph
            .as_ref()
            .ok_or_else(|| error!(Format, "this is no ONNX model: it has no graph"))?;
        let graph =
            self.graph(graph, &Scope { opsets: &model.opset_import, ..Scope::default() })?;
        for (_, port) in graph.inputs.iter().chain(&graph.outputs) {
            self.refusals.extend(port.refusal.clone());
        }
        Ok(graph)
    }

    fn spend(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        ensure!(
            self.parts <= MOST_PARTS,
            Format,
            "it has more than {MOST_PARTS} nodes, values and attributes"
        );
        Ok(())
    }

    fn next_id(&mut self) -> Id {
        self.ids += 1;
        self.ids - 1
    }

    fn define(&mut self, scope: &mut Scope<'_>, name: &str) -> Id {
        let id = self.next_id();
        scope.names.insert(name.into(), Some(id));
        id
    }

    fn constant(&mut self, id: Id, tensor: proto::Tensor) {
        self.refusals.extend(stored_dtype(tensor.data_type).err().map(|it| it.to_string()));
        self.widened.extend(NIBBLES.contains(&tensor.data_type).then_some(id));
        self.constants.push((id, tensor));
    }

    fn graph(&mut self, bytes: &Bytes, outer: &Scope<'_>) -> Result<Graph> {
        let proto: proto::Graph = decode(bytes)?;
        self.spend(proto.initializer.len() + proto.input.len() + proto.output.len())?;
        ensure!(proto.sparse_initializer.is_empty(), Unsupported, "it has sparse initializers");
        let mut scope =
            Scope { names: AHashMap::new(), outer: Some(outer), depth: outer.deeper()?, ..*outer };
        let mut graph = Graph::default();
        for bytes in &proto.initializer {
            let tensor: proto::Tensor = decode(bytes)?;
            let id = self.define(&mut scope, &tensor.name);
            self.constant(id, tensor);
        }
        for bytes in &proto.input {
            let port = port(decode(bytes)?);
            // Old exporters list every weight as an input too.
            if !scope.names.contains_key(port.name()) {
                graph.inputs.push((self.define(&mut scope, port.name()), port));
            }
        }
        self.nodes(&proto.node, &mut scope, &mut graph.nodes)?;
        for bytes in &proto.output {
            let port = port(decode(bytes)?);
            let id =
                scope.find(port.name())?.ok_or_else(|| error!(Format, "an output has no value"))?;
            graph.outputs.push((id, port));
        }
        Ok(graph)
    }

    fn nodes(
        &mut self,
        list: &[Bytes],
        scope: &mut Scope<'_>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        self.spend(list.len())?;
        for bytes in list {
            let proto: proto::Node = decode(bytes)?;
            self.spend(proto.input.len() + proto.output.len() + proto.attribute.len())?;
            let inputs =
                proto.input.iter().map(|name| scope.find(name)).collect::<Result<Vec<_>>>()?;
            let attributes = attributes(&proto, scope)?;
            let name = match plain(&proto.domain) {
                "" => proto.op_type.clone(),
                domain => format!("{domain}.{}", proto.op_type),
            };
            let key = [proto.domain.clone(), proto.op_type.clone(), proto.overload.clone()];
            if let Some(function) = self.functions.get(&key).cloned() {
                let results = self.inline(&function, &inputs, attributes, scope, nodes)?;
                ensure!(
                    proto.output.len() <= results.len(),
                    Format,
                    "{name} has {} outputs",
                    results.len()
                );
                scope.names.extend(proto.output.into_iter().zip(results));
                continue;
            }
            *self.counts.entry(name.clone()).or_default() += 1;
            let opset = scope.opsets.iter().find(|it| plain(&it.domain) == plain(&proto.domain));
            let found = self.operator(&name, opset.map(|it| it.version), &inputs);
            let attributes = self.convert(&name, found.map(|it| it.0), attributes, scope)?;
            let define = |name: &String| (!name.is_empty()).then(|| self.define(scope, name));
            let outputs: Vec<_> = proto.output.iter().map(define).collect();
            let Some((op, version)) = found else { continue };
            if let ("Constant", &[Some(id)]) = (op.name, &outputs[..]) {
                literal(attributes).into_iter().for_each(|tensor| self.constant(id, tensor));
                continue;
            }
            let name =
                Some(proto.name).filter(|it| !it.is_empty()).or(proto.output.into_iter().next());
            let (id, name) = (self.next_id(), name.unwrap_or_default());
            nodes.push(Node {
                id,
                name,
                op,
                version,
                attributes,
                inputs,
                outputs,
                prepared: None.into(),
            });
        }
        Ok(())
    }

    fn inline(
        &mut self,
        function: &proto::Function,
        inputs: &[Option<Id>],
        mut arguments: Vec<proto::Attribute>,
        caller: &Scope<'_>,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Option<Id>>> {
        let (name, takes) = (&function.name, function.input.len());
        self.spend(
            takes
                + function.output.len()
                + function.attribute_proto.len()
                + function.opset_import.len(),
        )?;
        ensure!(inputs.len() <= takes, Format, "{name} takes {takes} inputs");
        let defaults = function
            .attribute_proto
            .iter()
            .map(decode)
            .collect::<Result<Vec<proto::Attribute>>>()?;
        let declared: AHashSet<_> =
            function.attribute.iter().chain(defaults.iter().map(|it| &it.name)).collect();
        let unknown = arguments.iter().filter(|it| !declared.contains(&it.name));
        self.refusals.extend(unknown.map(|it| format!("{name}'s attribute {}", it.name)));
        arguments.extend(defaults);
        let names = function
            .input
            .iter()
            .cloned()
            .zip(inputs.iter().copied().chain(std::iter::repeat(None)));
        let (opsets, depth) = (&function.opset_import, caller.deeper()?);
        let mut scope =
            Scope { names: names.collect(), outer: None, opsets, arguments: &arguments, depth };
        self.nodes(&function.node, &mut scope, nodes)?;
        function.output.iter().map(|name| scope.find(name)).collect()
    }

    /// The operator and its opset, unless it is refused.
    fn operator(
        &mut self,
        name: &str,
        opset: Option<i64>,
        inputs: &[Option<Id>],
    ) -> Option<(&'static Operator, i64)> {
        let takes_nibbles = name == "DequantizeLinear" || name == "Cast";
        let refusal = match (ops::find(name), opset) {
            (None, _) => name.into(),
            (_, None) => format!("{name} without an opset"),
            (Some(op), Some(version)) if !(op.since..=NEWEST_OPSET).contains(&version) => {
                format!("{name} of opset {version}")
            }
            _ if !takes_nibbles && inputs.iter().flatten().any(|it| self.widened.contains(it)) => {
                format!("{name} of four bits")
            }
            (Some(op), Some(version)) => return Some((op, version)),
        };
        self.refusals.insert(refusal);
        None
    }

    fn convert(
        &mut self,
        name: &str,
        op: Option<&Operator>,
        attributes: Vec<proto::Attribute>,
        scope: &Scope<'_>,
    ) -> Result<Vec<(String, Attribute)>> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut converted = Vec::new();
        for it in attributes {
            let (kind, value) = match it.kind {
                1 => ('f', Attribute::Floats(vec![it.f.into()])),
                2 => ('i', Attribute::Ints(vec![it.i])),
                3 => ('s', Attribute::Texts(vec![text(&it.s)])),
                4 => ('t', Attribute::Tensor(Box::new(decode(&it.t)?))),
                5 => ('g', Attribute::Graph(self.graph(&it.g, scope)?)),
                6 => ('F', Attribute::Floats(it.floats.iter().map(|&it| it.into()).collect())),
                7 => ('I', Attribute::Ints(it.ints)),
                8 => ('S', Attribute::Texts(it.strings.iter().map(text).collect())),
                13 => ('y', Attribute::Texts(Vec::new())),
                _ => ('?', Attribute::Texts(Vec::new())),
            };
            let Some(op) = op else { continue };
            if !op.takes(kind, &it.name, &text(&it.s)) {
                let value =
                    if kind == 's' { format!(" = {:?}", text(&it.s)) } else { String::new() };
                self.refusals.insert(format!("{name}'s attribute {}{value}", it.name));
            } else if DTYPES.contains(&&*it.name) && it.i != 0 {
                self.refusals.extend(dtype(it.i).err().map(|it| it.to_string()));
            }
            converted.push((it.name, value));
        }
        Ok(converted)
    }
}

/// A node's attributes, with the caller's in place of those that refer to them.
fn attributes(node: &proto::Node, scope: &Scope<'_>) -> Result<Vec<proto::Attribute>> {
    let mut attributes = Vec::new();
    for bytes in &node.attribute {
        let own: proto::Attribute = decode(bytes)?;
        match scope.arguments.iter().find(|it| it.name == own.ref_attr_name) {
            _ if own.ref_attr_name.is_empty() => attributes.push(own),
            Some(given) => attributes.push(proto::Attribute { name: own.name, ..given.clone() }),
            None => {}
        }
    }
    Ok(attributes)
}

/// The tensor of a `Constant`.
fn literal(mut attributes: Vec<(String, Attribute)>) -> Option<proto::Tensor> {
    let (name, value) = attributes.pop()?;
    let dims = |len: usize| if name.ends_with('s') { vec![len as i64] } else { Vec::new() };
    match value {
        // Only an initializer has a name, by which it can be chosen for training.
        Attribute::Tensor(tensor) => Some(proto::Tensor { name: String::new(), ..*tensor }),
        Attribute::Ints(int64_data) => Some(proto::Tensor {
            dims: dims(int64_data.len()),
            data_type: 7,
            int64_data,
            ..Default::default()
        }),
        Attribute::Floats(values) => {
            let float_data = values.iter().map(|&it| it as f32).collect();
            Some(proto::Tensor {
                dims: dims(values.len()),
                data_type: 1,
                float_data,
                ..Default::default()
            })
        }
        _ => None,
    }
}

fn port(info: proto::ValueInfo) -> Port {
    use crate::Axis::{Fixed, Free};
    let proto::Type { tensor, sequence, map, sparse, optional } = info.kind.unwrap_or_default();
    let proto::TensorType { elem_type, shape } = tensor.unwrap_or_default();
    let dtype = (elem_type != 0).then(|| dtype(elem_type.into())).transpose();
    let refusal = match sequence.or(map).or(sparse).or(optional) {
        Some(_) => Some(format!("{:?}, which is not a tensor", info.name)),
        None => dtype.as_ref().err().map(ToString::to_string),
    };
    let axis = |it: proto::Dimension| {
        it.value.and_then(|it| it.try_into().ok()).map_or(Free(it.param), Fixed)
    };
    let axes = shape.map(|shape| shape.dim.into_iter().map(axis).collect());
    Port { name: info.name, dtype: dtype.ok().flatten(), axes, refusal }
}
