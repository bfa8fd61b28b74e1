//! What an operator sees of its node: inputs as tensors or as numbers, and attributes.

use std::cell::Cell;

use ndkeel::{DType, Dim, Element, Runtime, Scalar, Tensor};
use ndkeel_core::{Result, error, resolve_axis};

use crate::graph::{Attribute, Id, Node};
use crate::symbols::Assumptions;
use crate::value::{Value, scalars};

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub node: &'a Node,
    pub inputs: &'a [Value],
    /// Where its ops run: the host for a node that folds, else the model's device.
    pub rt: &'a Runtime,
    pub host: &'a Runtime,
    pub assume: &'a Assumptions,
    /// In a recording, where to name a tensor whose values the operator cannot do without.
    pub wanted: Option<&'a Cell<Option<Id>>>,
}

impl<'a> Call<'a> {
    pub(crate) fn value(&self, n: usize) -> &'a Value {
        self.inputs.get(n).unwrap_or(&Value::Absent)
    }

    pub(crate) fn has(&self, n: usize) -> bool {
        !matches!(self.value(n), Value::Absent)
    }

    pub(crate) fn gives(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub(crate) fn x(&self, n: usize) -> Result<Tensor> {
        self.value(n).tensor(self.rt)
    }

    pub(crate) fn optional(&self, n: usize) -> Result<Option<Tensor>> {
        self.has(n).then(|| self.x(n)).transpose()
    }

    pub(crate) fn all(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|n| self.x(n)).collect()
    }

    /// The first two inputs, ready to broadcast.
    pub(crate) fn pair(&self) -> Result<[Tensor; 2]> {
        self.assume.broadcast([self.x(0)?, self.x(1)?])
    }

    /// What `make` derives from some inputs, and from the dtype and rank of the first. If those inputs
    /// are known, no launch and no later plan repeats the work. A node has one such thing.
    pub(crate) fn prepared<const N: usize>(
        &self,
        inputs: impl IntoIterator<Item = usize>,
        make: impl FnOnce() -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        let given = inputs.into_iter().filter(|&n| self.has(n));
        let identity = |n| {
            if let Value::Known(it) = self.value(n) {
                Some((it.host.block().id(), it.host.layout()))
            } else {
                None
            }
        };
        let Some(sources) = given.map(identity).collect() else { return make() };
        let key =
            (sources, self.value(0).dtype()?, self.value(0).extents()?.len(), self.rt.clone());
        let kept = &mut *self.node.prepared.lock();
        if kept.as_ref().is_none_or(|it| it.0 != key) {
            let made = self
                .rt
                .unrecorded(|| make()?.into_iter().map(Tensor::freeze).collect::<Result<_>>())?;
            *kept = Some((key, made));
        }
        Ok(std::array::from_fn(|n| kept.as_ref().expect("it has been made").1[n].clone()))
    }

    /// The elements of an input.
    pub(crate) fn scalars(&self, n: usize) -> Result<Vec<Scalar>> {
        match (self.value(n), self.wanted) {
            (Value::Sizes(sizes), _) => {
                Ok(sizes.dims.iter().map(|it| self.assume.fix(it).into()).collect())
            }
            (Value::Tensor(_), Some(wanted)) => {
                wanted.set(self.node.inputs[n]);
                Err(error!(Recording, "it needs the values of input {n}"))
            }
            (value, _) => scalars(value.anywhere()?),
        }
    }

    pub(crate) fn ints(&self, n: usize) -> Result<Vec<i64>> {
        Ok(self.scalars(n)?.into_iter().map(i64::from_scalar).collect())
    }

    pub(crate) fn reals(&self, n: usize) -> Result<Vec<f64>> {
        Ok(self.scalars(n)?.into_iter().map(Scalar::to_f64).collect())
    }

    /// [`ints`](Self::ints) that go on following the free axes.
    pub(crate) fn dims(&self, n: usize) -> Result<Vec<Dim>> {
        match self.value(n) {
            Value::Sizes(sizes) => Ok(sizes.dims.clone()),
            _ => Ok(self.ints(n)?.into_iter().map(Dim::from).collect()),
        }
    }

    /// The one element of an input, unless that is left out.
    pub(crate) fn number<T: Element>(&self, n: usize) -> Result<Option<T>> {
        self.has(n).then(|| only(self.scalars(n)?).map(T::from_scalar)).transpose()
    }

    /// The one element of an input that is known already.
    pub(crate) fn known_number(&self, n: usize) -> Option<f64> {
        let Value::Known(known) = self.value(n) else { return None };
        (known.host.len() == 1).then(|| self.number(n).ok()?)?
    }

    /// What older opsets have as an attribute, and newer ones as an input.
    pub(crate) fn list_or_input(&self, name: &str, n: usize) -> Result<Option<Vec<Dim>>> {
        match self.list(name) {
            Some(list) => Ok(Some(list.iter().map(|&it| it.into()).collect())),
            None => self.has(n).then(|| self.dims(n)).transpose(),
        }
    }

    /// The same for the list `axes`.
    pub(crate) fn axes(&self, n: usize) -> Result<Option<Vec<i64>>> {
        Ok(self
            .list_or_input("axes", n)?
            .map(|it| it.iter().map(|it| self.assume.fix(it)).collect()))
    }

    pub(crate) fn list(&self, name: &str) -> Option<&'a [i64]> {
        if let Attribute::Ints(list) = self.node.attribute(name)? { Some(list) } else { None }
    }

    pub(crate) fn floats(&self, name: &str) -> Option<&'a [f64]> {
        if let Attribute::Floats(list) = self.node.attribute(name)? { Some(list) } else { None }
    }

    pub(crate) fn texts(&self, name: &str) -> Option<&'a [String]> {
        if let Attribute::Texts(list) = self.node.attribute(name)? { Some(list) } else { None }
    }

    pub(crate) fn int(&self, name: &str, default: i64) -> i64 {
        self.list(name).map_or(default, |it| it[0])
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub(crate) fn float(&self, name: &str, default: f64) -> f64 {
        self.floats(name).map_or(default, |it| it[0])
    }

    pub(crate) fn text(&self, name: &str, default: &'a str) -> &'a str {
        self.texts(name).map_or(default, |it| &it[0])
    }

    /// An attribute that must be there, and not be negative.
    pub(crate) fn count(&self, name: &str) -> Result<usize> {
        self.int(name, -1).try_into().map_err(|_| error!(Argument, "{name} is missing or negative"))
    }

    /// A list of numbers that are not negative, which is empty if it is left out.
    pub(crate) fn counts(&self, name: &str) -> Result<Vec<usize>> {
        let counts = self.list(name).unwrap_or_default().iter().map(|&it| usize::try_from(it));
        counts
            .collect::<Result<_, _>>()
            .map_err(|_| error!(Argument, "{name} has a negative number"))
    }

    /// The attribute `axis`, counted from the front of `x`.
    pub(crate) fn axis(&self, default: i64, x: &Tensor) -> Result<usize> {
        resolve_axis(self.int("axis", default), x.rank())
    }

    pub(crate) fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        match self.int(name, 0) {
            0 => Ok(default),
            code => crate::port::dtype(code),
        }
    }
}

pub(crate) fn only<T>(mut items: Vec<T>) -> Result<T> {
    let len = items.len();
    items.pop().filter(|_| len == 1).ok_or_else(|| error!(Shape, "expected one number, not {len}"))
}
