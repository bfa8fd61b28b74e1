//! The definitions of the ops that are not formulas, a file for each family. An op has a row, and a
//! shape rule that leads from its operands and arguments to its result and its [`Action`].
//!
//! Kernels trust what passes here, so a rule checks every relation between shapes on which a kernel
//! may rely. The counts of arguments and the first operand's dtype are checked before a rule runs.
//!
//! Each rule is written once, over [`Extent`]. A graph runs it on symbolic extents to learn a
//! result's shape, and again on the plain extents of each launch, which alone decide the action.

pub(crate) mod aggregate;
pub(crate) mod creation;
pub(crate) mod elementwise;
pub(crate) mod layers;
pub(crate) mod moves;
pub(crate) mod quantized;
pub(crate) mod reduce;
mod row;
pub(crate) mod segments;
pub(crate) mod views;

use std::fmt;

use ndkeel_core::{
    DType, DTypeSet, Dim, Error, ErrorKind, Extent, Result, Shape, Whole, ensure, error,
};

use crate::{Action, Args, Kind, Literal, Op, Param};

pub(crate) type Rule<E> = fn(Op, &[Type<'_, E>], Args<'_>) -> Result<Resolved<E>>;

/// All that is known about one built-in op.
pub(crate) struct Entry {
    pub(crate) op: Op,
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) dtypes: DTypeSet,
    pub(crate) params: &'static [Param],
    pub(crate) counts: Counts,
    /// The one rule, for plain extents and for symbolic ones.
    pub(crate) rule: (Rule<usize>, Rule<Dim>),
}

/// What a shape rule knows of an operand. It prints as `float32[2, 3]`.
#[derive(Debug, PartialEq, Eq)]
pub struct Type<'a, E = usize> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [E],
}

impl<E> Clone for Type<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Type<'_, E> {}

impl<'a, E: Extent> Type<'a, E> {
    /// An operand of this dtype and shape.
    #[inline]
    pub fn new(dtype: DType, shape: &'a [E]) -> Self {
        Self { dtype, shape }
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Its extents.
    #[inline]
    pub fn shape(self) -> &'a [E] {
        self.shape
    }
}

impl<E: Extent> fmt::Display for Type<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The result of a valid call, and the work that gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved<E = usize> {
    dtype: DType,
    shape: Shape<E>,
    action: Action,
}

impl<E: Extent> Resolved<E> {
    /// The result of a user's op.
    pub fn custom(dtype: DType, shape: impl Into<Shape<E>>) -> Self {
        Self { dtype, shape: shape.into(), action: Action::Custom }
    }

    /// The result's dtype.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The result's shape.
    #[inline]
    pub fn shape(&self) -> &Shape<E> {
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
    pub fn ensure_fits(&self, output: Type<'_, E>) -> Result<()> {
        let fits = output.dtype == self.dtype && output.shape.iter().eq(self.shape.iter());
        if fits { Ok(()) } else { Err(self.misfit(output)) }
    }

    #[cold]
    fn misfit(&self, output: Type<'_, E>) -> Error {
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
        self.apply_rule(inputs, args, |entry| entry.rule.0)
            .map_err(|error| self.blame(error, inputs))
    }

    /// [`resolve`](Self::resolve) for extents that follow parameters. Of the action, only its kind
    /// holds at every point.
    pub fn resolve_free(self, inputs: &[Type<'_, Dim>], args: Args<'_>) -> Result<Resolved<Dim>> {
        self.apply_rule(inputs, args, |entry| entry.rule.1)
            .map_err(|error| self.blame(error, inputs))
    }

    /// Puts the op's name before an error's message, and its operands after.
    #[doc(hidden)]
    #[cold]
    pub fn blame<E: Extent>(self, error: Error, inputs: &[Type<'_, E>]) -> Error {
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

    fn apply_rule<E: Extent>(
        self,
        inputs: &[Type<'_, E>],
        args: Args<'_>,
        rule: impl Fn(&Entry) -> Rule<E>,
    ) -> Result<Resolved<E>> {
        let entry = self.entry().ok_or_else(|| error!(NotFound, "the op is not built in"))?;
        entry.counts.check(inputs.len(), args)?;
        for input in inputs {
            Shape::count(input.shape)?;
        }
        let takes = |dtype| {
            let allowed = entry.dtypes;
            ensure!(allowed.contains(dtype), DType, "takes {allowed}, not {dtype}");
            Ok(())
        };
        inputs.first().map_or(Ok(()), |first| takes(first.dtype))?;
        let resolved = rule(entry)(self, inputs, args)?;
        if inputs.is_empty() {
            takes(resolved.dtype)?;
        }
        Shape::count(&resolved.shape)?;
        Ok(resolved)
    }
}

/// The fewest and the most of each kind of argument that a signature takes.
pub(crate) struct Counts([[usize; 2]; 5]);

impl Counts {
    pub(crate) const fn of(mut params: &[Param]) -> Self {
        let mut counts = [[0usize; 2]; 5];
        while let [param, rest @ ..] = params {
            let (mut section, last) = match param.kind {
                Kind::Tensor | Kind::Operand | Kind::Tensors | Kind::Values | Kind::Fixed => (0, 0),
                Kind::Shape => (1, 1),
                Kind::Int | Kind::Flag | Kind::DType | Kind::Format => (2, 2),
                Kind::Real => (3, 3),
                Kind::Number => (2, 3),
                Kind::Ints | Kind::Bound => (4, 4),
            };
            while section <= last {
                let [least, most] = &mut counts[section];
                *least += !matches!(param.default, Some(Literal::None)) as usize;
                *most = if matches!(param.kind, Kind::Tensors) { usize::MAX } else { *most + 1 };
                section += 1;
            }
            params = rest;
        }
        Self(counts)
    }

    fn check(&self, inputs: usize, args: Args<'_>) -> Result<()> {
        const NAMES: [&str; 5] = ["inputs", "shapes", "index arguments", "reals", "integer arrays"];
        let (shapes, int_arrays) = (args.shapes().len(), args.int_arrays().len());
        let given = [inputs, shapes, args.indices().len(), args.reals().len(), int_arrays];
        for (n, given) in given.into_iter().enumerate() {
            let [least, most] = self.0[n];
            ensure!(given >= least, Argument, "has {given} {} and needs {least}", NAMES[n]);
            ensure!(given <= most, Argument, "has {given} {} and takes {most}", NAMES[n]);
        }
        Ok(())
    }
}

#[inline]
fn gives<E>(dtype: DType, shape: impl Into<Shape<E>>, action: Action) -> Result<Resolved<E>> {
    Ok(Resolved { dtype, shape: shape.into(), action })
}

/// The dtype that all of `inputs` share.
fn alike<E>(inputs: &[Type<'_, E>]) -> Result<DType> {
    let dtype = inputs[0].dtype;
    ensure!(inputs.iter().all(|input| input.dtype == dtype), DType, "dtypes differ");
    Ok(dtype)
}

fn broadcast<E: Extent>(inputs: &[Type<'_, E>]) -> Result<Shape<E>> {
    inputs.iter().try_fold(Shape::default(), |shape, input| Shape::broadcast(&shape, input.shape))
}

fn broadcasts_to<E: Extent>(what: &str, from: &[E], to: &[E]) -> Result<()> {
    ensure!(stretches(from, to), Shape, "{what} must broadcast to {to:?}");
    Ok(())
}

#[inline(always)]
fn stretches<E: Extent>(from: &[E], to: &[E]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(a, b)| a == b || a.is(1))
}

fn dtype_at(args: Args<'_>, n: usize) -> Result<DType> {
    let code = args.index(n)?;
    DType::from_code(code as u64).ok_or_else(|| error!(DType, "no dtype has the code {code}"))
}

fn count<E: Extent>(name: &str, value: E::Signed) -> Result<E> {
    ensure!(E::Signed::of(0).can_be_at_most(&value), Argument, "{name} is negative ({value})");
    Ok(E::unsigned(value))
}

/// `shape` with `extents` in the place of `axis`.
fn replace<E: Extent>(shape: &[E], axis: usize, extents: &[E]) -> Shape<E> {
    shape[..axis].iter().chain(extents).chain(&shape[axis + 1..]).cloned().collect()
}
