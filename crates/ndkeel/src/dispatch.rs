//! The one way from a call on tensors to a job, which runs now or is recorded.

use std::sync::Arc;

use ndkeel_core::{DType, ErrorKind, Layout, Result, ensure, error};
use ndkeel_ops::{Args, Family, Kind, Op, Resolved, Type};
use ndkeel_surface::{Array, Call, Job};
use smallvec::SmallVec;

use crate::moving::{self, Moving, Point};
use crate::operand::Input;
use crate::{Operand, Runtime, Tensor};

/// Room for the inputs of any op but a long join.
type Few<T> = SmallVec<[T; 5]>;

impl Runtime {
    /// Applies any op but a view, built in or custom, to inputs and arguments in the order of its
    /// [parameters](Op::params). The typed methods and [`call`](Self::call) are the easier ways.
    pub fn apply(&self, op: Op, inputs: &[&dyn Operand], args: Args<'_>) -> Result<Tensor> {
        self.dispatch(op, &inputs.iter().map(|it| it.input()).collect::<Few<_>>(), args, None)
    }

    #[inline]
    pub(crate) fn dispatch(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        match *inputs {
            [Input::Tensor(a)] => self.issue(op, &[a], args, out),
            [Input::Tensor(a), Input::Tensor(b)] => self.issue(op, &[a, b], args, out),
            _ => self.with_numbers(op, inputs, args, out),
        }
    }

    /// Turns numbers and parameters into 0-d tensors.
    fn with_numbers(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let mut numbers = Few::new();
        for input in inputs.iter().filter(|input| !matches!(input, Input::Tensor(_))) {
            let dtype = number_dtype(op, inputs, args, out).map_err(|error| error.context(op))?;
            let block = match *input {
                Input::Tensor(_) => continue,
                Input::Parameter(cell) => cell.block(dtype),
                Input::Number(number) => (number.to_bits_checked(dtype))
                    .and_then(|bits| self.constants().scalar(dtype, bits)),
            };
            let block = block.map_err(|error| error.context(op))?;
            numbers.push(Tensor::new(self, block, dtype, Layout::contiguous([])?));
        }
        let mut numbers = numbers.iter();
        let tensors = inputs.iter().filter_map(|input| match input {
            Input::Tensor(tensor) => Some(*tensor),
            _ => numbers.next(),
        });
        self.issue(op, &tensors.collect::<Few<_>>(), args, out)
    }

    fn issue(
        &self,
        op: Op,
        inputs: &[&Tensor],
        args: Args<'_>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let recording = self.recordings().is_on();
        let moves = inputs.iter().copied().chain(out).any(|tensor| tensor.moving.is_some());
        if moves && !recording {
            let inputs = inputs.iter().map(|it| it.settled()).collect::<Result<Few<_>>>()?;
            let inputs: Few<&Tensor> = inputs.iter().map(AsRef::as_ref).collect();
            return self.issue(op, &inputs, args, out.map(Tensor::settled).transpose()?.as_deref());
        }
        if moves || op.updates() > 0 || op.family() == Family::Custom {
            return self.issue_unusual(op, inputs, args, out, recording);
        }
        let (one, two, many);
        let arrays: &[Array<'_>] = match *inputs {
            [a] => {
                one = [a.array()?];
                &one
            }
            [a, b] => {
                two = [a.array()?, b.array()?];
                &two
            }
            _ => {
                many = inputs.iter().map(|input| input.array()).collect::<Result<Few<_>>>()?;
                &many
            }
        };
        let call = Call::new(op, arrays, args)?;
        let result = match out {
            Some(out) => out.clone(),
            None => {
                let (dtype, shape) = (call.result().dtype(), call.result().shape());
                let layout = match inputs.first().filter(|it| is_row_major(&it.layout, shape)) {
                    Some(input) => input.layout.clone(),
                    None => Layout::contiguous(shape)?.into(),
                };
                self.fresh(op, dtype, layout, recording)?
            }
        };
        let outputs = [result.array()?];
        match call.job(&outputs) {
            Ok(ref job) => self.submit(job, [].into_iter(), recording)?,
            Err(error) if error.kind() != ErrorKind::Overlap => return Err(error),
            Err(_) => return self.issue_unusual(op, inputs, args, out, recording),
        }
        Ok(result)
    }

    /// The general path: parameters, custom ops, updates, and inputs that the output overlaps.
    #[inline(never)]
    fn issue_unusual(
        &self,
        op: Op,
        inputs: &[&Tensor],
        args: Args<'_>,
        out: Option<&Tensor>,
        recording: bool,
    ) -> Result<Tensor> {
        let resolve = |point: Point<'_>| -> Result<Resolved> {
            let layouts =
                inputs.iter().map(|it| it.layout_at(point)).collect::<Result<Few<_>>>()?;
            let types = inputs.iter().zip(&layouts).map(|(it, at)| Type::new(it.dtype, at.shape()));
            let result = self.helpers().resolve(op, &types.collect::<Few<_>>(), args)?;
            if let Some(out) = out {
                let fits = result.ensure_fits(Type::new(out.dtype, out.layout_at(point)?.shape()));
                fits.map_err(|error| error.context(op))?;
            }
            Ok(result)
        };
        let dtype = resolve(&moving::greatest)?.dtype();
        if op.family() == Family::Aggregate {
            return self.issue_aggregate(op, inputs, args, out, recording);
        }
        let parameters = inputs.iter().copied().chain(out).flat_map(Tensor::parameters);
        let (room, moving) =
            Moving::of_result(parameters, |at| Layout::contiguous(resolve(at)?.shape()))?;
        let result = match out {
            Some(out) => out.clone(),
            None => self
                .fresh(op, dtype, Layout::contiguous(room.shape())?.into(), recording)?
                .following(moving)?,
        };

        let output = result.array()?;
        ensure!(output.view().is_distinct(), Overlap, "{op}: the output {output} overlaps itself");
        let mut inputs: Few<Tensor> = inputs.iter().map(|&input| input.clone()).collect();
        for (n, input) in inputs.iter_mut().enumerate() {
            self.context().ensure_same(input.block.context()).map_err(|it| it.context(op))?;
            let in_place = n < op.updates() || is_elementwise(op);
            if overlaps(input, &result, in_place)? {
                *input = input.copy()?;
            }
        }
        // An op that updates its first input works on a copy of that in the output.
        if op.updates() > 0 && !inputs[0].array()?.is_same(output) {
            result.assign(&inputs[0])?;
            inputs[0] = result.clone();
        }

        let arrays = inputs.iter().map(Tensor::array).collect::<Result<Few<_>>>()?;
        let outputs = [output];
        let tensors = [&result].into_iter().chain(&inputs);
        self.submit(&Job::new(op, &outputs, &arrays, args)?, tensors, recording)?;
        Ok(result)
    }

    /// An aggregate always works in place, since a copy of its second table would go nowhere. Its
    /// result is its first table.
    fn issue_aggregate(
        &self,
        op: Op,
        inputs: &[&Tensor],
        args: Args<'_>,
        out: Option<&Tensor>,
        recording: bool,
    ) -> Result<Tensor> {
        let arrays = inputs.iter().map(|it| it.array()).collect::<Result<Few<_>>>()?;
        let outputs = [out.unwrap_or(inputs[0]).array()?, arrays[1]];
        let tensors = inputs[..2].iter().chain(inputs).copied();
        self.submit(&Job::new(op, &outputs, &arrays, args)?, tensors, recording)?;
        Ok(inputs[0].clone())
    }

    /// Records a job over `tensors`, outputs first, or runs it.
    #[inline(always)]
    fn submit<'a>(
        &self,
        job: &Job<'_>,
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
        recording: bool,
    ) -> Result<()> {
        if recording { self.recordings().push(job, tensors) } else { self.executor().run(job) }
    }

    /// An unwritten tensor for a result.
    #[inline(always)]
    fn fresh(&self, op: Op, dtype: DType, layout: Arc<Layout>, recording: bool) -> Result<Tensor> {
        let (bytes, context) = (layout.view().len() * dtype.size(), self.context());
        let block = if recording { context.block(bytes) } else { context.scoped_block(bytes) };
        let block = block.map_err(|error| op.blame(error, &[Type::new(dtype, layout.shape())]))?;
        Ok(Tensor::new(self, block, dtype, layout))
    }
}

/// Whether `layout` is that of a new tensor of this shape. Only the strides of axes with more than
/// one element are sure to be, so there must be no others.
#[inline(always)]
fn is_row_major(layout: &Layout, shape: &[usize]) -> bool {
    let (view, mut extents) = (layout.view(), layout.shape().iter().zip(shape));
    (view.is_contiguous() && view.offset() == 0 && view.rank() == shape.len())
        && extents.all(|(own, wanted)| own == wanted && *own > 1)
}

fn is_elementwise(op: Op) -> bool {
    use Family::{Activation, Binary, Cast, Ternary, Unary};
    matches!(op.family(), Unary | Activation | Binary | Ternary | Cast)
}

/// Whether writing `output` could change `input` before it is read, for any parameters.
fn overlaps(input: &Tensor, output: &Tensor, in_place: bool) -> Result<bool> {
    let same_at = |point: Point<'_>| -> Result<bool> {
        let (a, b) = (input.layout_at(point)?, output.layout_at(point)?);
        let a = Array::new(&input.block, input.dtype, a.view())?;
        Ok(a.is_same(Array::new(&output.block, output.dtype, b.view())?))
    };
    let mut parameters = input.parameters().chain(output.parameters()).peekable();
    let moves = parameters.peek().is_some();
    let mut same = in_place && same_at(&moving::greatest)?;
    for lowered in parameters {
        same &= same_at(&|it| if it.is(lowered) { it.bounds().0 } else { it.bounds().1 })?;
    }
    let shares = moves && input.block.same_root(&output.block);
    Ok(!same && (shares || input.array()?.may_overlap(output.array()?)))
}

/// The dtype that plain numbers take: the one asked for, else the other operands', else the output's.
fn number_dtype(
    op: Op,
    inputs: &[Input<'_>],
    args: Args<'_>,
    out: Option<&Tensor>,
) -> Result<DType> {
    let named =
        op.family() == Family::Creation && op.params().iter().any(|it| it.kind() == Kind::DType);
    let asked = args.indices().last().filter(|_| named).and_then(|&it| DType::from_code(it as u64));
    let mut tensors = inputs.iter().skip(usize::from(op == Op::WHERE)).filter_map(|it| match it {
        Input::Tensor(tensor) => Some(*tensor),
        _ => None,
    });
    let found = asked.or_else(|| Some(tensors.next().or(out)?.dtype));
    found.ok_or_else(|| error!(DType, "a number needs a tensor beside it to take a dtype from"))
}
