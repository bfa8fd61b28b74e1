//! ndkeel's side of a row, on its public API.

use anyhow::{Context, Result};
use bench_protocol::{Arg, INPUT, Node, sample};
use ndkeel::ops::Family;
use ndkeel::{DType, Op, Plan, Runtime, Tensor, Value};

use crate::race::{Side, timed};
use crate::work::{Mode, Work};

/// The seed of random ops, so that the reference and the timed form draw the same numbers.
const SEED: u64 = 1;

type Values = Vec<Option<Tensor>>;
type Outcome = ndkeel::Result<Tensor>;
type Evaluator = Box<dyn Fn(&Values) -> Outcome + Send>;

/// The work, ready to be called.
pub(crate) struct Ours {
    rt: Runtime,
    mode: Mode,
    values: Values,
    steps: Vec<(usize, Evaluator)>,
    results: Vec<usize>,
    intermediates: Vec<usize>,
    plan: Option<Plan>,
}

impl Ours {
    pub(crate) fn new(rt: &Runtime, work: &Work, mode: Mode) -> Result<Self> {
        let (nodes, results) = (&work.program.nodes, work.program.results.clone());
        let (mut values, mut steps) = (vec![None; nodes.len()], Vec::new());
        for (n, node) in nodes.iter().enumerate() {
            if node.op == INPUT {
                let (start, end) = node.data.context("an input has no data")?;
                let bytes = &work.payload[start..end];
                values[n] = Some(rt.from_bytes(node.dtype.parse()?, &*node.shape, bytes)?);
            } else if node.setup {
                values[n] = Some(step(rt, node)(&values)?);
            } else {
                steps.push((n, step(rt, node)));
            }
            if work.frozen.contains(&n) {
                values[n] = values[n].take().map(|x| x.freeze()).transpose()?;
            }
        }
        let mut kept = vec![false; nodes.len()];
        results.iter().for_each(|&n| kept[n] = true);
        let intermediates = steps.iter().map(|step| step.0).filter(|&n| !kept[n]).collect();
        rt.seed(SEED);
        Ok(Self { rt: rt.clone(), mode, values, steps, results, intermediates, plan: None })
    }

    /// Runs the work op by op, and notes in it what the peers need: each value's dtype and layout,
    /// and what the random ops drew.
    pub(crate) fn reference(rt: &Runtime, work: &mut Work) -> Result<Self> {
        let mut ours = Self::new(rt, work, Mode::Eager)?;
        ours.call()?;
        work.program.reuse = work.mode == Mode::Replay;
        for (n, node) in work.program.nodes.iter_mut().enumerate() {
            let value = get(&ours.values, n);
            node.dtype = value.dtype().name().into();
            node.shape = value.shape().to_vec();
            node.strides = value.layout().view().strides().to_vec();
            if work.slack.is_finite()
                && Op::named(&node.op).is_ok_and(|op| op.family() == Family::Random)
            {
                let start = work.payload.len();
                work.payload.extend(value.to_bytes()?);
                node.data = Some((start, work.payload.len()));
            }
        }
        Ok(ours)
    }

    /// Does the work once. A GPU may still be at it afterwards.
    pub(crate) fn call(&mut self) -> ndkeel::Result<()> {
        if let Some(plan) = &self.plan {
            return plan.launch();
        }
        if self.mode == Mode::Eager {
            return self.run_steps();
        }
        let (plan, ()) = self.rt.clone().record(|| {
            self.run_steps()?;
            self.intermediates.iter().for_each(|&n| self.values[n] = None);
            Ok(())
        })?;
        plan.launch()?;
        self.plan = (self.mode == Mode::Replay).then_some(plan);
        Ok(())
    }

    /// It as a side of a race. A turn ends when the device has finished.
    pub(crate) fn side(mut self, name: &str) -> Side<'static> {
        Side::new(name, move |calls| {
            timed(|| {
                (0..calls).try_for_each(|_| self.call())?;
                Ok(self.rt.synchronize()?)
            })
        })
    }

    fn run_steps(&mut self) -> ndkeel::Result<()> {
        self.steps.iter().for_each(|step| self.values[step.0] = None);
        for (n, step) in &self.steps {
            self.values[*n] = Some(step(&self.values)?);
        }
        Ok(())
    }

    /// The compared elements of each result.
    pub(crate) fn samples(&self) -> Result<Vec<Vec<f64>>> {
        let samples = |x: &Tensor| {
            Ok(match x.dtype() {
                DType::F32 => sample(&x.to_vec::<f32>()?).collect(),
                _ => sample(&x.astype(DType::F64)?.to_vec::<f64>()?).collect(),
            })
        };
        self.results.iter().map(|&n| samples(get(&self.values, n))).collect()
    }
}

fn get(values: &Values, n: usize) -> &Tensor {
    values[n].as_ref().expect("a node comes after its operands")
}

/// The methods that a user would call, for the rows that time the cost of a call.
fn unary(op: &str) -> Option<fn(&Tensor) -> Outcome> {
    Some(match op {
        "abs" => Tensor::abs,
        "ceil" => Tensor::ceil,
        "exp" => Tensor::exp,
        "floor" => Tensor::floor,
        "max" => |x| x.max(..),
        "mean" => |x| x.mean(..),
        "min" => |x| x.min(..),
        "negative" => Tensor::negative,
        "relu" => Tensor::relu,
        "sigmoid" => Tensor::sigmoid,
        "sqrt" => Tensor::sqrt,
        "square" => Tensor::square,
        "sum" => |x| x.sum(..),
        "tanh" => Tensor::tanh,
        _ => return None,
    })
}

fn binary(op: &str) -> Option<fn(&Tensor, &Tensor) -> Outcome> {
    Some(match op {
        "add" => |a, b| a.add(b),
        "divide" => |a, b| a.divide(b),
        "matmul" => Tensor::matmul,
        "maximum" => |a, b| a.maximum(b),
        "minimum" => |a, b| a.minimum(b),
        "multiply" => |a, b| a.multiply(b),
        "subtract" => |a, b| a.subtract(b),
        _ => return None,
    })
}

fn step(rt: &Runtime, node: &Node) -> Evaluator {
    match (&node.args[..], unary(&node.op), binary(&node.op)) {
        (&[Arg::Value { value: x }], Some(method), _) => Box::new(move |v| method(get(v, x))),
        (&[Arg::Value { value: a }, Arg::Value { value: b }], _, Some(method)) => {
            Box::new(move |v| method(get(v, a), get(v, b)))
        }
        _ => {
            let (rt, Node { op, args, into, .. }) = (rt.clone(), node.clone());
            Box::new(move |v| {
                let args: Vec<_> = args.iter().map(|arg| by_name(arg, v)).collect();
                match into.map(|n| get(v, n)) {
                    Some(out) => rt.call_into(out, &op, &args, &[]).map(|()| out.clone()),
                    None => rt.call(&op, &args, &[]),
                }
            })
        }
    }
}

fn by_name(arg: &Arg, values: &Values) -> Value {
    match arg {
        Arg::None => Value::None,
        Arg::Bool(flag) => (*flag).into(),
        Arg::Int(number) => (*number).into(),
        Arg::Float(number) => (*number).into(),
        Arg::DType(name) => name.as_str().into(),
        Arg::List(items) => Value::List(items.iter().map(|item| by_name(item, values)).collect()),
        Arg::Value { value } => get(values, *value).into(),
    }
}
