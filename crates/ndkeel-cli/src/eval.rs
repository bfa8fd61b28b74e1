//! `ndkeel eval`: an expression over tensor files, recorded and launched as one batch.

use std::path::PathBuf;

use ndkeel::Runtime;
use ndkeel_core::Result;
use tracing::info_span;

use crate::inputs::{self, Input};
use crate::trace::Trace;
use crate::{devices, expression, machine, note, timing};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A subset of Python, such as "softmax(x @ w + 1, axis=-1)"; `ndkeel ops` lists the ops
    #[arg(value_name = "EXPR", allow_hyphen_values = true, value_parser = not_an_option)]
    expression: String,
    /// The tensor for a name: x=x.npy, x=x.npz:KEY, x=x.safetensors:KEY or x=x.gguf:KEY
    #[arg(value_name = "NAME=FILE")]
    inputs: Vec<Input>,
    /// Save the result as .npy, .npz or .safetensors instead of printing it
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    #[command(flatten)]
    device: devices::Choice,
    /// The seed of the random ops
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The most memory that the device may hold; K, M and G are powers of 1024
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
    /// Fail when the device cannot run an op, instead of running it on the host
    #[arg(long)]
    strict: bool,
    /// Replay the batch, and print the seconds of the fastest launch on standard error
    #[arg(long)]
    time: bool,
    /// Print each job's wave, device and kernel on standard error
    #[arg(long)]
    explain: bool,
    /// Write a trace that Perfetto and chrome://tracing open
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// An expression may start with a minus, but a mistyped option is still bad usage.
fn not_an_option(text: &str) -> Result<String, &'static str> {
    let word = text.strip_prefix("--").and_then(|rest| rest.split('=').next());
    match word {
        Some(word) if word.len() > 1 && word.chars().all(|c| c.is_alphabetic() || c == '-') => {
            Err("there is no such option")
        }
        _ => Ok(text.to_owned()),
    }
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 0), ("K", 10), ("M", 20), ("G", 30)];
    let shift = units.iter().find(|row| row.0 == unit.strip_suffix("iB").unwrap_or(unit));
    let parts = digits.parse::<usize>().ok().zip(shift);
    let bytes = parts.and_then(|(count, (_, shift))| count.checked_mul(1 << shift));
    bytes.ok_or("expected a number of bytes, such as 1000000 or 512M")
}

pub(crate) fn report(options: &Options) -> Result<String> {
    let Some(path) = &options.trace else { return evaluate(options) };
    let trace = Trace::install()?;
    // The trace of a run that failed is worth having too.
    let (output, written) = (evaluate(options), trace.write(path));
    output.and_then(|output| written.map(|()| output))
}

fn evaluate(options: &Options) -> Result<String> {
    let steps = expression::parse(&options.expression)?;
    options.output.iter().try_for_each(ndkeel_io::check_extension)?;
    let mut builder = Runtime::builder().seed(options.seed).strict(options.strict);
    if let Some(bytes) = options.memory_limit {
        builder = builder.memory_limit(bytes);
    }
    let runtime = info_span!("open").in_scope(|| options.device.open(builder))?;
    let inputs = inputs::load(&runtime, &options.inputs)?;
    let record = || runtime.record(|| machine::run(&runtime, &steps, &inputs));
    let (plan, result) = info_span!("record").in_scope(record)?;
    if options.explain {
        note(plan.explain());
    }
    plan.launch()?;
    // A GPU reports a bad index here, and not as a failure to save.
    info_span!("wait").in_scope(|| runtime.synchronize())?;

    // Taken before any replay, which would draw new random numbers and repeat in-place ops.
    let output = info_span!("output").in_scope(|| match &options.output {
        Some(path) => ndkeel_io::save(path, &result).map(|()| String::new()),
        None => result.to_text().map(|text| text + "\n"),
    })?;
    if options.time {
        note(format_args!("time: {:.9}", timing::fastest(&runtime, || plan.launch())?));
    }
    Ok(output)
}
