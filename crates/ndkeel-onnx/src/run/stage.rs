//! A stretch of nodes as one plan, with the inputs that it serves and the way into and out of it.

use std::borrow::Cow;

use ndkeel::{DType, Dim, Element, Layout, Plan, Runtime, Tensor};
use ndkeel_core::Result;

use crate::graph::Id;
use crate::symbols::now;
use crate::value::{Sizes, Value, is_shape_like, scalars};

/// A smaller input is copied, which costs less than lowering its readers again for another address.
const WORTH_BINDING: usize = 32 << 10;

pub(super) struct Stage {
    pub plan: Plan,
    pub inputs: Vec<Input>,
    /// None of these may be negative.
    pub conditions: Vec<Dim>,
    pub outputs: Vec<(Id, Value)>,
    /// The position of the first node that is not part of it.
    pub end: usize,
    /// The node of each recorded job.
    pub origins: Vec<Id>,
}

pub(super) struct Input {
    pub id: Id,
    /// The value for which the stage was recorded.
    pub form: Form,
    /// What the plan has for each of the form's numbers.
    pub dims: Vec<Dim>,
    /// Room for the most elements that it may have, unless it is read.
    pub buffer: Option<Buffer>,
}

pub(super) struct Buffer {
    pub own: Tensor,
    is_bound: bool,
}

/// All of a value on which a recording depends.
#[derive(Clone, PartialEq)]
pub(super) struct Form {
    pub dtype: DType,
    /// What no symbol can stand for: the shape of a tensor that is read, and its elements unless they
    /// are a shape.
    exact: Option<(ndkeel::Shape, Vec<u8>)>,
    pub numbers: Vec<i64>,
}

impl Form {
    pub(super) fn of(x: &Tensor, is_read: bool) -> Result<Self> {
        let (exact, numbers) = match is_read {
            false => (None, x.shape().iter().map(|&it| it as i64).collect()),
            true if is_shape_like(x) && x.dtype() != DType::Bool => (
                Some((x.shape(), Vec::new())),
                scalars(x)?.into_iter().map(i64::from_scalar).collect(),
            ),
            true => (Some((x.shape(), x.to_bytes()?)), Vec::new()),
        };
        Ok(Self { dtype: x.dtype(), exact, numbers })
    }

    pub(super) fn is_read(&self) -> bool {
        self.exact.is_some()
    }
}

impl Buffer {
    pub(super) fn new(rt: &Runtime, dtype: DType, dims: &[Dim]) -> Result<Self> {
        let len = ndkeel::Dims::count(dims)?;
        let own = rt.from_block(
            rt.context().block(len * dtype.size())?,
            dtype,
            Layout::contiguous([len])?,
        )?;
        Ok(Self { own, is_bound: false })
    }

    fn fill(&mut self, plan: &Plan, x: &Tensor) -> Result<()> {
        let fills = x.len() == self.own.len() && x.layout().view().is_contiguous();
        let binds = fills && x.len() * x.dtype().size() >= WORTH_BINDING;
        if binds || self.is_bound {
            plan.bind(&self.own, &if binds { x.reshape([x.len()])? } else { self.own.clone() })?;
            self.is_bound = binds;
        }
        if !binds {
            x.out(&self.own.narrow(0, 0, x.len())?.reshape(x.shape())?).copy()?;
        }
        Ok(())
    }
}

impl Stage {
    /// Whether it serves the inputs whose forms `form` gives. If so, its symbols now have their values.
    pub(super) fn accepts<'a>(
        &self,
        mut form: impl FnMut(&Input) -> Result<Option<Cow<'a, Form>>>,
    ) -> Result<bool> {
        let mut numbers = Vec::new();
        for input in &self.inputs {
            let is_alike = |it: &Cow<'_, Form>| {
                (it.dtype, &it.exact, it.numbers.len())
                    == (input.form.dtype, &input.form.exact, input.dims.len())
            };
            let Some(given) = form(input)?.filter(is_alike) else { return Ok(false) };
            numbers.extend(input.dims.iter().zip(given.numbers.iter().copied()));
        }
        // A value that a symbol refuses shows as a difference below.
        numbers
            .iter()
            .for_each(|&(dim, value)| dim.for_each_symbol(&mut |it| drop(it.set(value as usize))));
        Ok(numbers.iter().all(|&(dim, value)| now(dim) == value)
            && self.conditions.iter().all(|it| now(it) >= 0))
    }

    /// Gives the plan its inputs, which it has accepted.
    pub(super) fn fill(&mut self, rt: &Runtime, values: &ahash::AHashMap<Id, Value>) -> Result<()> {
        for Input { id, buffer, .. } in &mut self.inputs {
            if let Some(buffer) = buffer {
                buffer.fill(&self.plan, &values[id].tensor(rt)?)?;
            }
        }
        Ok(())
    }
}

/// An output with the extents of the last launch. Its elements last until the next.
pub(super) fn settled(host: &Runtime, value: &Value) -> Result<Value> {
    Ok(match value {
        Value::Tensor(x) => {
            Value::Tensor(x.runtime().from_block(x.block().clone(), x.dtype(), x.layout())?)
        }
        Value::Sizes(sizes) => Value::of_sizes(
            host,
            Sizes {
                dims: sizes.dims.iter().map(|it| now(it).into()).collect(),
                ..Sizes::clone(sizes)
            },
        )?,
        Value::Sequence(items) => Value::Sequence(
            items.iter().map(|it| settled(host, it)).collect::<Result<Vec<_>>>()?.into(),
        ),
        _ => value.clone(),
    })
}
