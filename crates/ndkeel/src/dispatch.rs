//! The one way from a call on tensors to a job, which runs now or becomes a node of a recording.

use std::cell::OnceCell;

use ndkeel_core::{DType, Point, Result, Scalar, SharedLayout, View, ensure, error};
use ndkeel_memory::Block;
use ndkeel_ops::formula::Formula;
use ndkeel_ops::{Args, Family, Kind, Op, Type};
use smallvec::SmallVec;

use crate::operand::Input;
use crate::{Operand, Runtime, Tensor, platform, recording};

/// Room for the inputs of any op but a long join.
type Few<T> = SmallVec<[T; 6]>;

impl Runtime {
    /// Applies any op but a view, built in or custom, to inputs and arguments in the order of its
    /// [parameters](Op::params). The typed methods and [`call`](Self::call) are the easier ways.
    pub fn apply(&self, op: Op, inputs: &[&dyn Operand], args: Args<'_>) -> Result<Tensor> {
        ensure!(op.family() != Family::View, Argument, "{op}: a view is a method of a tensor");
        self.dispatch(op, &inputs.iter().map(|it| it.input()).collect::<Few<_>>(), args, None)
    }

    /// Like [`apply`](Self::apply), but writes the result into `out`.
    #[doc(hidden)]
    pub fn apply_into(
        &self,
        out: &Tensor,
        op: Op,
        inputs: &[&dyn Operand],
        args: Args<'_>,
    ) -> Result<()> {
        ensure!(op.family() != Family::View, Argument, "{op}: a view is a method of a tensor");
        let inputs: Few<_> = inputs.iter().map(|it| it.input()).collect();
        self.dispatch(op, &inputs, args, Some(out)).map(drop)
    }

    #[inline(always)]
    pub(crate) fn dispatch(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        if op == Op::QUANTIZE
            || inputs.iter().any(|it| it.tensor().is_some_and(|it| it.format.is_some()))
        {
            return self.dispatch_quantized(op, inputs, args, out);
        }
        // The commonest calls, with their numbers of operands known to the compiler.
        let repeated = match (inputs, out.is_none() && args.is_empty()) {
            (&[Input::Tensor(x)], true) => self.repeat(op, [x]),
            (&[Input::Tensor(a), Input::Tensor(b)], true) => self.repeat(op, [a, b]),
            _ => None,
        };
        match repeated {
            Some(result) => Ok(result),
            None => self.dispatch_plain(op, inputs, args, out),
        }
    }

    #[inline]
    pub(crate) fn dispatch_plain(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        match out {
            None if op.updates() == 0 => self.submit(op, inputs, args, &[]),
            _ => self.overwrite(op, inputs, args, out),
        }
    }

    fn repeat<const N: usize>(&self, op: Op, inputs: [&Tensor; N]) -> Option<Tensor> {
        let plain = inputs.iter().all(|it| it.is_settled() && it.dtype == inputs[0].dtype);
        (plain && !recording::is_on()).then_some(())?;
        let (block, dtype, layout) = self.executor().repeat(op, &inputs.map(Tensor::operand))?;
        Some(Tensor::new(self, block, dtype, SharedLayout::Fixed(layout)))
    }

    /// Chooses the tensors that an op overwrites, and copies first any input that they could change
    /// before it is read.
    fn overwrite(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let blame = |error: ndkeel_core::Error| error.context(op);
        let mut outputs: Few<_> =
            inputs.iter().take(op.updates()).map_while(|it| it.tensor()).collect();
        // An op that updates one tensor gives a changed copy of it, unless it is directed to that.
        if let (&[x], 1) = (&outputs[..], op.updates())
            && !out.map_or(Ok(false), |out| out.is_same(x))?
        {
            let (copy, mut inputs) = (x.copy().map_err(blame)?, Few::from_slice(inputs));
            inputs[0] = Input::Tensor(&copy);
            let result = self.submit(op, &inputs, args, &[&copy])?;
            return out.map_or(Ok(result), |out| copy.out(out).copy().map_err(blame));
        }
        if let Some(out) = out {
            outputs.drain(..outputs.len().min(1));
            outputs.insert(0, out);
        }
        use Family::{Activation, Binary, Cast, Ternary, Unary};
        let in_place = matches!(op.family(), Unary | Activation | Binary | Ternary | Cast);
        for (n, input) in inputs.iter().enumerate().skip(op.updates()) {
            let Some((input, output)) = input.tensor().zip(outputs.first()) else { continue };
            if input.block.same_root(&output.block)
                && input.may_overlap(output)?
                && !(in_place && input.is_same(output)?)
            {
                let (copy, mut inputs) = (input.copy()?, Few::from_slice(inputs));
                inputs[n] = Input::Tensor(&copy);
                return self.overwrite(op, &inputs, args, out);
            }
        }
        self.submit(op, inputs, args, &outputs)
    }

    /// Runs or records an op that writes `outputs`, or else a new tensor.
    fn submit(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        outputs: &[&Tensor],
    ) -> Result<Tensor> {
        ensure_alike(op, inputs)?;
        if recording::is_on() {
            self.add_node(op, inputs, args, outputs)
        } else {
            self.run(op, inputs, args, outputs)
        }
    }

    fn add_node(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        outputs: &[&Tensor],
    ) -> Result<Tensor> {
        recording::with(self, |recording| {
            let mut values = Few::new();
            for &input in inputs {
                let dtype = || number_dtype(op, inputs, args, outputs);
                let value = match input {
                    Input::Tensor(tensor) => recording.value(tensor),
                    Input::Dim(dim) if dim.fixed().is_none() => {
                        dtype().and_then(|it| recording.graph.number(dim, it))
                    }
                    _ => dtype().and_then(|dtype| self.number(input, dtype)).and_then(
                        |(block, dtype)| {
                            let layout =
                                SharedLayout::Fixed(ndkeel_core::Layout::interned(View::SCALAR));
                            recording.graph.input(&block, dtype, &layout)
                        },
                    ),
                };
                values.push(value.map_err(|error| error.context(op))?);
            }
            if outputs.is_empty() {
                return recording
                    .graph
                    .apply(op, &values, args)
                    .map(|value| recording.tensor(value));
            }
            let outputs = outputs.iter().map(|output| recording.value(output));
            let outputs = outputs.collect::<Result<Few<_>>>().map_err(|error| error.context(op))?;
            recording.graph.write(op, &outputs, &values, args)?;
            Ok(recording.tensor(outputs[0]))
        })
    }

    fn run(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        outputs: &[&Tensor],
    ) -> Result<Tensor> {
        let (few, many): ([OnceCell<Block>; 3], Vec<_>);
        let mut unused = if inputs.len() <= 3 {
            few = Default::default();
            few.iter()
        } else {
            many = vec![OnceCell::new(); inputs.len()];
            many.iter()
        };
        let mut operands = SmallVec::<[_; 4]>::new();
        for &input in inputs {
            operands.push(match input {
                Input::Tensor(tensor) if tensor.is_settled() => tensor.operand(),
                Input::Tensor(_) => return self.run_settled(op, inputs, args, outputs),
                _ => {
                    let number = number_dtype(op, inputs, args, outputs)
                        .and_then(|it| self.number(input, it));
                    let (block, dtype) = number.map_err(|error| error.context(op))?;
                    let place = unused.next().expect("each input has one");
                    platform::Input { block: place.get_or_init(|| block), dtype, layout: None }
                }
            });
        }
        if let [first, ..] = outputs {
            if !outputs.iter().all(|output| output.is_settled()) {
                return self.run_settled(op, inputs, args, outputs);
            }
            let outputs: SmallVec<[_; 2]> = outputs.iter().map(|output| output.operand()).collect();
            return self
                .executor()
                .call_into(op, &outputs, &operands, args)
                .map(|()| (*first).clone());
        }
        let (block, dtype, layout) = self.executor().call(op, &operands, args)?;
        Ok(Tensor::new(self, block, dtype, SharedLayout::Fixed(layout)))
    }

    /// [`run`](Self::run), with tensors that follow parameters at their present extents.
    #[cold]
    fn run_settled(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        outputs: &[&Tensor],
    ) -> Result<Tensor> {
        let tensors = outputs.iter().copied().chain(inputs.iter().filter_map(|it| it.tensor()));
        let tensors = tensors.map(Tensor::settled).collect::<Result<Few<_>>>()?;
        let mut tensors = tensors.iter().map(|it| &**it);
        let settled: Few<_> = tensors.by_ref().take(outputs.len()).collect();
        let settle = |it: &Input<'_>| it.tensor().and_then(|_| tensors.next());
        let inputs: Few<_> = inputs
            .iter()
            .map(settle)
            .zip(inputs)
            .map(|it| it.0.map_or(*it.1, Input::Tensor))
            .collect();
        let result = self.run(op, &inputs, args, &settled)?;
        Ok(outputs.first().map_or(result, |&output| output.clone()))
    }

    /// A 0-d block of a number or a parameter, as `dtype`.
    #[inline]
    fn number(&self, input: Input<'_>, dtype: DType) -> Result<(Block, DType)> {
        let number = match input {
            Input::Real(real) => return Ok((real.block(dtype)?, dtype)),
            Input::Number(number) => number,
            Input::Dim(dim) if !dim.is_too_large() => Scalar::from(dim.at(Point::CURRENT)),
            _ => return Err(error!(Argument, "the extent is too large")),
        };
        Ok((self.constants().scalar(dtype, number.to_bits_checked(dtype)?)?, dtype))
    }
}

/// A formula's rule lets a 0-d float32 stand beside half precision. That is for numbers alone.
#[inline(always)]
fn ensure_alike(op: Op, inputs: &[Input<'_>]) -> Result<()> {
    let dtypes =
        inputs.iter().filter_map(|it| it.tensor()).fold(0u32, |set, it| set | 1 << it.dtype.code());
    if dtypes & dtypes.wrapping_sub(1) == 0 || Formula::of(op).is_none() {
        Ok(())
    } else {
        Err(unlike(op, inputs))
    }
}

#[cold]
fn unlike(op: Op, inputs: &[Input<'_>]) -> ndkeel_core::Error {
    let tensors = || inputs.iter().filter_map(|it| it.tensor());
    let layouts: Few<_> = tensors().map(|it| (it.dtype, it.layout.symbolic())).collect();
    let types: Few<_> =
        layouts.iter().map(|(dtype, layout)| Type::new(*dtype, layout.shape())).collect();
    op.blame(error!(DType, "dtypes differ"), &types)
}

/// The dtype that plain numbers take: the one asked for, else the other operands', else the output's.
/// In arithmetic on a half-precision tensor it is float32.
#[inline]
fn number_dtype(
    op: Op,
    inputs: &[Input<'_>],
    args: Args<'_>,
    outputs: &[&Tensor],
) -> Result<DType> {
    let named =
        op.family() == Family::Creation && op.params().iter().any(|it| it.kind() == Kind::DType);
    let asked = args.indices().last().filter(|_| named).and_then(|&it| DType::from_code(it as u64));
    let beside = inputs.iter().skip(usize::from(op == Op::WHERE)).find_map(|it| it.tensor());
    let is_arithmetic = || Formula::of(op).is_some_and(|formula| !formula.is_test());
    let beside = beside.map(|it| {
        if it.dtype.size() == 2 && is_arithmetic() { it.dtype.compute() } else { it.dtype }
    });
    let found = asked.or(beside).or_else(|| Some(outputs.first()?.dtype));
    found.ok_or_else(|| error!(DType, "a number needs a tensor beside it to take a dtype from"))
}
