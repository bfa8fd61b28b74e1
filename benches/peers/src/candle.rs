//! candle. Each node is looked up once, so a call pays only for candle's own methods. candle
//! cannot write into a given tensor, so it always allocates its results.

use anyhow::{Context, Result, bail};
use bench_protocol::{INPUT, Node, sample};
use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::{Linear, Module, ops};

use crate::{Peer, Row};

type Outcome = candle_core::Result<Tensor>;
type Evaluator = Box<dyn Fn(&Values) -> Outcome>;

/// The default of the norms.
const EPS: f32 = 1e-5;

struct Values(Vec<Option<Tensor>>);

impl std::ops::Index<usize> for Values {
    type Output = Tensor;

    fn index(&self, node: usize) -> &Tensor {
        self.0[node].as_ref().expect("a node comes after its operands")
    }
}

struct Candle {
    values: Values,
    /// Each timed node, and the value that it sets.
    steps: Vec<(usize, Evaluator)>,
    /// The values that a call makes anew.
    made: Vec<usize>,
    drawn: Vec<(usize, Tensor)>,
    results: Vec<usize>,
}

pub(crate) fn prepare(row: &Row) -> Result<Box<dyn Peer>> {
    let nodes = &row.work.nodes;
    let (mut values, mut steps) = (Values(vec![None; nodes.len()]), Vec::new());
    let (mut made, mut drawn) = (Vec::new(), Vec::new());
    for (n, node) in nodes.iter().enumerate() {
        let given = || -> Result<Tensor> {
            Ok(Tensor::from_raw_buffer(row.bytes(n)?, dtype(node)?, &node.shape, &Cpu)?)
        };
        if node.op == INPUT {
            values.0[n] = Some(given()?);
        } else if node.setup {
            values.0[n] = Some(step(node, nodes)?(&values)?);
        } else {
            steps.push((node.into.unwrap_or(n), step(node, nodes)?));
            made.extend(node.into.is_none().then_some(n));
            drawn.extend(node.data.map(|_| given()).transpose()?.map(|draw| (n, draw)));
        }
    }
    Ok(Box::new(Candle { values, steps, made, drawn, results: row.work.results.clone() }))
}

impl Peer for Candle {
    fn call(&mut self) -> Result<()> {
        for &node in &self.made {
            self.values.0[node] = None;
        }
        for (node, step) in &self.steps {
            self.values.0[*node] = Some(step(&self.values)?);
        }
        Ok(())
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        for (node, step) in &self.steps {
            let drawn = self.drawn.iter().find(|draw| draw.0 == *node);
            let value = drawn.map_or_else(|| step(&self.values), |draw| Ok(draw.1.clone()))?;
            self.values.0[*node] = Some(value);
        }
        let mut samples = Vec::new();
        for &node in &self.results {
            let result = self.values[node].flatten_all()?.to_dtype(DType::F64)?;
            samples.extend(sample(&result.to_vec1::<f64>()?));
        }
        Ok(samples)
    }

    fn version(&self) -> String {
        crate::locked("candle-core")
    }
}

fn dtype(node: &Node) -> Result<DType> {
    Ok(match &*node.dtype {
        "bool" => DType::U8,
        "int32" => DType::I32,
        "int64" => DType::I64,
        "float32" => DType::F32,
        "float64" => DType::F64,
        other => bail!("{other} is not mapped to candle"),
    })
}

fn unary(op: &str) -> Option<fn(&Tensor) -> Outcome> {
    Some(match op {
        "abs" => Tensor::abs,
        "ceil" => Tensor::ceil,
        "erf" => Tensor::erf,
        "exp" => Tensor::exp,
        "floor" => Tensor::floor,
        "gelu" => Tensor::gelu_erf,
        "log" => Tensor::log,
        "matrix_transpose" => Tensor::t,
        "max" => Tensor::max_all,
        "mean" => Tensor::mean_all,
        "min" => Tensor::min_all,
        "negative" => Tensor::neg,
        "relu" => Tensor::relu,
        "sigmoid" => ops::sigmoid,
        "sin" => Tensor::sin,
        "softmax" => ops::softmax_last_dim,
        "sqrt" => Tensor::sqrt,
        "square" => Tensor::sqr,
        "sum" => Tensor::sum_all,
        "tanh" => Tensor::tanh,
        _ => return None,
    })
}

fn binary(op: &str) -> Option<fn(&Tensor, &Tensor) -> Outcome> {
    Some(match op {
        "add" => Tensor::add,
        "divide" => Tensor::div,
        "linear" => |x, weight| x.matmul(&weight.t()?),
        "matmul" => Tensor::matmul,
        "maximum" => |a, b| a.maximum(b),
        "minimum" => |a, b| a.minimum(b),
        "multiply" => Tensor::mul,
        "rms_norm" => |x, weight| ops::rms_norm(x, weight, EPS),
        "subtract" => Tensor::sub,
        _ => return None,
    })
}

/// An argument as the patterns of [`step`] see it.
#[derive(Clone, Copy)]
enum Arg {
    /// A tensor.
    T(usize),
    /// A number.
    N(f64),
    Other,
}

fn step(node: &Node, nodes: &[Node]) -> Result<Evaluator> {
    use Arg::{N, Other, T};
    let arg = |n| node.operand(n).map(T).or(node.number(n).map(N)).unwrap_or(Other);
    let args: Vec<_> = (0..node.args.len()).map(arg).collect();
    let (shape, dtype) = (node.shape.clone(), dtype(node)?);
    let unknown = || format!("{}{:?} is not mapped to candle", node.op, node.args);
    Ok(match (&*node.op, &args[..]) {
        (op, &[T(x)]) => {
            let method = unary(op).with_context(unknown)?;
            Box::new(move |v| method(&v[x]))
        }
        // candle multiplies only matrices whose rows or columns are contiguous.
        ("matmul", &[T(a), T(b)]) if [a, b].iter().any(|&x| !nodes[x].strides.contains(&1)) => {
            Box::new(move |v| v[a].contiguous()?.matmul(&v[b].contiguous()?))
        }
        (op, &[T(a), T(b)]) => {
            let method = binary(op).with_context(unknown)?;
            Box::new(move |v| method(&v[a], &v[b]))
        }
        ("add", &[T(x), N(term)]) => Box::new(move |v| &v[x] + term),
        ("divide", &[T(x), N(divisor)]) => Box::new(move |v| &v[x] / divisor),
        ("greater", &[T(x), N(bound)]) => Box::new(move |v| v[x].gt(bound)),
        ("axpy", &[N(alpha), T(x), T(y)]) => Box::new(move |v| &v[y] + (&v[x] * alpha)?),
        ("where", &[T(mask), T(x), N(0.0)]) => {
            let zeros = Tensor::zeros(shape, dtype, &Cpu)?;
            Box::new(move |v| v[mask].where_cond(&v[x], &zeros))
        }
        ("sum", &[T(x), N(axis)]) => Box::new(move |v| v[x].sum(axis as usize)),
        ("squeeze", &[T(x), N(axis)]) => Box::new(move |v| v[x].squeeze(axis as usize)),
        ("narrow", &[T(x), N(axis), N(start), N(len)]) => {
            Box::new(move |v| v[x].narrow(axis as usize, start as usize, len as usize))
        }
        ("take", &[T(x), T(rows), N(axis)]) => {
            Box::new(move |v| v[x].index_select(&v[rows], axis as usize))
        }
        ("linear", &[T(x), T(weight), T(bias)]) => {
            Box::new(move |v| Linear::new(v[weight].clone(), Some(v[bias].clone())).forward(&v[x]))
        }
        ("layer_norm", &[T(x), T(weight), T(bias)]) => {
            Box::new(move |v| ops::layer_norm(&v[x], &v[weight], &v[bias], EPS))
        }
        ("random_integers", &[_, N(low), N(high), ..]) => {
            Box::new(move |_| Tensor::rand(low as f32, high as f32, &*shape, &Cpu)?.to_dtype(dtype))
        }
        ("random_bernoulli", &[_, N(chance), ..]) => {
            Box::new(move |_| Tensor::rand(0f32, 1f32, &*shape, &Cpu)?.lt(chance)?.to_dtype(dtype))
        }
        _ => bail!(unknown()),
    })
}
