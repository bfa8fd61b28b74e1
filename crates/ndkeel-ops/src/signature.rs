//! An op's parameters, and which of a job's five kinds of argument each one becomes.

use std::fmt;

/// What a parameter takes. Within each kind of job argument, parameters keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A tensor: an input array.
    Tensor,
    /// A tensor, or a number that takes the other operands' dtype: an input array.
    Operand,
    /// A list of tensors: an input array each.
    Tensors,
    /// Nested lists of numbers: an input array.
    Values,
    /// A number that the op supplies and callers by name do not: a 0-d input array.
    Fixed,
    /// A list of extents: a shape.
    Shape,
    /// An integer: an index argument.
    Int,
    /// True or false: an index argument, 1 or 0.
    Flag,
    /// The name of the result's dtype: an index argument, its code.
    DType,
    /// The name of a block format: an index argument, its code.
    Format,
    /// A number: a real.
    Real,
    /// A number that stays exact when whole: a real, and an index argument with its whole part.
    Number,
    /// An integer, or lists of them: an integer array.
    Ints,
    /// An integer or `None`: an integer array of one entry or none.
    Bound,
}

/// The value of a parameter that a call leaves out.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Literal {
    /// The job gets no such argument.
    None,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A real number.
    Real(f64),
    /// A dtype's name.
    Name(&'static str),
}

/// One parameter of an op. It prints as Python would write it: `axis=-1`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Param {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) default: Option<Literal>,
}

impl Param {
    pub(crate) const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, default: None }
    }

    pub(crate) const fn or(self, default: Literal) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Its keyword.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// What it takes.
    pub const fn kind(&self) -> Kind {
        self.kind
    }

    /// Its value when left out, if it may be.
    pub const fn default(&self) -> Option<Literal> {
        self.default
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        match self.default {
            None => Ok(()),
            Some(Literal::None) => f.write_str("=None"),
            Some(Literal::Bool(value)) => f.write_str(if value { "=True" } else { "=False" }),
            Some(Literal::Int(value)) => write!(f, "={value}"),
            Some(Literal::Real(value)) => write!(f, "={value:?}"),
            Some(Literal::Name(name)) => write!(f, "='{name}'"),
        }
    }
}
