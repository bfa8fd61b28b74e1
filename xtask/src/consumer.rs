//! `cargo xtask consumer`: the crates as a user meets them, outside the checkout.
//!
//! Inside the workspace a missing file, feature or version requirement goes unnoticed. So small
//! projects are built and run in a temporary folder, and the command line is installed there: once
//! from the packages that would be published, and once from a git URL, which sees only `HEAD`. The
//! Python package is installed there too, from its source and from a wheel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};
use crate::{python, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Project {
    /// Its source is `xtask/consumers/NAME.rs`, which panics on a wrong result.
    name: &'static str,
    /// Each dependency, with the rest of its line in the manifest.
    dependencies: &'static [(&'static str, &'static str)],
    /// What it must not have to build.
    without: &'static [&'static str],
}

const PROJECTS: [Project; 4] = [
    Project { name: "facade", dependencies: &[("ndkeel", ""), ("ndkeel-io", "")], without: &[] },
    Project {
        name: "cpu_only",
        dependencies: &[("ndkeel", r#", default-features = false, features = ["cpu"]"#)],
        without: &["wgpu"],
    },
    Project {
        name: "constants",
        dependencies: &[("ndkeel-core", ""), ("ndkeel-memory", ""), ("ndkeel-constants", "")],
        without: &["ndkeel-ops", "wgpu", "rayon"],
    },
    Project {
        name: "surface",
        dependencies: &[
            ("ndkeel-core", ""),
            ("ndkeel-ops", ""),
            ("ndkeel-surface", ""),
            ("ndkeel-platform", ""),
            ("ndkeel-cpu", ""),
        ],
        without: &["ndkeel", "wgpu"],
    },
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Try only the Python package
    #[arg(long)]
    python: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    if options.python {
        return try_python(scratch.path());
    }
    let packages = scratch.path().join("packages");
    unpack_packages(&packages)?;
    try_projects(&packages, &format!("version = \"{VERSION}\""))?;
    try_install(&packages, &["--path", &format!("ndkeel-cli-{VERSION}")])?;

    let git = scratch.path().join("git");
    let path = root().to_string_lossy().replace('\\', "/");
    let url = format!("file:///{}", path.trim_start_matches('/'));
    try_projects(&git, &format!("git = {url:?}"))?;
    try_install(&git, &["--git", &url, "ndkeel-cli"])?;
    try_python(scratch.path())
}

fn try_python(folder: &Path) -> Result<()> {
    let check = |environment: &str, source: &Path, options: &[&str]| -> Result<PathBuf> {
        let python = python::environment(&folder.join(environment))?;
        shell::run(python::pip(&python, "install").args(options).arg(source))?;
        let mut program = Command::new(&python);
        shell::run(
            program.arg("-I").arg(root().join("xtask/consumers/arrays.py")).current_dir(folder),
        )?;
        Ok(python)
    };
    let python = check("from-source", &python::folder(), &[])?;
    let wheels = folder.join("wheels");
    shell::run(python::pip(&python, "wheel --wheel-dir").arg(&wheels).arg(python::folder()))?;
    let wheel = fs::read_dir(wheels)?.next().context("pip made no wheel")??.path();
    ensure!(wheel.to_string_lossy().contains("-abi3-"), "{} is not abi3", wheel.display());
    check("from-wheel", &wheel, &["--no-index"]).map(drop)
}

/// Unpacks every package into `folder`, and makes cargo take them there for the registry's.
fn unpack_packages(folder: &Path) -> Result<()> {
    let mut published = workspace::crates()?;
    published.retain(|member| member.published);
    // Building the projects verifies the packages.
    let mut package = command("cargo package --allow-dirty --no-verify --target-dir target");
    shell::run(package.args(published.iter().flat_map(|member| ["-p", &member.name])))?;

    fs::create_dir_all(folder.join(".cargo"))?;
    let mut config = "[patch.crates-io]\n".to_owned();
    for name in published.iter().map(|member| &member.name) {
        let archive = root().join(format!("target/package/{name}-{VERSION}.crate"));
        shell::read(command("tar -xzmf").arg(archive).current_dir(folder))?;
        config += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
    }
    Ok(fs::write(folder.join(".cargo/config.toml"), config)?)
}

fn try_projects(folder: &Path, source: &str) -> Result<()> {
    for Project { name, dependencies, without } in PROJECTS {
        let project = folder.join(name);
        fs::create_dir_all(project.join("src"))?;
        fs::copy(root().join(format!("xtask/consumers/{name}.rs")), project.join("src/main.rs"))?;
        let mut manifest =
            format!("[package]\nname = {name:?}\nedition = \"2024\"\n\n[dependencies]\n");
        for (dependency, rest) in dependencies {
            manifest += &format!("{dependency} = {{ {source}{rest} }}\n");
        }
        fs::write(project.join("Cargo.toml"), manifest)?;

        eprintln!("{name}, with {source}");
        shell::run(&mut cargo(&project, "run --quiet"))?;
        let tree = shell::read(&mut cargo(&project, "tree --quiet --prefix none"))?;
        for unwanted in without {
            let found = tree.lines().any(|line| line.split(' ').next() == Some(unwanted));
            ensure!(!found, "the project {name} has to build {unwanted}");
        }
    }
    Ok(())
}

fn try_install(folder: &Path, source: &[&str]) -> Result<()> {
    shell::run(cargo(folder, "install --quiet --debug --root installed").args(source))?;
    let mut ndkeel = Command::new(folder.join("installed/bin/ndkeel"));
    let answer = shell::read(ndkeel.args(["eval", "sum(arange(0, 10, dtype='int32'))"]))?;
    ensure!(answer.trim() == "45", "the installed command answers {answer:?}, not 45");
    Ok(())
}

/// All projects share one target folder, so that each dependency is built as seldom as can be.
fn cargo(folder: &Path, arguments: &str) -> Command {
    let mut cargo = command(&format!("cargo {arguments}"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", root().join("target/consumer"));
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "false");
    cargo
}
