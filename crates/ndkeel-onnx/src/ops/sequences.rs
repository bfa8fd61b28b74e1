//! Sequences of tensors, optionals, and the operators with subgraphs.

use ndkeel::{DType, Dim, Tensor};
use ndkeel_core::{Result, ensure, error};

use super::operator::{Body, Operator, one, row, value};
use super::views::{concat, cut};
use crate::call::{Call, only};
use crate::value::{Value, constant};

/// The most tensors that one may be split into.
const MOST_PARTS: usize = 1 << 20;

const SCAN: &str = "g:body i:num_scan_inputs I:scan_input_axes,scan_input_directions,scan_output_axes,scan_output_directions";

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    row("If", "g:then_branch,else_branch", Body::Control),
    row("Loop", "g:body", Body::Control).between_plans(),
    row("Scan", SCAN, Body::Control).between_plans().since(9),
    value("SequenceEmpty", "i:dtype", |_| Ok(sequence(Vec::new()))),
    value("SequenceConstruct", "", |c| Ok(sequence(c.inputs.to_vec()))),
    value("SequenceLength", "", |c| Value::known(constant(c.host, DType::I64, &[], [items(c)?.len()])?)),
    value("SequenceAt", "", |c| Ok(items(c)?[place(c, 1, 0)?].clone())),
    value("SequenceInsert", "", |c| {
        let (before, after) = items(c)?.split_at(place(c, 2, 1)?);
        Ok(sequence([before, std::slice::from_ref(c.value(1)), after].concat()))
    }),
    value("SequenceErase", "", |c| {
        let (before, after) = items(c)?.split_at(place(c, 1, 0)?);
        Ok(sequence([before, &after[1..]].concat()))
    }),
    value("SplitToSequence", "i:axis,keepdims", split),
    one("ConcatFromSequence", "i:axis,new_axis", |c| {
        let (parts, axis) = (items(c)?.iter().map(|it| it.tensor(c.rt)).collect::<Result<Vec<_>>>()?, c.int("axis", 0));
        if c.flag("new_axis") { Tensor::stack(&parts, axis) } else { concat(c, parts, axis) }
    }),
    value("Optional", "y:type", |c| Ok(c.value(0).clone())),
    value("OptionalHasElement", "", |c| Value::known(constant(c.host, DType::Bool, &[], [c.has(0)])?)),
    value("OptionalGetElement", "", |c| c.has(0).then(|| c.value(0).clone()).ok_or_else(|| error!(Argument, "it is empty"))),
];

fn sequence(items: Vec<Value>) -> Value {
    Value::Sequence(items.into())
}

fn items<'a>(c: &Call<'a>) -> Result<&'a [Value]> {
    if let Value::Sequence(items) = c.value(0) {
        Ok(items)
    } else {
        Err(error!(DType, "it needs a sequence"))
    }
}

/// The position in input `n`, or else the last. There are `more` positions than items.
fn place(c: &Call<'_>, n: usize, more: i64) -> Result<usize> {
    let len = items(c)?.len() as i64;
    let given = c.number(n)?.unwrap_or(len + more - 1);
    ensure!(
        (-len..len + more).contains(&given),
        IndexOutOfRange,
        "a sequence of {len} has no position {given}"
    );
    Ok((if given < 0 { given + len } else { given }) as usize)
}

fn split(c: &Call<'_>) -> Result<Value> {
    let (x, axis) = (c.x(0)?, c.int("axis", 0));
    let lengths = match c.value(1).extents() {
        Ok(shape) if !shape.is_empty() => c.dims(1)?,
        _ => {
            let (extent, each) =
                (x.dim(axis)?, if c.has(1) { only(c.ints(1)?)?.max(0) as usize } else { 1 });
            ensure!(
                each > 0 && extent / each <= MOST_PARTS,
                Argument,
                "{x:?} cannot be cut into parts of {each}"
            );
            (0..extent).step_by(each).map(|start| Dim::from(each.min(extent - start))).collect()
        }
    };
    let part = |x: Tensor| {
        (if c.has(1) || c.int("keepdims", 1) != 0 { Ok(x) } else { x.squeeze(axis) })
            .map(Value::Tensor)
    };
    cut(c, &x, axis, lengths)?.into_iter().map(part).collect::<Result<_>>().map(sequence)
}
