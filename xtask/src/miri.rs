//! `cargo xtask miri`: the unit tests of the CPU backend's unsafe modules, under Miri. It detects no
//! vector instructions, so they run at the portable level.

use anyhow::{Context, Result};

use crate::shell::{self, command};

/// The pool's workers are not joined, and Miri would call that a leak.
const FLAGS: &str = "-Zmiri-ignore-leaks -Zmiri-disable-isolation";

pub(crate) fn run() -> Result<()> {
    shell::read(&mut command("rustup run nightly cargo miri --version"))
        .context("run `rustup toolchain install nightly --component miri,rust-src`")?;
    let mut test =
        command("rustup run nightly cargo miri test -p ndkeel-cpu --lib -- simd:: memory:: pool::");
    shell::run(test.env("MIRIFLAGS", FLAGS))
}
