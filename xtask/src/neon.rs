//! `cargo xtask neon`: the CPU backend's tests for AArch64, under emulation.
//!
//! It needs Rust's `aarch64-unknown-linux-gnu` target, and Debian's qemu-user,
//! gcc-aarch64-linux-gnu and libc6-dev-arm64-cross or their like.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A rustc that has the target [default: the workspace's]
    #[arg(long, value_name = "PATH", default_value = "rustc", hide_default_value = true)]
    rustc: PathBuf,
    /// Only check that the code compiles, which needs no linker or emulator
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut ask = std::process::Command::new(&options.rustc);
    let library = shell::read(ask.args(["--print", "target-libdir", "--target", TARGET]))?;
    ensure!(
        PathBuf::from(library.trim()).is_dir(),
        "rustc lacks {TARGET}: run `rustup target add {TARGET}`, or pass --rustc"
    );
    for tool in [LINKER, EMULATOR].into_iter().filter(|_| !options.check) {
        shell::read(command(tool).arg("--version"))
            .context("install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")?;
    }

    let action = if options.check { "check" } else { "test" };
    let mut cargo =
        command(&format!("cargo {action} --locked --tests -p ndkeel-cpu --target {TARGET}"));
    cargo.env("RUSTC", &options.rustc).env("CARGO_TARGET_DIR", root().join("target/neon"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER);
    let runner = format!("{EMULATOR} -L /usr/aarch64-linux-gnu");
    shell::run(cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner))
}
