//! Writes an ONNX file with seeded weights, node by node.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ndkeel::DType::{F32, I64};
use ndkeel::{DType, Runtime, Tensor};
use prost::Message;

const OPSET: i64 = 17;

#[derive(Message)]
struct Model {
    #[prost(int64, tag = 1)]
    ir_version: i64,
    #[prost(message, tag = 7)]
    graph: Option<Graph>,
    #[prost(message, tag = 8)]
    opset: Option<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(int64, tag = 2)]
    version: i64,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = 1)]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    stored: Vec<Stored>,
    #[prost(message, repeated, tag = 11)]
    inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    outputs: Vec<Port>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = 1)]
    inputs: Vec<String>,
    #[prost(string, tag = 2)]
    output: String,
    #[prost(string, tag = 4)]
    op: String,
    #[prost(message, repeated, tag = 5)]
    attributes: Vec<Attribute>,
}

/// A list of integers.
#[derive(Message)]
struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, repeated, tag = 8)]
    values: Vec<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

#[derive(Message)]
struct Stored {
    #[prost(int64, repeated, tag = 1)]
    shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    dtype: i32,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes, tag = 9)]
    data: Vec<u8>,
}

/// A tensor of any shape.
#[derive(Message)]
struct Port {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, tag = 2)]
    kind: Option<Kind>,
}

#[derive(Message)]
struct Kind {
    #[prost(message, tag = 1)]
    tensor: Option<Elements>,
}

#[derive(Message)]
struct Elements {
    #[prost(int32, tag = 1)]
    dtype: i32,
}

fn code(dtype: DType) -> i32 {
    if dtype == I64 { 7 } else { 1 }
}

fn port(name: &str, dtype: DType) -> Port {
    Port { name: name.into(), kind: Some(Kind { tensor: Some(Elements { dtype: code(dtype) }) }) }
}

/// Values go by their names. The model's one input is `x`, and its one output `y`.
pub(super) struct Builder {
    rt: Runtime,
    graph: Graph,
    /// In the order in which they were made, which is how a peer knows them.
    weights: Vec<Tensor>,
}

impl Builder {
    pub(super) fn new(input: DType) -> Result<Self> {
        let (inputs, outputs, rt) = (vec![port("x", input)], vec![port("y", F32)], Runtime::cpu()?);
        rt.seed(1);
        Ok(Self { rt, graph: Graph { inputs, outputs, ..Graph::default() }, weights: Vec::new() })
    }

    fn store(&mut self, tensor: &Tensor) -> Result<String> {
        let (name, dtype) = (format!("w{}", self.graph.stored.len()), code(tensor.dtype()));
        let shape = tensor.shape().iter().map(|&extent| extent as i64).collect();
        self.graph.stored.push(Stored {
            shape,
            dtype,
            name: name.clone(),
            data: tensor.to_bytes()?,
        });
        Ok(name)
    }

    /// Normal numbers of this mean and spread.
    pub(super) fn weight(&mut self, shape: &[usize], mean: f64, spread: f64) -> Result<String> {
        let weight = self.rt.random_normal(shape, mean, spread, F32)?;
        self.weights.push(weight.clone());
        self.store(&weight)
    }

    pub(super) fn number(&mut self, value: f32) -> Result<String> {
        self.store(&self.rt.tensor(&[value], [])?)
    }

    pub(super) fn integers(&mut self, values: &[i64]) -> Result<String> {
        self.store(&self.rt.tensor(values, [values.len()])?)
    }

    pub(super) fn op(
        &mut self,
        op: &str,
        inputs: &[&str],
        attributes: &[(&str, &[i64])],
    ) -> String {
        const INTEGERS: i32 = 7;
        let list = |it: &(&str, &[i64])| Attribute {
            name: it.0.into(),
            values: it.1.into(),
            kind: INTEGERS,
        };
        let (output, inputs) =
            (format!("v{}", self.graph.nodes.len()), inputs.iter().map(|&it| it.into()).collect());
        let attributes = attributes.iter().map(list).collect();
        self.graph.nodes.push(Node { inputs, output: output.clone(), op: op.into(), attributes });
        output
    }

    /// Writes the model, whose last node gives its output, and its weights by their numbers.
    pub(super) fn save(mut self, model: &Path, weights: &Path) -> Result<()> {
        self.graph.nodes.last_mut().into_iter().for_each(|node| node.output = "y".into());
        super::networks::save_numbered(weights, &self.weights)?;
        let whole =
            Model { ir_version: 8, graph: Some(self.graph), opset: Some(Opset { version: OPSET }) };
        Ok(fs::write(model, whole.encode_to_vec())?)
    }
}
