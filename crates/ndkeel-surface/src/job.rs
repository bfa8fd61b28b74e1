//! One op with its operands. Kernels trust a job, so the only way to make one is to pass the checks.

use std::{fmt, sync::Arc};

use ndkeel_core::{DType, Dim, Dims, Error, Layout, Result, Shape, ensure};
use ndkeel_memory::Access;
use ndkeel_ops::{Action, Args, Family, Op, Resolved, Type};
use smallvec::SmallVec;

use crate::{Array, Chain};

/// The shape rules of custom ops, each of which gives its result's dtype and shape.
pub trait CustomRules: Send + Sync {
    /// Checks a call with plain extents.
    fn resolve(&self, op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<(DType, Shape)>;

    /// Checks a call with extents that follow parameters.
    fn resolve_free(
        &self,
        op: Op,
        inputs: &[Type<'_, Dim>],
        args: Args<'_>,
    ) -> Result<(DType, Dims)>;
}

/// The first half of making a job: an op with valid inputs, and so a known result.
#[doc(hidden)]
#[derive(Debug)]
pub struct Call<'a> {
    op: Op,
    inputs: &'a [Array<'a>],
    args: Args<'a>,
    result: Resolved,
}

impl<'a> Call<'a> {
    /// Applies the op's shape rule, which for a custom op is among `rules`.
    #[inline(always)]
    pub fn new(
        op: Op,
        inputs: &'a [Array<'a>],
        args: Args<'a>,
        rules: Option<&dyn CustomRules>,
    ) -> Result<Self> {
        let result = match (inputs, rules.filter(|_| op.family() == Family::Custom)) {
            (_, Some(rules)) => {
                rules.resolve(op, &types(inputs), args).map(|it| Resolved::custom(it.0, it.1))
            }
            ([a], _) => op.resolve(&[a.ty()], args),
            ([a, b], _) => op.resolve(&[a.ty(), b.ty()], args),
            _ => op.resolve(&types(inputs), args),
        };
        Ok(Self { op, inputs, args, result: result? })
    }

    /// The layout of a new result. It is often that of the `first` input.
    #[inline(always)]
    pub fn layout(&self, first: Option<&Arc<Layout>>) -> Result<Arc<Layout>> {
        // Only the strides of axes with more than one element are sure to be row-major.
        let shape = self.result.shape();
        let fits = |layout: &&Arc<Layout>| {
            let (view, mut extents) = (layout.view(), layout.shape().iter().zip(shape.iter()));
            (view.is_contiguous() && view.offset() == 0 && view.rank() == shape.len())
                && extents.all(|(own, wanted)| own == wanted && *own > 1)
        };
        match first.filter(fits) {
            Some(layout) => Ok(layout.clone()),
            None => Ok(Layout::interned(Layout::contiguous(shape)?.view())),
        }
    }

    /// What the output must be.
    #[inline]
    pub fn result(&self) -> &Resolved {
        &self.result
    }

    /// The job that writes the result to `outputs`. An op that [updates](Op::updates) its first
    /// inputs has exactly those as its outputs; any other has one.
    #[inline(always)]
    pub fn job(&self, outputs: &'a [Array<'a>]) -> Result<Job<'a>> {
        // A job is large, so it is made last, in the place where the caller wants it.
        let Self { op, inputs, args, .. } = *self;
        let action = self.result.action();
        let checked =
            self.check_result(outputs).and_then(|()| check_memory(op, action, outputs, inputs));
        checked.map_err(|error| op.blame(error, &types(inputs)))?;
        Ok(Job { op, action, arrays: Arrays::Borrowed(outputs, inputs), args })
    }

    #[inline(always)]
    fn check_result(&self, outputs: &[Array<'_>]) -> Result<()> {
        let (given, needed) = (outputs.len(), self.op.updates().max(1));
        ensure!(given == needed, Argument, "has {given} outputs and needs {needed}");
        self.result.ensure_fits(outputs[0].ty())?;
        let mut updated = outputs.iter().zip(self.inputs).take(self.op.updates());
        ensure!(
            updated.all(|(a, b)| a.is_same(*b)),
            Argument,
            "each output must be the input that it updates"
        );
        Ok(())
    }
}

fn types<'a>(arrays: &[Array<'a>]) -> SmallVec<[Type<'a>; 6]> {
    arrays.iter().map(|array| array.ty()).collect()
}

/// Outputs and inputs. The owned forms hold the outputs first, and then how many those are.
#[derive(Clone)]
pub(crate) enum Arrays<'a> {
    Borrowed(&'a [Array<'a>], &'a [Array<'a>]),
    One([Array<'a>; 1], usize),
    Two([Array<'a>; 2], usize),
    Three([Array<'a>; 3], usize),
    Four([Array<'a>; 4], usize),
    Many(Vec<Array<'a>>, usize),
}

/// One op with its operands and arguments.
///
/// Its operands fit the op, their blocks and one context. No output overlaps itself or another
/// operand, except that it may be exactly an input of an elementwise op, and is exactly the input
/// that an op updates.
#[derive(Clone)]
pub struct Job<'a> {
    pub(crate) op: Op,
    pub(crate) action: Action,
    pub(crate) arrays: Arrays<'a>,
    pub(crate) args: Args<'a>,
}

impl<'a> Job<'a> {
    /// Checks a job. The shapes of a custom op are left to the executor that knows its rule.
    pub fn new(
        op: Op,
        outputs: &'a [Array<'a>],
        inputs: &'a [Array<'a>],
        args: Args<'a>,
    ) -> Result<Self> {
        if op.family() != Family::Custom {
            return Call::new(op, inputs, args, None)?.job(outputs);
        }
        ensure!(outputs.len() == 1, Argument, "{op}: has {} outputs and needs 1", outputs.len());
        let action = Action::Custom;
        check_memory(op, action, outputs, inputs)
            .map_err(|error| op.blame(error, &types(inputs)))?;
        Ok(Self { op, action, arrays: Arrays::Borrowed(outputs, inputs), args })
    }

    /// The same job over other arrays of the same dtypes and shapes, such as copies on another
    /// device.
    #[doc(hidden)]
    pub fn over<'b>(&self, outputs: &'b [Array<'b>], inputs: &'b [Array<'b>]) -> Result<Job<'b>>
    where
        'a: 'b,
    {
        let alike =
            types(outputs) == types(self.outputs()) && types(inputs) == types(self.inputs());
        ensure!(alike, Shape, "{}: the new operands differ in dtype or shape", self.op);
        Job::checked(self.op, outputs, inputs, self.args)
    }

    /// [`new`](Self::new), but also for a chain that the planner fused over these dtypes.
    pub(crate) fn checked(
        op: Op,
        outputs: &'a [Array<'a>],
        inputs: &'a [Array<'a>],
        args: Args<'a>,
    ) -> Result<Self> {
        if op != Op::FUSED {
            return Self::new(op, outputs, inputs, args);
        }
        let shape = outputs[0].shape();
        let fits = |it: &Array<'_>| {
            Shape::broadcast(it.shape(), shape).is_ok_and(|both| both[..] == *shape)
        };
        let alike = outputs.iter().all(|it| it.shape() == shape) && inputs.iter().all(fits);
        ensure!(alike, Shape, "the operands of a fused chain do not broadcast to {shape:?}");
        check_memory(op, Action::Chain, outputs, inputs)?;
        Ok(Self { op, action: Action::Chain, arrays: Arrays::Borrowed(outputs, inputs), args })
    }

    /// The op.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// What a kernel has to do.
    #[inline]
    pub fn action(&self) -> Action {
        self.action
    }

    /// The arguments that are not arrays.
    #[inline]
    pub fn args(&self) -> Args<'a> {
        self.args
    }

    /// The arrays that it writes. There is at least one.
    #[inline]
    pub fn outputs(&self) -> &[Array<'a>] {
        self.split().0
    }

    /// The arrays that it reads.
    #[inline]
    pub fn inputs(&self) -> &[Array<'a>] {
        self.split().1
    }

    /// The first output, which for most ops is the only one.
    #[inline]
    pub fn output(&self) -> Array<'a> {
        self.outputs()[0]
    }

    /// The `n`-th input.
    #[inline]
    pub fn input(&self, n: usize) -> Result<Array<'a>> {
        let inputs = self.inputs();
        ensure!(n < inputs.len(), Argument, "{}: input {n} is missing", self.op);
        Ok(inputs[n])
    }

    /// The outputs and then the inputs.
    #[inline]
    pub fn arrays(&self) -> impl Iterator<Item = Array<'a>> + Clone {
        let (outputs, inputs) = self.split();
        outputs.iter().chain(inputs).copied()
    }

    /// Whether it has nothing to write.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.outputs().iter().all(|output| output.view.is_empty())
    }

    /// The steps of an elementwise job: one, or those that were fused.
    #[inline]
    pub fn chain(&self) -> Option<Chain<'a>> {
        Chain::of(self)
    }

    /// What it needs of each block when it runs alone.
    #[doc(hidden)]
    #[inline]
    pub fn accesses(&self) -> impl Iterator<Item = (&'a ndkeel_memory::Block, Access)> {
        let (outputs, inputs) = self.split();
        let writes = outputs.iter().map(|output| {
            (output.block, if output.fills_block() { Access::Overwrite } else { Access::Write })
        });
        inputs.iter().map(|input| (input.block, Access::Read)).chain(writes)
    }

    /// Puts the op's name before an error's message, and its inputs after.
    #[doc(hidden)]
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        self.op.blame(error, &types(self.inputs()))
    }

    #[inline]
    fn split(&self) -> (&[Array<'a>], &[Array<'a>]) {
        match &self.arrays {
            Arrays::Borrowed(outputs, inputs) => (outputs, inputs),
            Arrays::One(arrays, outputs) => arrays.split_at(*outputs),
            Arrays::Two(arrays, outputs) => arrays.split_at(*outputs),
            Arrays::Three(arrays, outputs) => arrays.split_at(*outputs),
            Arrays::Four(arrays, outputs) => arrays.split_at(*outputs),
            Arrays::Many(arrays, outputs) => arrays.split_at(*outputs),
        }
    }
}

#[inline(always)]
fn check_memory(op: Op, action: Action, outputs: &[Array<'_>], inputs: &[Array<'_>]) -> Result<()> {
    let context = outputs[0].block.context();
    for (k, output) in outputs.iter().enumerate() {
        ensure!(output.view.is_distinct(), Overlap, "the output overlaps itself");
        for other in &outputs[..k] {
            other.block.context().ensure_same(output.block.context())?;
            ensure!(!output.may_overlap(*other), Overlap, "two outputs overlap");
        }
        for (n, input) in inputs.iter().enumerate() {
            context.ensure_same(input.block.context())?;
            if input.block.same_root(output.block) && output.may_overlap(*input) {
                let in_place = action.is_elementwise() || n == k && n < op.updates();
                let exact = in_place && output.is_same(*input);
                ensure!(exact, Overlap, "the output overlaps input {n}");
            }
        }
    }
    Ok(())
}

/// Prints as `add(float32[2], float32[]) -> float32[2]`, with every op of a fused chain.
impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |arrays: &[Array<'_>]| arrays.iter().map(Array::to_string).collect::<Vec<_>>();
        match self.chain().filter(|_| self.op == Op::FUSED) {
            Some(chain) => {
                let ops: Vec<_> = chain.steps().map(|step| step.op().name()).collect();
                write!(f, "fused[{}]", ops.join(", "))?;
            }
            None => write!(f, "{}", self.op)?,
        }
        write!(f, "({}) -> {}", list(self.inputs()).join(", "), list(self.outputs()).join(", "))
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
