//! Shape rules: from an op's operands and arguments to its result and its [`Action`].
//!
//! Kernels trust what passes here, so a rule checks every relation between shapes on which a kernel
//! may rely. The counts of arguments and the first operand's dtype are checked before a rule runs.

pub(crate) mod aggregate;
pub(crate) mod creation;
pub(crate) mod elementwise;
pub(crate) mod layers;
pub(crate) mod moves;
pub(crate) mod reduce;
pub(crate) mod segments;
pub(crate) mod views;

use std::fmt;

use ndkeel_core::{DType, Error, ErrorKind, Result, Shape, ensure, error};

use crate::catalogue::Entry;
use crate::{Action, Args, Kind, Literal, Op};

pub(crate) type Rule = fn(Op, &[Type<'_>], Args<'_>) -> Result<Resolved>;

/// What a shape rule knows of an operand. It prints as `float32[2, 3]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
}

impl<'a> Type<'a> {
    /// An operand of this dtype and shape.
    #[inline]
    pub fn new(dtype: DType, shape: &'a [usize]) -> Self {
        Self { dtype, shape }
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Its extents.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The result of a valid call, and the work that gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    dtype: DType,
    shape: Shape,
    action: Action,
}

impl Resolved {
    /// The result of a user's op.
    pub fn custom(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into(), action: Action::Custom }
    }

    /// The result's dtype.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The result's shape.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// What a kernel has to do.
    #[inline]
    pub fn action(&self) -> Action {
        self.action
    }

    /// Fails unless `output` has the result's dtype and shape.
    #[doc(hidden)]
    #[inline(always)]
    pub fn ensure_fits(&self, output: Type<'_>) -> Result<()> {
        let fits = output.dtype == self.dtype && output.shape.iter().eq(self.shape.iter());
        if fits { Ok(()) } else { Err(self.misfit(output)) }
    }

    #[cold]
    fn misfit(&self, output: Type<'_>) -> Error {
        let kind = if output.dtype == self.dtype { ErrorKind::Shape } else { ErrorKind::DType };
        let result = Type::new(self.dtype, &self.shape);
        Error::new(kind, format!("gives {result}, but the output is {output}"))
    }
}

impl Op {
    /// Checks a call of a built-in op. An error names the op, the cause and the operands.
    #[inline(always)]
    pub fn resolve(self, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
        if let Some(resolved) = elementwise::same_types(self, inputs, args) {
            return Ok(resolved);
        }
        self.apply_rule(inputs, args).map_err(|error| self.blame(error, inputs))
    }

    /// Puts the op's name before an error's message, and its operands after.
    #[doc(hidden)]
    #[cold]
    pub fn blame(self, error: Error, inputs: &[Type<'_>]) -> Error {
        /// More operands than this would bury the cause.
        const LISTED: usize = 8;
        let mut names: Vec<_> = inputs.iter().take(LISTED).map(Type::to_string).collect();
        names.extend((inputs.len() > LISTED).then(|| format!("{} more", inputs.len() - LISTED)));
        let operands = match &names[..] {
            [] => String::new(),
            [only] => format!(": {only}"),
            [rest @ .., last] => format!(": {} and {last}", rest.join(", ")),
        };
        Error::new(error.kind(), format!("{self}: {error}{operands}"))
    }

    fn apply_rule(self, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
        let entry = self.entry().ok_or_else(|| error!(NotFound, "the op is not built in"))?;
        check_counts(entry, inputs.len(), args)?;
        for input in inputs {
            Shape::count(input.shape)?;
        }
        let takes = |dtype| {
            let allowed = entry.dtypes;
            ensure!(allowed.contains(dtype), DType, "takes {allowed}, not {dtype}");
            Ok(())
        };
        inputs.first().map_or(Ok(()), |first| takes(first.dtype))?;
        let resolved = (entry.rule)(self, inputs, args)?;
        if inputs.is_empty() {
            takes(resolved.dtype)?;
        }
        Shape::count(&resolved.shape)?;
        Ok(resolved)
    }
}

/// Checks that the job has as many of each kind of argument as the signature says.
fn check_counts(entry: &Entry, inputs: usize, args: Args<'_>) -> Result<()> {
    const NAMES: [&str; 5] = ["inputs", "shapes", "index arguments", "reals", "integer arrays"];
    let (mut least, mut most) = ([0; 5], [0usize; 5]);
    for param in entry.params {
        let sections: &[usize] = match param.kind {
            Kind::Tensor | Kind::Operand | Kind::Tensors | Kind::Values | Kind::Fixed => &[0],
            Kind::Shape => &[1],
            Kind::Int | Kind::Flag | Kind::DType => &[2],
            Kind::Real => &[3],
            Kind::Number => &[2, 3],
            Kind::Ints | Kind::Bound => &[4],
        };
        for &section in sections {
            least[section] += usize::from(param.default != Some(Literal::None));
            most[section] =
                if param.kind == Kind::Tensors { usize::MAX } else { most[section] + 1 };
        }
    }
    let (shapes, int_arrays) = (args.shapes().len(), args.int_arrays().len());
    let given = [inputs, shapes, args.indices().len(), args.reals().len(), int_arrays];
    for (((name, given), least), most) in NAMES.iter().zip(given).zip(least).zip(most) {
        ensure!(given >= least, Argument, "has {given} {name} and needs {least}");
        ensure!(given <= most, Argument, "has {given} {name} and takes {most}");
    }
    Ok(())
}

#[inline]
fn gives(dtype: DType, shape: impl Into<Shape>, action: Action) -> Result<Resolved> {
    Ok(Resolved { dtype, shape: shape.into(), action })
}

/// The dtype that all of `inputs` share.
fn alike(inputs: &[Type<'_>]) -> Result<DType> {
    let dtype = inputs[0].dtype;
    ensure!(inputs.iter().all(|input| input.dtype == dtype), DType, "dtypes differ");
    Ok(dtype)
}

fn broadcast(inputs: &[Type<'_>]) -> Result<Shape> {
    inputs.iter().try_fold(Shape::default(), |shape, input| Shape::broadcast(&shape, input.shape))
}

fn broadcasts_to(what: &str, from: &[usize], to: &[usize]) -> Result<()> {
    let fits = Shape::broadcast(from, to).is_ok_and(|both| both[..] == *to);
    ensure!(fits, Shape, "{what} must broadcast to {to:?}");
    Ok(())
}

fn dtype_at(args: Args<'_>, n: usize) -> Result<DType> {
    let code = args.index(n)?;
    DType::from_code(code as u64).ok_or_else(|| error!(DType, "no dtype has the code {code}"))
}

fn count(name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!(Argument, "{name} is negative ({value})"))
}

/// `shape` with `extents` in the place of `axis`.
fn replace(shape: &[usize], axis: usize, extents: &[usize]) -> Shape {
    shape[..axis].iter().chain(extents).chain(&shape[axis + 1..]).copied().collect()
}
