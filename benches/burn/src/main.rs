//! The worker that runs burn's wgpu backend, on the adapter that wgpu prefers. burn fixes a
//! tensor's rank in its type, so every value is a matrix here. It always allocates its results.

use anyhow::{Context, Result, bail, ensure};
use bench_protocol::{INPUT, Node, Peer, Row, locked, sample, serve};
use burn::tensor::{
    DType, Device, DeviceKind, Graph, Int, Tensor, TensorData, activation, capture,
};

#[derive(Clone)]
enum Value {
    Float(Tensor<2>),
    Int(Tensor<2, Int>),
}

type Evaluator = Box<dyn Fn(&[Option<Value>]) -> Value>;

/// Does the work once, and gives its results.
type Pass = Box<dyn FnMut() -> Vec<Value>>;

enum Form {
    Eager(Pass, Vec<Value>),
    Captured(Graph<Vec<Value>, Pass>),
}

struct Burn {
    device: Device,
    form: Form,
}

fn main() -> Result<()> {
    serve(|peer, row| {
        let (nodes, device) = (&row.work.nodes, Device::wgpu(DeviceKind::DefaultDevice));
        let (mut values, mut steps) = (vec![None; nodes.len()], Vec::new());
        for (n, node) in nodes.iter().enumerate() {
            if node.op == "matrix_transpose" {
                values[n] = Some(step(node)?(&values));
            } else if node.op == INPUT || node.setup {
                values[n] = Some(upload(row, n, &device)?);
            } else {
                steps.push((n, step(node)?));
            }
        }
        let wanted = row.work.results.clone();
        let run: Pass = Box::new(move || {
            for (node, step) in &steps {
                values[*node] = Some(step(&values));
            }
            let results = wanted.iter().flat_map(|&node| values[node].clone()).collect();
            steps.iter().for_each(|step| values[step.0] = None);
            results
        });
        let form = match peer {
            "burn-graph" => Form::Captured(capture(&device, run)),
            _ => Form::Eager(run, Vec::new()),
        };
        let replays = !matches!(&form, Form::Captured(graph) if !graph.is_hardware());
        ensure!(replays, "burn captured no graph on this device");
        Ok(Box::new(Burn { device, form }))
    })
}

impl Peer for Burn {
    #[expect(unsafe_code)]
    fn call(&mut self) -> Result<()> {
        match &mut self.form {
            Form::Eager(run, results) => {
                results.clear();
                *results = run();
            }
            // SAFETY: the closure owns every input, and only this thread uses the device.
            Form::Captured(graph) => _ = unsafe { graph.replay() },
        }
        // Otherwise fusion would skip a call whose results the next one drops.
        Ok(self.device.flush()?)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.device.sync()?)
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        self.call()?;
        let mut samples = Vec::new();
        let results = match &self.form {
            Form::Eager(_, results) => results,
            Form::Captured(graph) => graph.output(),
        };
        for result in results {
            let data = match result.clone() {
                Value::Float(x) => x.into_data(),
                Value::Int(x) => x.into_data(),
            };
            samples.extend(sample(&data.iter::<f64>().collect::<Vec<_>>()));
        }
        Ok(samples)
    }

    fn version(&self) -> String {
        locked("burn")
    }
}

/// An input, or a view of one. burn's slices are copies, so a view with gaps arrives dense.
fn upload(row: &Row, n: usize, device: &Device) -> Result<Value> {
    let (node, stored) = (&row.work.nodes[n], row.bytes(row.base(n))?);
    let dtype = match &*node.dtype {
        "float32" => DType::F32,
        "float64" => DType::F64,
        "int32" => DType::I32,
        other => bail!("{other} is not mapped to burn"),
    };
    let gap = stored.len() / node.elements();
    let bytes = stored.chunks(gap).flat_map(|element| &element[..dtype.size()]).copied().collect();
    let columns = node.shape.last().copied().unwrap_or(1);
    let data = TensorData::from_bytes_vec(bytes, [node.elements() / columns, columns], dtype);
    Ok(match dtype {
        DType::I32 => Value::Int(Tensor::from_data(data, (device, dtype))),
        _ => Value::Float(Tensor::from_data(data, (device, dtype))),
    })
}

/// The ops that floats and integers share, as a function of the operands.
macro_rules! shared {
    ($node:expr, $tensor:ty) => {{
        let method: Option<fn($tensor, &dyn Fn() -> $tensor) -> $tensor> =
            match (&*$node.op, $node.number(1)) {
                ("add", _) => Some(|a, b| a + b()),
                ("subtract", _) => Some(|a, b| a - b()),
                ("multiply", _) => Some(|a, b| a * b()),
                ("maximum", _) => Some(|a, b| a.max_pair(b())),
                ("minimum", _) => Some(|a, b| a.min_pair(b())),
                ("matrix_transpose", _) => Some(|x, _| x.transpose()),
                ("sum", Some(0.0)) => Some(|x, _| x.sum_dim(0)),
                ("sum", Some(1.0)) => Some(|x, _| x.sum_dim(1)),
                ("sum", None) => Some(|x, _| x.sum().unsqueeze()),
                ("max", None) => Some(|x, _| x.max().unsqueeze()),
                ("min", None) => Some(|x, _| x.min().unsqueeze()),
                _ => None,
            };
        method
    }};
}

fn of_floats(op: &str) -> Option<fn(Tensor<2>, &dyn Fn() -> Tensor<2>) -> Tensor<2>> {
    Some(match op {
        "abs" => |x, _| x.abs(),
        "ceil" => |x, _| x.ceil(),
        "divide" => |a, b| a / b(),
        "exp" => |x, _| x.exp(),
        "floor" => |x, _| x.floor(),
        "gelu" => |x, _| activation::gelu(x),
        "matmul" => |a, b| a.matmul(b()),
        "mean" => |x, _| x.mean().unsqueeze(),
        "negative" => |x, _| -x,
        "relu" => |x, _| activation::relu(x),
        "sigmoid" => |x, _| activation::sigmoid(x),
        "softmax" => |x, _| activation::softmax(x, 1),
        "sqrt" => |x, _| x.sqrt(),
        "square" => |x, _| x.square(),
        "tanh" => |x, _| x.tanh(),
        _ => return None,
    })
}

fn step(node: &Node) -> Result<Evaluator> {
    let unknown = || format!("{}{:?} is not mapped to burn", node.op, node.args);
    let first = node.operand(0).with_context(unknown)?;
    let second = node.operand(1).unwrap_or(first);
    Ok(if node.dtype == "int32" {
        let method = shared!(node, Tensor<2, Int>).with_context(unknown)?;
        let get = |values: &[Option<Value>], n: usize| match &values[n] {
            Some(Value::Int(x)) => x.clone(),
            _ => unreachable!("an op's operands have its dtype"),
        };
        Box::new(move |v| Value::Int(method(get(v, first), &|| get(v, second))))
    } else {
        let method = shared!(node, Tensor<2>).or(of_floats(&node.op)).with_context(unknown)?;
        let get = |values: &[Option<Value>], n: usize| match &values[n] {
            Some(Value::Float(x)) => x.clone(),
            _ => unreachable!("an op's operands have its dtype"),
        };
        Box::new(move |v| Value::Float(method(get(v, first), &|| get(v, second))))
    })
}
