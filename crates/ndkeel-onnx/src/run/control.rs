//! `If`, `Loop` and `Scan`. A body has its own plans, which all its rounds share.

use ndkeel::{DType, Tensor};
use ndkeel_core::{Result, ensure, error};

use super::Machine;
use crate::call::{Call, only};
use crate::graph::Graph;
use crate::value::{Value, constant, scalars};
use crate::{Axis, Port};

/// The branch of an `If` that its condition chooses.
pub(super) fn branch(call: &Call<'_>) -> Result<&'static str> {
    let condition = call.number::<bool>(0)?.ok_or_else(|| error!(Format, "it has no condition"))?;
    let branch = if condition { "then_branch" } else { "else_branch" };
    ensure!(
        call.node.subgraph(branch)?.outputs.len() == call.node.outputs.len(),
        Format,
        "its branch has other outputs"
    );
    Ok(branch)
}

impl Machine<'_> {
    pub(super) fn control(&mut self, call: &Call<'_>) -> Result<Vec<Value>> {
        let outputs = match call.node.op.name {
            "If" => self.graph(call.node.subgraph(branch(call)?)?, Vec::new()),
            "Loop" => self.repeat(call),
            _ => self.scan(call),
        }?;
        ensure!(outputs.len() >= call.node.outputs.len(), Format, "its body has too few outputs");
        Ok(outputs)
    }

    /// Runs a body. The first `carried` outputs are given back, and the others are added to `rows`.
    fn round(
        &mut self,
        body: &Graph,
        inputs: Vec<Value>,
        rows: &mut [Vec<Tensor>],
    ) -> Result<Vec<Value>> {
        // The next round's launches overwrite this one's results.
        let mut outputs =
            self.graph(body, inputs)?.iter().map(copied).collect::<Result<Vec<_>>>()?;
        for (row, value) in
            outputs.split_off(outputs.len() - rows.len()).iter().zip(rows).map(|it| (it.1, it.0))
        {
            row.push(value.tensor(&self.program.rt)?);
        }
        Ok(outputs)
    }

    fn repeat(&mut self, call: &Call<'_>) -> Result<Vec<Value>> {
        let (body, mut carried) =
            (call.node.subgraph("body")?, call.inputs.get(2..).unwrap_or_default().to_vec());
        let ports = body
            .outputs
            .get(1 + carried.len()..)
            .ok_or_else(|| error!(Format, "its body has too few outputs"))?;
        let (mut rows, mut goes_on) =
            (vec![Vec::new(); ports.len()], call.number(1)?.unwrap_or(true));
        ensure!(
            call.has(0) || call.has(1),
            Format,
            "with no count and no condition, it would never end"
        );
        for round in 0..call.number(0)?.unwrap_or(i64::MAX) {
            if !goes_on {
                break;
            }
            let head = [(DType::I64, round), (DType::Bool, 1)]
                .map(|it| Value::known(constant(call.host, it.0, &[], [it.1])?));
            let inputs =
                head.into_iter().chain(carried.into_iter().map(Ok)).collect::<Result<_>>()?;
            carried = self.round(body, inputs, &mut rows)?;
            let condition = carried.remove(0);
            goes_on = !call.has(1) || only(scalars(condition.anywhere()?)?)?.to_f64() != 0.0;
        }
        let stacks = rows.iter().zip(ports).map(|(row, port)| stacked(call, row, &port.1, 0));
        carried.into_iter().map(Ok).chain(stacks).collect()
    }

    fn scan(&mut self, call: &Call<'_>) -> Result<Vec<Value>> {
        let (body, count) = (call.node.subgraph("body")?, call.count("num_scan_inputs")?);
        let states = call
            .inputs
            .len()
            .checked_sub(count)
            .filter(|&it| count > 0 && it <= body.outputs.len());
        let states = states.ok_or_else(|| error!(Format, "its inputs do not fit its body"))?;
        let setting =
            |name, n: usize| call.list(name).and_then(|it| it.get(n).copied()).unwrap_or(0);
        let axis = |n| setting("scan_input_axes", n);
        let oriented = |n| match setting("scan_input_directions", n) {
            0 => call.x(states + n),
            _ => call.x(states + n)?.flip(axis(n)),
        };
        let scanned = (0..count).map(oriented).collect::<Result<Vec<_>>>()?;
        let (len, ports) = (scanned[0].dim(axis(0))?, &body.outputs[states..]);
        ensure!(
            (0..count).all(|n| scanned[n].dim(axis(n)) == Ok(len)),
            Shape,
            "its inputs differ in length"
        );
        let (mut carried, mut rows) =
            (call.inputs[..states].to_vec(), vec![Vec::new(); ports.len()]);
        for round in 0..len {
            for (n, x) in scanned.iter().enumerate() {
                carried.push(Value::Tensor(x.narrow(axis(n), round, 1)?.squeeze(axis(n))?));
            }
            carried = self.round(body, carried, &mut rows)?;
        }
        for (n, (mut row, port)) in rows.into_iter().zip(ports).enumerate() {
            if setting("scan_output_directions", n) != 0 {
                row.reverse();
            }
            carried.push(stacked(call, &row, &port.1, setting("scan_output_axes", n))?);
        }
        Ok(carried)
    }
}

fn copied(value: &Value) -> Result<Value> {
    Ok(match value {
        Value::Tensor(x) if !x.block().is_frozen() => Value::Tensor(x.copy()?.freeze()?),
        Value::Sequence(items) => {
            Value::Sequence(items.iter().map(copied).collect::<Result<Vec<_>>>()?.into())
        }
        _ => value.clone(),
    })
}

/// With no rounds, only the body's declaration tells what a row would have been.
fn stacked(call: &Call<'_>, row: &[Tensor], port: &Port, axis: i64) -> Result<Value> {
    if !row.is_empty() {
        return Tensor::stack(row, axis).map(Value::Tensor);
    }
    let dtype = port
        .dtype()
        .ok_or_else(|| error!(Unsupported, "it made no round, and {port} has no dtype"))?;
    let extents = port
        .axes()
        .unwrap_or_default()
        .iter()
        .map(|it| if let Axis::Fixed(extent) = it { *extent } else { 0 });
    let one = call.rt.zeros(extents.collect::<Vec<_>>(), dtype)?.expand_dims(axis)?;
    one.narrow(axis, 0, 0).map(Value::Tensor)
}
