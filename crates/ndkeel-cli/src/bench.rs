//! `ndkeel bench`: a few seconds of measurement that say what a device is worth, in a form that can
//! be pasted into a report. Every workload is float32, and its result is checked.

use ndkeel::{DType, Runtime, Tensor, Value};
use ndkeel_core::{Result, ensure};
use serde_json::json;

use crate::{devices, timing};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    device: devices::Choice,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Use only the smallest sizes, which fit in a cache
    #[arg(long)]
    quick: bool,
}

/// Vector lengths. The last, 256 MiB an operand, is past any cache and within any GPU's memory.
const LENGTHS: [usize; 4] = [1 << 18, 1 << 22, 1 << 24, 1 << 26];
/// The sides of square matrices.
const SIDES: [usize; 5] = [128, 512, 1024, 2048, 4096];
/// Sizes grow until one launch takes this many seconds, so that a slow device finishes too.
const LONG_LAUNCH: f64 = 0.05;

/// The launch cost is measured on this many ops, each of a length whose arithmetic is negligible.
const SMALL_OPS: usize = 1000;
const SMALL_LENGTH: usize = 16;

const SOFTWARE: &str = "This is a software adapter: its shaders run on the processor, \
    and these figures say nothing about any GPU.";

struct Figure {
    name: &'static str,
    workload: String,
    /// Of one launch, waited for.
    seconds: f64,
    value: f64,
    unit: &'static str,
}

pub(crate) fn report(options: &Options) -> Result<String> {
    // An op that fell back to the host would pass for the device's own.
    let runtime = options.device.open(Runtime::builder().strict(true))?;
    let sizes = if options.quick { 1 } else { usize::MAX };
    let grow = |ladder: &[usize], measure: &dyn Fn(usize) -> Result<Figure>| -> Result<Figure> {
        let mut larger = ladder[1..].iter().take(sizes - 1);
        let mut figure = measure(ladder[0])?;
        while let Some(&size) = larger.next().filter(|_| figure.seconds < LONG_LAUNCH) {
            figure = measure(size)?;
        }
        Ok(figure)
    };
    let mut figures = vec![
        grow(&LENGTHS, &|len| bandwidth(&runtime, "copy", 1, len, 1.0))?,
        grow(&LENGTHS, &|len| bandwidth(&runtime, "add", 2, len, 2.0))?,
        grow(&LENGTHS, &|len| bandwidth(&runtime, "sum", 1, len, len as f32))?,
        grow(&SIDES, &|side| matmul(&runtime, side))?,
    ];
    figures.extend(launch_costs(&runtime)?);
    Ok(if options.json { as_json(&runtime, &figures) } else { as_table(&runtime, &figures) })
}

/// Times one op on tensors of ones, and checks that its result holds only `expected`.
fn time_op(
    runtime: &Runtime,
    op: &str,
    operands: usize,
    shape: &[usize],
    expected: f32,
) -> Result<(f64, Tensor)> {
    let ones = (0..operands).map(|_| runtime.ones(shape, DType::F32).map(Value::from));
    let ones = ones.collect::<Result<Vec<_>>>()?;
    let (plan, result) = runtime.record(|| runtime.call(op, &ones, &[]))?;
    plan.launch()?;
    let seconds = timing::fastest(runtime, || plan.launch())?;
    check(op, &result, expected)?;
    Ok((seconds, result))
}

fn check(op: &str, result: &Tensor, expected: f32) -> Result<()> {
    // A long sum may round, but by far less than this.
    let right = |&value: &f32| (value - expected).abs() <= 1e-4 * expected;
    ensure!(
        result.to_vec::<f32>()?.iter().all(right),
        Unsupported,
        "{op} gives a wrong result on this device; `ndkeel check` tells more"
    );
    Ok(())
}

fn bandwidth(
    runtime: &Runtime,
    op: &'static str,
    operands: usize,
    len: usize,
    expected: f32,
) -> Result<Figure> {
    let (seconds, result) = time_op(runtime, op, operands, &[len], expected)?;
    let bytes = (operands * len + result.len()) * DType::F32.size();
    let workload = format!("{} MiB an operand", (len * DType::F32.size()) >> 20);
    Ok(Figure { name: op, workload, seconds, value: bytes as f64 / seconds / 1e9, unit: "GB/s" })
}

fn matmul(runtime: &Runtime, side: usize) -> Result<Figure> {
    let (seconds, _) = time_op(runtime, "matmul", 2, &[side, side], side as f32)?;
    let value = 2.0 * (side as f64).powi(3) / seconds / 1e9;
    Ok(Figure {
        name: "matmul",
        workload: format!("{side} x {side}"),
        seconds,
        value,
        unit: "GFLOP/s",
    })
}

/// Small independent additions: one in a launch, many in a launch, and many called eagerly.
fn launch_costs(runtime: &Runtime) -> Result<[Figure; 3]> {
    let x = runtime.ones([SMALL_LENGTH], DType::F32)?;
    let outputs = (0..SMALL_OPS).map(|_| runtime.zeros([SMALL_LENGTH], DType::F32));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let measure = |name, ops: usize, recorded: bool| {
        let outputs = &outputs[..ops];
        outputs.iter().try_for_each(|out| out.assign(0.0))?;
        let add = || outputs.iter().try_for_each(|out| x.out(out).add(&x).map(drop));
        let plan = recorded.then(|| runtime.record(add)).transpose()?;
        let run = || plan.as_ref().map_or_else(add, |(plan, ())| plan.launch());
        run()?;
        let seconds = timing::fastest(runtime, run)?;
        check("add", &outputs[ops - 1], 2.0)?;
        let workload = format!("{ops} x add of {SMALL_LENGTH}");
        Ok(Figure { name, workload, seconds, value: seconds / ops as f64 * 1e9, unit: "ns/op" })
    };
    Ok([
        measure("launch", 1, true)?,
        measure("batched", SMALL_OPS, true)?,
        measure("eager", SMALL_OPS, false)?,
    ])
}

fn as_table(runtime: &Runtime, figures: &[Figure]) -> String {
    let (version, device) = (env!("CARGO_PKG_VERSION"), runtime.device());
    let mut text = format!("ndkeel {version} on {device}: {}\n", runtime.description());
    if devices::is_software_gpu(device) {
        text += &format!("{SOFTWARE}\n");
    }
    if cfg!(debug_assertions) {
        text += "This is a debug build; a release build is much faster.\n";
    }
    for Figure { name, workload, value, unit, .. } in figures {
        text += &format!("{name:8} {workload:20} {value:10.2} {unit}\n");
    }
    text
}

fn as_json(runtime: &Runtime, figures: &[Figure]) -> String {
    let results = figures.iter().map(|Figure { name, workload, seconds, value, unit }| {
        json!({"name": name, "workload": workload, "seconds": seconds, "value": value, "unit": unit})
    });
    let report = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "debug_build": cfg!(debug_assertions),
        "device": runtime.device().to_string(),
        "description": runtime.description(),
        "software_adapter": devices::is_software_gpu(runtime.device()),
        "results": results.collect::<Vec<_>>(),
    });
    format!("{report:#}\n")
}
