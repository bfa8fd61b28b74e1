//! `cargo xtask shaders`: every shader that the tests generate, translated for Vulkan, Metal and
//! Direct3D, so that a machine with one of those finds what would break the others.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};

/// The release of naga that wgpu uses.
const NAGA: &str = "naga-cli@^31";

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
    let tools = root().join("target/tools");
    let naga = tools.join("bin/naga").with_extension(std::env::consts::EXE_EXTENSION);
    if !naga.exists() {
        shell::run(command(&format!("cargo install --debug --locked {NAGA} --root")).arg(&tools))?;
    }
    let (mut count, mut doubles, mut failed) = (0, 0, 0);
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let shader = entry?.path();
        if shader.extension().is_none_or(|extension| extension != "wgsl") {
            continue;
        }
        // Metal has no float64, so such a shader is never generated there.
        let double = fs::read_to_string(&shader)?.starts_with("enable wgpu_f64");
        let targets = &["spv", "hlsl", "metal"][..3 - usize::from(double)];
        let mut translation = Command::new(&naga);
        translation.args(["--metal-version", "2.3", "--shader-model", "60"]).arg(&shader);
        translation.args(targets.iter().map(|target| tools.join("out").with_extension(target)));
        let output = translation.output().context("cannot start naga")?;
        if !output.status.success() {
            eprintln!("{}:\n{}", shader.display(), String::from_utf8_lossy(&output.stderr));
            failed += 1;
        }
        (count, doubles) = (count + 1, doubles + usize::from(double));
    }
    ensure!(count > 0, "{} holds no shaders", folder.display());
    ensure!(failed == 0, "{failed} of {count} shaders do not translate");
    eprintln!(
        "{count} shaders translate to SPIR-V and HLSL, and the {} without float64 to MSL",
        count - doubles
    );
    Ok(())
}
