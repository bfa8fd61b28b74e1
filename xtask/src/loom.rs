//! `cargo xtask loom`: the borrow protocol, the constant cache and the thread pool, in every
//! interleaving of a few threads. The crates swap their locks and atomics for loom's under a `cfg`,
//! which needs a build directory of its own.

use anyhow::Result;

use crate::shell;

pub(crate) fn run() -> Result<()> {
    let mut test =
        shell::command("cargo test -p ndkeel-memory -p ndkeel-constants -p ndkeel-cpu --test loom");
    test.args(["--target-dir", "target/loom"]).env("RUSTFLAGS", "--cfg ndkeel_loom");
    shell::run(&mut test)
}
