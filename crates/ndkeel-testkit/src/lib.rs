//! Some tests need what a machine may lack: a GPU adapter, a system library. Rust's test harness
//! cannot skip at run time, and a test that returns early looks like a pass. This crate makes that
//! return loud, or a failure where the thing is known to be installed.

use std::fmt::Display;
use std::io::Write;

/// Unwraps what a test needs, or reports that the test did not run.
///
/// `need` is `gpu`, `blas`, `onednn` or another short name. `cargo xtask test` collects the reports
/// and repeats them at its end.
///
/// ```
/// # let open_gpu = || Ok::<_, String>(());
/// let Some(gpu) = ndkeel_testkit::present("gpu", open_gpu()) else { return };
/// ```
///
/// # Panics
///
/// When the thing is absent and the comma-separated list in `NDKEEL_REQUIRE` names it.
#[track_caller]
pub fn present<T>(need: &str, found: Result<T, impl Display>) -> Option<T> {
    let why = match found {
        Ok(thing) => return Some(thing),
        Err(why) => why,
    };
    let required = std::env::var("NDKEEL_REQUIRE").unwrap_or_default();
    assert!(
        !required.split(',').any(|name| name.trim() == need),
        "NDKEEL_REQUIRE names {need}, which is absent: {why}"
    );
    // The harness names each test's thread after it, and captures `eprintln!` but not this.
    let thread = std::thread::current();
    let line = format!("NOT RUN [{need}] {}: {why}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).expect("stderr is open");
    None
}
