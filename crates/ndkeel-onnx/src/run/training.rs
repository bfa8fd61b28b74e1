//! A model whose weights change: they stay out of the folding, and its nodes join the caller's plan.

use std::cell::Cell;

use ahash::{AHashMap, AHashSet};
use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Result, ensure};

use super::{Program, control, evaluate::evaluate};
use crate::call::Call;
use crate::graph::{Graph, Id, Node};
use crate::ops::Body;
use crate::read::tensors;
use crate::symbols::Assumptions;
use crate::{ModelFile, value::Value};

/// The inputs that are floats and yet statistics or settings.
fn settings(node: &Node) -> &[Option<Id>] {
    let first = match node.op.name {
        "BatchNormalization" => 3,
        "Resize" | "Upsample" | "QuantizeLinear" | "DequantizeLinear" => 1,
        _ => node.inputs.len(),
    };
    node.inputs.get(first..).unwrap_or_default()
}

/// Takes the chosen weights out of a file, each with its name and as a tensor that can be written.
pub(crate) fn take_weights(
    file: &mut ModelFile,
    [rt, host]: [&Runtime; 2],
    chosen: &dyn Fn(&str) -> bool,
) -> Result<Vec<(Id, String, Tensor)>> {
    let fixed: AHashSet<_> = file.graph.nodes.iter().flat_map(settings).flatten().collect();
    let (mut weights, mut rest) = (Vec::new(), Vec::new());
    for (id, stored) in std::mem::take(&mut file.constants) {
        let is_float = tensors::stored_dtype(stored.data_type).is_ok_and(|it| it.is_float());
        let is_weight = is_float && !stored.dims.is_empty() && !stored.name.is_empty();
        if is_weight && !fixed.contains(&id) && chosen(&stored.name) {
            let weight = tensors::load(host, &mut file.source, &stored)?.to(rt)?.copy()?;
            weights.push((id, stored.name, weight));
        } else {
            rest.push((id, stored));
        }
    }
    file.constants = rest;
    Ok(weights)
}

/// Calls the ops of a graph's nodes, and gives its outputs.
pub(crate) fn forward(
    program: &Program,
    graph: &Graph,
    values: &mut AHashMap<Id, Value>,
) -> Result<Vec<Value>> {
    let get = |values: &AHashMap<Id, Value>, id: Option<Id>| {
        let value = id.and_then(|id| values.get(&id).or(program.constants.get(&id)));
        value.cloned().unwrap_or(Value::Absent)
    };
    let (Program { rt, host, .. }, assume, wanted) =
        (program, &Assumptions::default(), Cell::new(None));
    for node in &graph.nodes {
        let inputs: Vec<_> = node.inputs.iter().map(|&id| get(values, id)).collect();
        let wanted = Runtime::is_recording().then_some(&wanted);
        let call = Call { node, inputs: &inputs, rt, host, assume, wanted };
        let mut run = || {
            if node.op.name == "If" {
                return forward(program, node.subgraph(control::branch(&call)?)?, values);
            }
            ensure!(!matches!(node.op.body, Body::Control), Unsupported, "no one plan can hold it");
            evaluate(call)
        };
        let outputs = run().map_err(|error| error.context(node))?;
        values.extend(node.outputs.iter().zip(outputs).filter_map(|(id, it)| Some(((*id)?, it))));
    }
    Ok(graph.outputs.iter().map(|it| get(values, Some(it.0))).collect())
}
