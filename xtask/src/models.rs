//! `cargo xtask models`: the example programs with their real weights, against PyTorch. The
//! benchmarks' harness does it, since that sets the peers up.

use anyhow::Result;

use crate::{bench, shell};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// cpu, gpu or gpu:N
    #[arg(long, default_value = "cpu")]
    device: String,
}

pub(crate) fn run(Options { device }: &Options) -> Result<()> {
    shell::run(&mut bench::harness(&["--models".into(), "--device".into(), device.into()]))
}
