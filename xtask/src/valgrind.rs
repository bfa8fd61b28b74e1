//! `cargo xtask valgrind`: the tests of the crates with `unsafe` host code, under Memcheck.

use anyhow::{Context, Result};

use crate::shell::{self, command};

/// Threads that outlive `main`, such as a pool's, leave blocks that are only "possibly" lost. Fair
/// scheduling keeps a spinning thread from starving the one that it waits for.
const RUNNER: &str = "target.'cfg(all())'.runner = 'valgrind --quiet --error-exitcode=1 \
                      --fair-sched=yes --leak-check=full --show-leak-kinds=definite,indirect \
                      --errors-for-leak-kinds=definite,indirect'";

/// Valgrind 3.19 gets two AVX comparisons wrong for NaN (`_CMP_EQ_UQ` and `_CMP_NEQ_OQ`), which
/// these tests notice. They work on registers alone.
const MISJUDGED: &str = "loops::accuracy";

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
    eprintln!("leaving out {MISJUDGED}: Valgrind compares NaN wrongly in AVX registers");
    shell::run(test.args(["--config", RUNNER, "--", "--skip", MISJUDGED]).args(&options.filter))
}
