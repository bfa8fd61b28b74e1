//! `cargo xtask shaders`: every shader that the tests generate, translated for Vulkan, Metal and
//! Direct3D and held to the WGSL standard, so that one machine finds what would break on others.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, command, root};

/// The npm package with Dawn, whose compiler is Tint.
const DAWN: &str = "webgpu@0.6.2";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Translate what an earlier run left in this folder through NDKEEL_WGSL_DIR, and run no tests
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let Some(folder) = &options.from else {
        let folder = fresh_folder()?;
        let mut test = command("cargo test --locked -p ndkeel-wgpu -p ndkeel-conformance");
        shell::run(test.env("NDKEEL_WGSL_DIR", &folder).env("NDKEEL_REQUIRE", "gpu"))?;
        return translate(&folder);
    };
    translate(folder)
}

/// An empty folder for tests to leave their shaders in.
pub(crate) fn fresh_folder() -> Result<PathBuf> {
    let folder = root().join("target/shaders");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub(crate) fn translate(folder: &Path) -> Result<()> {
    let folder = folder.canonicalize().with_context(|| folder.display().to_string())?;
    let tool = "--manifest-path xtask/translate/Cargo.toml --target-dir target/translate";
    shell::run(command(&format!("cargo run --locked {tool} --")).arg(&folder))?;
    hold_to_the_standard(&folder)
}

fn hold_to_the_standard(folder: &Path) -> Result<()> {
    let home = root().join("target/tint");
    fs::create_dir_all(&home)?;
    let install = format!("npm install --silent --no-audit --no-fund --prefix . {DAWN}");
    shell::run(command(&install).current_dir(&home)).context("this needs Node.js and npm")?;
    // Node.js looks for packages beside the script.
    fs::copy(root().join("xtask/translate/standard.mjs"), home.join("standard.mjs"))?;
    shell::run(command("node standard.mjs").arg(folder).current_dir(&home))
}
