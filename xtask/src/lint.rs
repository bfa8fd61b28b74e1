//! `cargo xtask lint`: the formatters and linters, with every warning an error.

use anyhow::Result;

use crate::shell::{self, command};
use crate::workspace;

pub(crate) fn run() -> Result<()> {
    shell::run(&mut command("cargo fmt --all --check"))?;
    shell::run(&mut command("cargo fmt --all --check --manifest-path benches/Cargo.toml"))?;
    // These two select the same features, so rustdoc reuses the dependencies that clippy checked.
    shell::run(&mut command(
        "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings",
    ))?;
    let mut rustdoc = command("cargo doc --locked --workspace --all-features --no-deps");
    shell::run(rustdoc.env("RUSTDOCFLAGS", "-D warnings"))?;

    let python = workspace::files(&["py"])?;
    if !python.is_empty() {
        shell::run(command("ruff check").args(&python))?;
        // The scripts that measure other libraries import those, which CI does not install.
        let mypy = "mypy --disallow-untyped-defs --ignore-missing-imports";
        shell::run(command(mypy).args(&python))?;
    }
    Ok(())
}
