//! The workspace's development commands, run as `cargo xtask COMMAND`. They are Rust so that they
//! work alike on Linux, macOS and Windows. Each command is one file.

mod bench;
mod card;
mod ci;
mod consumer;
mod cpu_rules;
mod features;
mod fuzz;
mod gpu;
mod links;
mod lint;
mod loom;
mod miri;
mod models;
mod msrv;
mod neon;
mod onnx;
mod python;
mod ranks;
mod semver;
mod shaders;
mod shell;
mod soak;
mod test;
mod tidy;
mod valgrind;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development commands for the ndkeel workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Time ndkeel beside other libraries, and check that the results agree
    Bench(bench::Options),
    /// Pack all that a machine with a GPU and no network needs to check and measure it
    Card,
    /// Run everything that a change must pass
    Ci(ci::Options),
    /// Build and run small projects outside the checkout, from packages and from a git URL
    Consumer(consumer::Options),
    /// Check each crate with no features, and with each feature alone
    Features,
    /// Fuzz the file readers, the expression language and the surface loader
    Fuzz(fuzz::Options),
    /// Run the conformance suite on every GPU adapter, and print a matrix
    Gpu(gpu::Options),
    /// Run rustfmt, clippy and rustdoc, and ruff and mypy on Python source
    Lint,
    /// Check borrows, the constant cache and the thread pool in every interleaving of a few threads
    Loom,
    /// Run the tests of the CPU backend's unsafe modules under Miri
    Miri,
    /// Compare the example programs with PyTorch, on their real weights
    Models(models::Options),
    /// Check the workspace with the minimum Rust version
    Msrv(msrv::Options),
    /// Run the CPU backend's tests for AArch64 under QEMU
    Neon(neon::Options),
    /// Run the ONNX standard's node cases on the CPU and a GPU
    Onnx(onnx::Options),
    /// Build the Python package, and run its tests, the array standard's suite or its benchmarks
    Python(python::Options),
    /// Check collectives and training over MPI, with 1, 2 and 4 processes
    Ranks(ranks::Options),
    /// Check the public API against an earlier commit, with cargo-semver-checks
    Semver(semver::Options),
    /// Translate every shader that the tests generate to SPIR-V, MSL and HLSL
    Shaders(shaders::Options),
    /// Check that memory stays flat over a million ops on each device
    Soak(soak::Options),
    /// Run all tests, and say which could not run on this machine
    Test(test::Options),
    /// Check the crate graph and the layout of the source
    Tidy,
    /// Run the tests of the crates with unsafe host code under Valgrind
    Valgrind(valgrind::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(options) => bench::run(&options),
        Command::Card => card::run(),
        Command::Ci(options) => ci::run(&options),
        Command::Consumer(options) => consumer::run(&options),
        Command::Features => features::run(),
        Command::Fuzz(options) => fuzz::run(&options),
        Command::Gpu(options) => gpu::run(&options),
        Command::Lint => lint::run(),
        Command::Loom => loom::run(),
        Command::Miri => miri::run(),
        Command::Models(options) => models::run(&options),
        Command::Msrv(options) => msrv::run(&options),
        Command::Neon(options) => neon::run(&options),
        Command::Onnx(options) => onnx::run(&options),
        Command::Python(options) => python::run(&options),
        Command::Ranks(options) => ranks::run(&options),
        Command::Semver(options) => semver::run(&options),
        Command::Shaders(options) => shaders::run(&options),
        Command::Soak(options) => soak::run(&options),
        Command::Test(options) => test::run(&options),
        Command::Tidy => tidy::run(),
        Command::Valgrind(options) => valgrind::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
