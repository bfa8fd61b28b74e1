//! The language of `ndkeel eval`, a subset of Python.
//!
//! An expression is compiled to steps for a stack machine, not to a tree. So a sum of ten thousand
//! terms needs no recursion to run or to drop, and only brackets and signs count as nesting.

mod parser;
mod tokens;

pub(crate) use parser::parse;

/// The longest expression, in bytes. Linux passes at most 128 KiB in one argument.
pub(crate) const MAX_BYTES: usize = 100_000;

/// The deepest nesting of brackets and signs. Python's own limit for brackets is the same.
pub(crate) const MAX_DEPTH: usize = 200;

/// One step: it pops its operands, the last of them first, and pushes its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StackOp<'a> {
    Integer(i128),
    Float(f64),
    Text(&'a str),
    /// An input, or a constant such as `True`.
    Name(&'a str),
    /// Makes a list of this many values.
    List(usize),
    Negate,
    Binary(Operator),
    /// Names the value on top as a keyword argument of the call that will pop it.
    Keyword(&'a str),
    Call {
        op: &'a str,
        positional: usize,
        keywords: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Matmul,
}

/// Whether an expression can spell `text` as a name.
pub(crate) fn is_name(text: &str) -> bool {
    parse(text).is_ok_and(|steps| steps == [StackOp::Name(text)])
}

#[cfg(test)]
mod tests;
