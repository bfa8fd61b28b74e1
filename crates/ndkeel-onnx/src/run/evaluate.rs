//! One node, as early as its inputs allow: folded on the host, as arithmetic on extents, or by ops on
//! the device.

use ndkeel_core::{Result, ensure};

use super::sizes;
use crate::call::Call;
use crate::ops::{Body, When};
use crate::value::Value;

/// A value for each output of the node.
pub(crate) fn evaluate(call: Call<'_>) -> Result<Vec<Value>> {
    let is_known = |it: &Value| matches!(it, Value::Known(_) | Value::Absent);
    let values = if call.node.op.when != When::EachRun && call.inputs.iter().all(is_known) {
        fold(call)?
    } else {
        sizes::evaluate(call, fold)?.map_or_else(|| apply(call), Ok)?
    };
    let needed = call.node.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    ensure!(values.len() >= needed, Unsupported, "it gives {} outputs, not {needed}", values.len());
    Ok(values)
}

fn fold(call: Call<'_>) -> Result<Vec<Value>> {
    let values = call.host.unrecorded(|| apply(Call { rt: call.host, ..call }))?;
    values.into_iter().map(known).collect()
}

fn known(value: Value) -> Result<Value> {
    match value {
        Value::Tensor(tensor) => Value::known(tensor),
        Value::Sequence(items) => Ok(Value::Sequence(
            items.iter().cloned().map(known).collect::<Result<Vec<_>>>()?.into(),
        )),
        _ => Ok(value),
    }
}

fn apply(call: Call<'_>) -> Result<Vec<Value>> {
    match call.node.op.body {
        Body::One(body) => Ok(vec![Value::Tensor(body(&call)?)]),
        Body::Many(body) => Ok(body(&call)?.into_iter().map(Value::Tensor).collect()),
        Body::Value(body) => Ok(vec![body(&call)?]),
        Body::Control => unreachable!("the machine runs subgraphs"),
    }
}
