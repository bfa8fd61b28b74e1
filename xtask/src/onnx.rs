//! `cargo xtask onnx`: the standard's node cases, which the onnx Python package generates.

use anyhow::{Context, Result};

use crate::shell::{self, command};

const FOLDER: &str = "target/onnx-cases";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the cases whose names contain this
    #[arg(default_value = "")]
    filter: String,
    /// The devices to run on
    #[arg(long, value_delimiter = ',', default_value = "cpu,gpu")]
    device: Vec<String>,
    /// Also count the cases that ONNX Runtime passes
    #[arg(long)]
    peer: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut generate = command(&format!("python3 xtask/onnx/cases.py {FOLDER}"));
    shell::run(generate.args(options.peer.then_some("--peer")))
        .context("run `pip install onnx`, and onnxruntime for --peer")?;
    options.device.iter().try_for_each(|device| {
        let mut check =
            command(&format!("cargo run --package ndkeel-onnx --example cases -- {FOLDER}"));
        shell::run(check.args([device, &options.filter]))
    })
}
