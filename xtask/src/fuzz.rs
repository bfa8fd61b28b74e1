//! `cargo xtask fuzz`: the fuzz targets, under AddressSanitizer, each from inputs that are valid.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{self, command, root};

const FOLDER: &str = "crates/ndkeel-cli/fuzz";
const TARGETS: [&str; 4] = ["tensor_file", "onnx", "expression", "surface"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only this target
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 120)]
    seconds: u32,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    shell::read(&mut command("rustup run nightly cargo fuzz --version"))
        .context("run `rustup toolchain install nightly` and `cargo install cargo-fuzz`")?;
    seed_expressions(&root().join(FOLDER))?;
    for target in options.target.as_deref().map_or(TARGETS.to_vec(), |target| vec![target]) {
        let corpus = format!("{FOLDER}/corpus/{target}");
        fs::create_dir_all(root().join(&corpus))?;
        // New inputs go to the first folder; a second is only read.
        let samples = match target {
            "tensor_file" => "crates/ndkeel-io/tests/files/samples",
            "onnx" => "crates/ndkeel-onnx/tests/models/samples",
            _ => "",
        };
        shell::run(&mut command(&format!(
            "rustup run nightly cargo fuzz run --fuzz-dir {FOLDER} --codegen-units 16 {target} \
             {corpus} {samples} -- -max_total_time={} -timeout=20 -max_len=4096",
            options.seconds
        )))?;
    }
    Ok(())
}

/// The signatures in the op reference are nearly expressions, and name every op and keyword.
fn seed_expressions(folder: &Path) -> Result<()> {
    let reference = fs::read_to_string(root().join("docs/ops.md"))?;
    let rows = reference.lines().filter(|line| line.starts_with('|'));
    let signatures = rows.filter_map(|row| row.split('`').nth(1));
    let (calls, corpus) =
        (fs::read_to_string(folder.join("calls.txt"))?, folder.join("corpus/expression"));
    fs::create_dir_all(&corpus)?;
    for (n, seed) in signatures.chain(calls.lines()).enumerate() {
        fs::write(corpus.join(format!("seed-{n}")), seed)?;
    }
    Ok(())
}
