//! `cargo xtask lint`: the formatters and linters, with every warning an error.

use anyhow::Result;

use crate::shell::{self, command};
use crate::{python, workspace};

pub(crate) fn run() -> Result<()> {
    shell::run(&mut command("cargo fmt --all --check"))?;
    shell::run(&mut command("cargo fmt --all --check --manifest-path benches/Cargo.toml"))?;
    shell::run(command("cargo fmt --check").current_dir(python::folder()))?;
    // These two select the same features, so rustdoc reuses the dependencies that clippy checked.
    shell::run(&mut command(
        "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings",
    ))?;
    let mut rustdoc = command("cargo doc --locked --workspace --all-features --no-deps");
    shell::run(rustdoc.env("RUSTDOCFLAGS", "-D warnings"))?;

    let mut sources = workspace::files(&["py", "pyi"])?;
    shell::run(command("ruff check").args(&sources))?;
    // The package's tests pass wrong types on purpose.
    sources.retain(|path| !shell::root().join(path).starts_with(python::folder().join("tests")));
    // The scripts that measure other libraries import those, which CI does not install.
    shell::run(command("mypy --disallow-untyped-defs --ignore-missing-imports").args(&sources))
}
