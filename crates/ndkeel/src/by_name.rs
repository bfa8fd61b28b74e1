//! Calls by name with run-time arguments, for bindings and the command line. The catalogue's
//! signatures drive them, so no op has code here.

use ndkeel_core::{BlockFormat, DType, Dim, MAX_RANK, Result, Scalar, Shape, ensure, error};
use ndkeel_ops::{ArgsBuf, Family, Kind, Literal, Op, Param};

use crate::creation::exact_number;
use crate::operand::Input;
use crate::{Composed, Integer, Runtime, Tensor};

/// An argument of a call by name. Most things convert with `into`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// Python's `None`.
    None,
    /// True or false.
    Bool(bool),
    /// An integer, within int64 or uint64.
    Int(i128),
    /// A real number.
    Float(f64),
    /// Text, such as a dtype's name.
    Str(String),
    /// A list.
    List(Vec<Value>),
    /// A tensor.
    Tensor(Tensor),
    /// An integer that follows parameters: an operand, a size, or where a view starts.
    Dim(Dim),
}

impl Runtime {
    /// Calls a built-in or custom op as Python would: `sum(x, axis=1)` is
    /// `call("sum", &[x.into()], &[("axis", 1.into())])`. A custom op takes no keywords; its tensors
    /// become inputs, its floats reals, its integers index arguments and its lists integer arrays.
    pub fn call(&self, name: &str, args: &[Value], keywords: &[(&str, Value)]) -> Result<Tensor> {
        self.call_op(name, args, keywords, None)
    }

    /// Like [`call`](Self::call), but writes the result into `out`.
    pub fn call_into(
        &self,
        out: &Tensor,
        name: &str,
        args: &[Value],
        keywords: &[(&str, Value)],
    ) -> Result<()> {
        self.call_op(name, args, keywords, Some(out)).map(drop)
    }

    fn call_op(
        &self,
        name: &str,
        positional: &[Value],
        keywords: &[(&str, Value)],
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let op = match (self.helpers().op(name), Composed::all().find(|it| it.name() == name)) {
            (Err(_), Some(composed)) => {
                let result = composed.call(positional, keywords).map_err(|it| it.context(name))?;
                return out.map_or(Ok(result.clone()), |out| result.out(out).copy());
            }
            (op, _) => op?,
        };
        let bound = bind(op, positional, keywords).map_err(|error| error.context(name))?;
        let (mut inputs, mut args, mut literal) = (Vec::new(), ArgsBuf::new(), None);
        for (label, kind, value) in &bound {
            args = match (kind, value) {
                (Kind::Values, value) if !matches!(value, Value::Tensor(_)) => {
                    literal = Some(value);
                    args
                }
                _ => pack(*kind, value, &mut inputs, args)
                    .map_err(|error| error.context(format_args!("{name}: {label}")))?,
            };
        }
        let result = match (literal, inputs.first()) {
            (Some(values), _) => {
                let dtype = DType::from_code(args.args().index(0)? as u64).unwrap_or(DType::F32);
                self.literal(values, dtype).map_err(|error| error.context(name))?
            }
            (_, Some(Input::Tensor(x))) if op.family() == Family::View => {
                x.view(op, args.args())?
            }
            _ => return self.dispatch(op, &inputs, args.args(), out),
        };
        match out {
            Some(out) => result.out(out).copy(),
            None => Ok(result),
        }
    }

    /// A tensor from nested lists of numbers.
    fn literal(&self, values: &Value, dtype: DType) -> Result<Tensor> {
        let (mut shape, mut level) = (Shape::default(), vec![values]);
        while let Some(Value::List(first)) = level.first() {
            ensure!(shape.len() < MAX_RANK, Shape, "lists nest deeper than {MAX_RANK}");
            shape.push(first.len());
            let rows = level.iter().map(|value| match value {
                Value::List(row) if row.len() == first.len() => Ok(row),
                _ => Err(error!(Shape, "the lists of one level differ in length")),
            });
            level = rows.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        }
        let mut bytes = Vec::with_capacity(level.len() * dtype.size());
        for value in level {
            let bits = value.number()?.to_bits_checked(dtype)?;
            bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        self.from_bytes(dtype, shape, &bytes)
    }
}

/// Gives each parameter its argument or its default. One that is `None` by default and by value is
/// left out.
fn bind(
    op: Op,
    positional: &[Value],
    keywords: &[(&str, Value)],
) -> Result<Vec<(&'static str, Kind, Value)>> {
    if op.family() == Family::Custom {
        ensure!(keywords.is_empty(), Argument, "a custom op takes no keywords");
        let kind = |value: &Value| match value {
            Value::Float(_) => Kind::Real,
            Value::Int(_) | Value::Dim(_) => Kind::Int,
            Value::Bool(_) => Kind::Flag,
            Value::Str(_) => Kind::DType,
            Value::List(_) => Kind::Ints,
            _ => Kind::Tensor,
        };
        return Ok(positional.iter().map(|it| ("an argument", kind(it), it.clone())).collect());
    }
    let open = || op.params().iter().filter(|param| param.kind() != Kind::Fixed);
    let signature = || open().map(Param::to_string).collect::<Vec<_>>().join(", ");
    let given = positional.len();
    ensure!(given <= open().count(), Argument, "takes ({}), not {given} arguments", signature());
    for (n, (keyword, _)) in keywords.iter().enumerate() {
        let place = open().position(|param| param.name() == *keyword);
        let place =
            place.ok_or_else(|| error!(Argument, "takes ({}), not {keyword}", signature()))?;
        let twice = place < given || keywords[..n].iter().any(|other| other.0 == *keyword);
        ensure!(!twice, Argument, "{keyword} is given twice");
    }
    let mut bound = Vec::new();
    for (n, param) in op.params().iter().enumerate() {
        let keyword = keywords.iter().find(|keyword| keyword.0 == param.name());
        let value = positional.get(n).or(keyword.map(|keyword| &keyword.1)).cloned();
        let value = value.or_else(|| param.default().map(Value::from));
        let value = value.ok_or_else(|| error!(Argument, "{} is missing", param.name()))?;
        let absent = matches!((&value, param.default()), (Value::None, Some(Literal::None)));
        if !absent || param.kind() == Kind::Bound {
            bound.push((param.name(), param.kind(), value));
        }
    }
    Ok(bound)
}

/// Appends one argument to the inputs or to `args`.
fn pack<'a>(
    kind: Kind,
    value: &'a Value,
    inputs: &mut Vec<Input<'a>>,
    args: ArgsBuf,
) -> Result<ArgsBuf> {
    match (kind, value) {
        (Kind::Tensor | Kind::Operand | Kind::Values, Value::Tensor(x)) => {
            inputs.push(Input::Tensor(x))
        }
        (Kind::Operand, Value::Dim(dim)) => inputs.push(Input::Dim(dim)),
        (Kind::Operand | Kind::Fixed, _) => inputs.push(Input::Number(value.number()?)),
        (Kind::Tensors, Value::List(items)) => {
            return items
                .iter()
                .try_fold(args, |args, item| pack(Kind::Tensor, item, inputs, args));
        }
        (Kind::Shape, _) => return Ok(args.dim_shape(&value.integers(1)?)),
        (Kind::Ints, _) => return Ok(args.dim_array(&value.integers(2)?)),
        (Kind::Bound, Value::None) => return Ok(args.int_array(&[])),
        (Kind::Bound, _) => return Ok(args.dim_array(&value.integers(0)?)),
        (Kind::Int, _) => return Ok(args.dim_index(&value.integers(0)?[0])),
        (Kind::Flag, Value::Bool(flag)) => return Ok(args.index(*flag)),
        (Kind::Flag, Value::Int(flag @ 0..=1)) => return Ok(args.index(*flag == 1)),
        (Kind::DType, Value::Str(name)) => return Ok(args.index(name.parse::<DType>()?.code())),
        (Kind::Format, Value::Str(name)) => {
            return Ok(args.index(name.parse::<BlockFormat>()?.code()));
        }
        (Kind::Number, Value::Dim(dim)) => return Ok(args.dim_real(dim).dim_index(dim)),
        (Kind::Real, _) => return Ok(args.real(value.number()?.to_f64())),
        (Kind::Number, _) => return exact_number(args, value.number()?),
        (Kind::Flag, _) => return Err(value.is_not("True or False")),
        (Kind::DType, _) => return Err(value.is_not("the name of a dtype")),
        (Kind::Format, _) => return Err(value.is_not("the name of a block format")),
        (Kind::Tensors, _) => return Err(value.is_not("a list of tensors")),
        _ => return Err(value.is_not("a tensor")),
    }
    Ok(args)
}

impl Value {
    pub(crate) fn number(&self) -> Result<Scalar> {
        Ok(match *self {
            Self::Bool(value) => value.into(),
            Self::Float(value) => value.into(),
            Self::Int(value) => match (i64::try_from(value), u64::try_from(value)) {
                (Ok(value), _) => value.into(),
                (_, Ok(value)) => value.into(),
                _ => (value as f64).into(),
            },
            _ => return Err(self.is_not("a number")),
        })
    }

    /// An integer, or lists of them at most `depth` deep, flattened.
    pub(crate) fn integers(&self, depth: usize) -> Result<Vec<Dim>> {
        match self {
            Self::Int(value) => match i64::try_from(*value) {
                Ok(value) => Ok(vec![value.into()]),
                Err(_) => Err(error!(Argument, "{value} is beyond int64")),
            },
            Self::Dim(dim) => Ok(vec![dim.clone()]),
            Self::List(items) if depth > 0 => {
                let rows =
                    items.iter().map(|it| it.integers(depth - 1)).collect::<Result<Vec<_>>>()?;
                let even = rows.iter().all(|row| row.len() == rows[0].len());
                ensure!(even, Argument, "the lists differ in length");
                Ok(rows.concat())
            }
            _ => Err(self.is_not("an integer")),
        }
    }

    pub(crate) fn is_not(&self, wanted: &str) -> ndkeel_core::Error {
        let found = match self {
            Self::None => "None".into(),
            Self::Bool(value) => (if *value { "True" } else { "False" }).into(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Str(text) => format!("{text:?}"),
            Self::List(_) => "a list".into(),
            Self::Tensor(tensor) => format!("{}{}", tensor.dtype(), tensor.extents()),
            Self::Dim(dim) => dim.to_string(),
        };
        error!(Argument, "expected {wanted}, not {found}")
    }
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Bool(value) => value.into(),
            Literal::Int(value) => value.into(),
            Literal::Real(value) => value.into(),
            Literal::Name(name) => name.into(),
            _ => Self::None,
        }
    }
}

macro_rules! conversions {
    ($($type:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($it: $type) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    bool => |it| Self::Bool(it);
    i32 => |it| Self::Int(it.into());
    i64 => |it| Self::Int(it.into());
    u64 => |it| Self::Int(it.into());
    usize => |it| Self::Int(it as i128);
    f64 => |it| Self::Float(it);
    &str => |it| Self::Str(it.into());
    DType => |it| it.name().into();
    BlockFormat => |it| Self::Str(it.to_string());
    Dim => |it| Self::Dim(it);
    &Integer => |it| Self::Dim(it.into());
    Tensor => |it| Self::Tensor(it);
    &Tensor => |it| Self::Tensor(it.clone());
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
