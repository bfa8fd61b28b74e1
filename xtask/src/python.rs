//! `cargo xtask python`: the Python package, installed as a user would and then tested.
//!
//! Its crate is outside the workspace, so no other command compiles it.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};

/// What the tests import. Without PyTorch, which is gigabytes, those that use it are listed as skipped.
const FOR_TESTS: &str = "pytest mypy numpy>=2.3 scipy scikit-learn einops";
const FOR_BENCHMARKS: &str = "numpy torch jax";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Also run array-api-tests, from this checkout of it with its submodule
    #[arg(long, value_name = "PATH")]
    suite: Option<PathBuf>,
    /// Run the benchmarks instead of the tests
    #[arg(long, conflicts_with = "suite")]
    bench: bool,
    /// Write the stubs of the catalogue's ops instead, after an op has been added
    #[arg(long, conflicts_with_all = ["suite", "bench"])]
    write_stubs: bool,
    /// The virtual environment to install into, which is made if it is missing
    #[arg(long, value_name = "PATH")]
    venv: Option<PathBuf>,
    /// For the suite's pytest if it runs, else for the package's own or for the benchmarks
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let suite = options.suite.as_deref().map(absolute).transpose()?;
    if let Some(suite) = &suite {
        let remedy = "clone github.com/data-apis/array-api-tests with --recurse-submodules";
        ensure!(
            suite.join("array-api/spec").exists(),
            "{} lacks array-api; {remedy}",
            suite.display()
        );
    }
    let venv = options.venv.clone().unwrap_or_else(|| root().join("target/python-package"));
    let python = environment(&absolute(venv)?)?;
    let needed = if options.bench { FOR_BENCHMARKS } else { FOR_TESTS };
    shell::run(pip(&python, &format!("install {needed}")).arg(folder()))?;

    if options.write_stubs {
        let write = "import ndkeel, pathlib, sys; \
            pathlib.Path(sys.argv[1]).write_bytes(ndkeel._catalogue.stubs(vars(ndkeel)).encode())";
        return shell::run(
            Command::new(python).args(["-c", write]).arg(folder().join("python/ndkeel/_ops.pyi")),
        );
    }
    if options.bench {
        let script = root().join("benches/python/package.py");
        return shell::run(Command::new(python).arg(script).args(&options.arguments));
    }
    let mut clippy = command("cargo clippy --locked -- -D warnings");
    shell::run(clippy.current_dir(folder()).env("PYO3_PYTHON", &python))?;
    let pytest = |folder: &Path| {
        let mut pytest = Command::new(&python);
        pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).current_dir(folder);
        pytest
    };
    let Some(suite) = suite else { return shell::run(pytest(&folder()).args(&options.arguments)) };
    shell::run(&mut pytest(&folder()))?;
    shell::run(pip(&python, "install --requirement").arg(suite.join("requirements.txt")))?;
    let mut standard = pytest(&suite);
    standard.args(["-p", "ndkeel_suite", "--disable-deadline", "array_api_tests"]);
    shell::run(standard.args(&options.arguments).env("PYTHONPATH", folder().join("standard")))
}

/// The package's source.
pub(crate) fn folder() -> PathBuf {
    root().join("crates/ndkeel-python")
}

/// The interpreter of a virtual environment, which is made if it is missing.
pub(crate) fn environment(folder: &Path) -> Result<PathBuf> {
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        let mut make = command(if cfg!(windows) { "python -m venv" } else { "python3 -m venv" });
        shell::run(make.arg(folder))
            .context("the package needs Python 3.11 or later, with venv")?;
    }
    Ok(python)
}

/// A command of that interpreter's pip, split at spaces.
pub(crate) fn pip(python: &Path, line: &str) -> Command {
    let mut pip = shell::program(python);
    pip.args(["-m", "pip", "--quiet"]).args(line.split_whitespace());
    pip
}
