//! `cargo xtask msrv`: the minimum Rust version that the manifests state.
//!
//! Two cheap checks need no second toolchain and so run in `ci`: what the dependencies declare, here,
//! and clippy's `incompatible_msrv`, which knows when each item of the standard library came.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};
use crate::workspace;

const MINIMUM: &str = env!("CARGO_PKG_RUST_VERSION");

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The rustc of that version [default: the one that rustup has]
    #[arg(long, value_name = "PATH")]
    rustc: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    check_dependencies()?;
    let rustc = match &options.rustc {
        Some(path) => path.clone(),
        None => shell::read(&mut command(&format!("rustup which --toolchain {MINIMUM} rustc")))
            .with_context(|| format!("run `rustup toolchain install {MINIMUM}`, or pass --rustc"))?
            .trim()
            .into(),
    };
    let version = shell::read(std::process::Command::new(&rustc).arg("--version"))?;
    let version = version.trim();
    ensure!(version.starts_with(&format!("rustc {MINIMUM}.")), "{version} is not Rust {MINIMUM}");
    let mut check = command("cargo check --locked --workspace --all-features");
    shell::run(check.env("RUSTC", rustc).env("CARGO_TARGET_DIR", root().join("target/msrv")))
}

pub(crate) fn check_dependencies() -> Result<()> {
    for package in workspace::crates_and_dependencies()? {
        let Some(needed) = package.rust_version else { continue };
        ensure!(
            release(&needed)? <= release(MINIMUM)?,
            "{} needs Rust {needed}, but the minimum is {MINIMUM}",
            package.name
        );
    }
    Ok(())
}

/// The major and minor numbers.
fn release(version: &str) -> Result<Vec<u32>> {
    Ok(version.split('.').take(2).map(str::parse).collect::<Result<_, _>>()?)
}
