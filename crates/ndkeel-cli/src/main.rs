//! The `ndkeel` command: the runtime without a line of Rust, for trying an op, comparing with
//! another library, or finding out what a machine can do. Each subcommand is one module, which
//! returns its output as text.

mod bench;
mod check;
mod devices;
mod eval;
mod expression;
mod inputs;
mod inspect;
mod machine;
mod ops;
mod run;
mod settings;
mod timing;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use ndkeel_core::{Result, error};

/// Tensor ops on the CPU and on any GPU.
#[derive(Parser)]
#[command(name = "ndkeel", version)]
enum Command {
    /// Evaluate an expression over tensor files, as one batch
    Eval(eval::Options),
    /// Run an ONNX model on tensor files
    Run(run::Options),
    /// Describe an ONNX, GGUF or tensor file
    Inspect(inspect::Options),
    /// List the CPU and the GPUs
    Devices(devices::Options),
    /// List the ops
    Ops(ops::Options),
    /// Check a device against a float64 reference
    Check(check::Options),
    /// Measure a device's bandwidth, arithmetic and launch cost
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let output = match Command::parse() {
        Command::Eval(options) => eval::report(&options),
        Command::Run(options) => run::report(&options),
        Command::Inspect(options) => inspect::report(&options),
        Command::Devices(options) => devices::report(&options),
        Command::Ops(options) => Ok(ops::report(&options)),
        Command::Check(options) => check::report(&options),
        Command::Bench(options) => bench::report(&options),
    };
    match output.and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Unlike `print!`, this does not panic when a reader such as `head` has seen enough.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Io, "standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

/// A line on standard error. If that fails, there is nowhere left to say so.
fn note(line: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
