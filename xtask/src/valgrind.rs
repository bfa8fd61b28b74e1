//! `cargo xtask valgrind`: the tests of the crates with `unsafe` host code, under Memcheck.

use anyhow::{Context, Result};

use crate::shell::{self, command};

/// Threads that outlive `main`, such as a pool's, leave blocks that are only "possibly" lost. Fair
/// scheduling keeps a spinning thread from starving the one that it waits for.
const RUNNER: &str = "target.'cfg(all())'.runner = 'valgrind --quiet --error-exitcode=1 \
                      --fair-sched=yes --leak-check=full --show-leak-kinds=definite,indirect \
                      --errors-for-leak-kinds=definite,indirect'";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A package to test; may be repeated
    #[arg(short, long, default_values = ["ndkeel-memory", "ndkeel-cpu"])]
    package: Vec<String>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    shell::read(&mut command("valgrind --version"))
        .context("this needs valgrind; on Debian or Ubuntu: sudo apt-get install valgrind")?;
    let mut test = command("cargo test --tests --no-fail-fast");
    for package in &options.package {
        test.args(["--package", package]);
    }
    shell::run(test.args(["--config", RUNNER, "--"]).args(&options.filter))
}
