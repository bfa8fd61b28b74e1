//! The workspace's development commands, run as `cargo xtask COMMAND`. They are Rust so that they
//! work alike on Linux, macOS and Windows. Each command is one file.

mod ci;
mod lint;
mod shell;
mod test;
mod tidy;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development commands for the ndkeel workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Run everything that a change must pass: tidy, lint and test
    Ci(ci::Options),
    /// Run rustfmt, clippy and rustdoc, and ruff and mypy on Python source
    Lint,
    /// Run all tests, and say which could not run on this machine
    Test(test::Options),
    /// Check the crate graph and the layout of the source
    Tidy,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Ci(options) => ci::run(&options),
        Command::Lint => lint::run(),
        Command::Test(options) => test::run(&options),
        Command::Tidy => tidy::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
