//! The stack machine that runs an expression's steps. Ops go to the runtime by name, and plain
//! numbers follow Python's arithmetic.

use std::collections::BTreeMap;

use ndkeel::{DType, Runtime, Tensor, Value};
use ndkeel_core::{Error, Result, error};

use crate::expression::{Operator, StackOp};

/// The tensors that an expression may name.
pub(crate) type Inputs<'a> = BTreeMap<&'a str, Tensor>;

pub(crate) fn run(runtime: &Runtime, steps: &[StackOp], inputs: &Inputs) -> Result<Tensor> {
    let (mut stack, mut labels) = (Vec::new(), Vec::new());
    for &step in steps {
        let value = match step {
            StackOp::Integer(value) => Value::Int(value),
            StackOp::Float(value) => Value::Float(value),
            StackOp::Text(text) => text.into(),
            StackOp::Name(name) => look_up(name, inputs)?,
            StackOp::List(count) => Value::List(pop(&mut stack, count)),
            StackOp::Negate => match &pop(&mut stack, 1)[..] {
                x @ [Value::Tensor(_)] => runtime.call("negative", x, &[])?.into(),
                x => arithmetic(Operator::Multiply, &Value::Int(-1), &x[0])?,
            },
            StackOp::Binary(operator) => match &pop(&mut stack, 2)[..] {
                both @ ([Value::Tensor(_), _] | [_, Value::Tensor(_)]) => {
                    runtime.call(op_name(operator), both, &[])?.into()
                }
                both => arithmetic(operator, &both[0], &both[1])?,
            },
            StackOp::Keyword(keyword) => {
                labels.push(keyword);
                continue;
            }
            StackOp::Call { op, positional, keywords } => {
                let named = pop(&mut labels, keywords).into_iter().zip(pop(&mut stack, keywords));
                runtime.call(op, &pop(&mut stack, positional), &named.collect::<Vec<_>>())?.into()
            }
        };
        stack.push(value);
    }
    into_tensor(runtime, stack.pop().expect("an expression has a value"))
}

fn pop<T>(stack: &mut Vec<T>, count: usize) -> Vec<T> {
    stack.split_off(stack.len() - count)
}

fn look_up(name: &str, inputs: &Inputs) -> Result<Value> {
    Ok(match (name, inputs.get(name)) {
        (_, Some(tensor)) => tensor.into(),
        ("True", _) => true.into(),
        ("False", _) => false.into(),
        ("None", _) => Value::None,
        ("inf", _) => f64::INFINITY.into(),
        ("nan", _) => f64::NAN.into(),
        _ if name.parse::<DType>().is_ok() => {
            return Err(error!(NotFound, "unknown name {name}; a dtype is a string: '{name}'"));
        }
        _ => return Err(error!(NotFound, "unknown name {name}; give it as {name}=FILE")),
    })
}

fn op_name(operator: Operator) -> &'static str {
    match operator {
        Operator::Add => "add",
        Operator::Subtract => "subtract",
        Operator::Multiply => "multiply",
        Operator::Divide => "divide",
        Operator::Matmul => "matmul",
    }
}

fn arithmetic(operator: Operator, a: &Value, b: &Value) -> Result<Value> {
    let ((x, whole_x), (y, whole_y)) = (number(a)?, number(b)?);
    let whole = whole_x.zip(whole_y);
    let (real, exact) = match operator {
        Operator::Add => (x + y, whole.map(|(x, y)| x.checked_add(y))),
        Operator::Subtract => (x - y, whole.map(|(x, y)| x.checked_sub(y))),
        Operator::Multiply => (x * y, whole.map(|(x, y)| x.checked_mul(y))),
        Operator::Divide if y != 0.0 => (x / y, None),
        Operator::Divide => return Err(error!(Argument, "division by zero; write inf or nan")),
        Operator::Matmul => return Err(error!(Argument, "`@` takes tensors, not numbers")),
    };
    let Some(exact) = exact else { return Ok(Value::Float(real)) };
    exact.map(Value::Int).ok_or_else(|| error!(Argument, "an integer outgrew 128 bits"))
}

/// A number as a real and, unless it is written as one, as an integer too.
fn number(value: &Value) -> Result<(f64, Option<i128>)> {
    match *value {
        Value::Float(real) => Ok((real, None)),
        Value::Int(whole) => Ok((whole as f64, Some(whole))),
        Value::Bool(truth) => Ok((truth.into(), Some(truth.into()))),
        _ => Err(not_a_tensor("an operand of an operator", value)),
    }
}

/// A plain number as the result gets the dtype that NumPy would give it.
fn into_tensor(runtime: &Runtime, result: Value) -> Result<Tensor> {
    let dtype = match result {
        Value::Tensor(tensor) => return Ok(tensor),
        Value::Bool(_) => DType::Bool,
        Value::Int(_) => DType::I64,
        Value::Float(_) => DType::F64,
        _ => return Err(not_a_tensor("the result", &result)),
    };
    runtime.call("asarray", &[result, dtype.into()], &[])
}

fn not_a_tensor(role: &str, value: &Value) -> Error {
    let what = match value {
        Value::List(_) => "a list; asarray makes a tensor of one",
        Value::Str(_) => "a string",
        _ => "None",
    };
    error!(Argument, "{role} must be a tensor or a number, not {what}")
}
