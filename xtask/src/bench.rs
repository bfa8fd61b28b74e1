//! `cargo xtask bench`: builds and runs the harness in `benches/`, which reads the arguments.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, command};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// A filter and options; `--help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(Options { arguments }: &Options) -> Result<()> {
    shell::run(&mut harness(arguments))
}

/// The command that runs the harness, with the GPU backend only if the arguments name a GPU.
pub(crate) fn harness(arguments: &[OsString]) -> Command {
    let mut cargo = command(
        "cargo run --release --manifest-path benches/Cargo.toml --package bench-harness \
         --target-dir target/bench/default",
    );
    let mut words = arguments.iter().filter_map(|word| word.to_str());
    if words.any(|word| word.trim_start_matches("--device=").starts_with("gpu")) {
        cargo.arg("--features=gpu");
    }
    cargo.arg("--").args(arguments);
    cargo
}
