//! `cargo xtask ci`: every check that a change must pass, the quickest first.

use std::time::Instant;

use anyhow::Result;

use crate::{features, lint, msrv, shaders, test, tidy};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What must be present: a test that needs one of these fails without it
    #[arg(long, value_name = "LIST", default_value = "gpu,blas,onednn,cc,valgrind,numpy")]
    require: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    timed("tidy", tidy::run)?;
    timed("msrv", msrv::check_dependencies)?;
    timed("lint", lint::run)?;
    timed("features", features::run)?;
    let generated = shaders::fresh_folder()?;
    timed("test", || test::run(&test::Options::requiring(&options.require, &generated)))?;
    timed("shaders", || shaders::translate(&generated))
}

fn timed(name: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    step()?;
    eprintln!("{name} passed in {} s", start.elapsed().as_secs());
    Ok(())
}
