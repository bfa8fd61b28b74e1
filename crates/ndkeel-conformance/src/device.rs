//! The way from the reference's arrays and arguments to a runtime's, and back.

use ndkeel::{Op, Result, Runtime, Tensor, Value};

use crate::operand::{Arg, Args, Operand};
use crate::reference::Array;

/// A call's keywords, as the runtime takes them.
pub(crate) type Keywords = Vec<(&'static str, Value)>;

/// An operand on the device.
pub(crate) struct Placed<'a> {
    pub(crate) operand: &'a Operand,
    pub(crate) base: Tensor,
    pub(crate) view: Tensor,
}

pub(crate) fn upload(rt: &Runtime, array: &Array) -> Result<Tensor> {
    rt.from_bytes(array.dtype, &array.shape[..], &array.to_bytes())
}

pub(crate) fn download(tensor: &Tensor) -> Result<Array> {
    if tensor.format().is_some() {
        return download(&tensor.blocks()?);
    }
    Ok(Array::from_bytes(tensor.dtype(), &tensor.shape(), &tensor.to_bytes()?))
}

/// Puts operands on a device, and remembers them in order.
pub(crate) struct Placer<'a> {
    rt: &'a Runtime,
    pub(crate) placed: Vec<Placed<'a>>,
    /// Tensors that stand in for the operands' own memory.
    bases: Vec<Tensor>,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(rt: &'a Runtime) -> Self {
        Self::over(rt, Vec::new())
    }

    pub(crate) fn over(rt: &'a Runtime, bases: Vec<Tensor>) -> Self {
        Self { rt, placed: Vec::new(), bases }
    }

    /// With `frozen`, the tensors are constants, which a backend may pack.
    pub(crate) fn keywords(&mut self, args: &'a Args, frozen: bool) -> Result<Keywords> {
        args.iter().map(|(name, arg)| Ok((*name, self.value(arg, frozen)?))).collect()
    }

    pub(crate) fn place(&mut self, operand: &'a Operand, frozen: bool) -> Result<Tensor> {
        let given = self.bases.get(self.placed.len()).cloned();
        let base = given.map_or_else(|| upload(self.rt, &operand.base), Ok)?;
        let base = if frozen { base.freeze()? } else { base };
        let apply = |x: Tensor, (op, args): &'a (Op, Args)| {
            self.rt.call(op.name(), &[x.into()], &self.keywords(args, false)?)
        };
        let view = operand.views.iter().try_fold(base.clone(), apply)?;
        self.placed.push(Placed { operand, base, view: view.clone() });
        Ok(view)
    }

    fn value(&mut self, arg: &'a Arg, frozen: bool) -> Result<Value> {
        Ok(match arg {
            Arg::Bool(value) => (*value).into(),
            Arg::Int(value) => (*value).into(),
            Arg::Real(value) => (*value).into(),
            Arg::DType(dtype) => (*dtype).into(),
            Arg::Format(format) => (*format).into(),
            Arg::List(items) => {
                Value::List(items.iter().map(|it| self.value(it, frozen)).collect::<Result<_>>()?)
            }
            Arg::Tensor(operand) => self.place(operand, frozen)?.into(),
        })
    }
}
