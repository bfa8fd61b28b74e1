//! Getting the peers: built or installed under `target/bench` on first use, and started with the
//! settings that suit them best.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs, io};

use anyhow::{Context, Result, ensure};

use crate::root;

/// Names a Python that has PyTorch, NumPy and `python/requirements.txt`.
pub(crate) const PYTHON_VARIABLE: &str = "NDKEEL_BENCH_PYTHON";

/// Names a folder with the Rust peers' programs, already built.
pub(crate) const BUILT_VARIABLE: &str = "NDKEEL_BENCH_PEERS";

const THREAD_VARIABLES: [&str; 4] =
    ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

/// Makes glibc keep freed memory, in huge pages. Without it a peer that allocates a large result
/// pays for page faults on every call, which ndkeel's pool does not.
const KEEP_MEMORY: &str =
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.hugetlb=1";

/// Marks a failure to get a peer, which ends the run rather than one row.
#[derive(Debug)]
pub(crate) struct Unavailable(&'static str);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot set up the peers ({} can name existing ones)", self.0)
    }
}

/// Runs a script of `benches/python`.
pub(crate) fn python(script: &str, threads: usize) -> Result<Command> {
    let mut command = with_threads(&interpreter()?, threads);
    command.arg(root().join("benches/python").join(script));
    Ok(command)
}

/// Runs a program of one of the peers' packages, built for the native CPU.
pub(crate) fn native(package: &str, threads: usize) -> Result<Command> {
    Ok(with_threads(&built(package, None)?, threads))
}

/// The worker that runs burn.
pub(crate) fn burn_worker(fused: bool) -> Result<Command> {
    Ok(Command::new(built("bench-burn", fused.then_some("fusion"))?))
}

/// The worker that runs the Python peers.
pub(crate) fn python_worker(threads: usize) -> Result<Command> {
    python_at_its_best("worker.py", threads)
}

/// Runs a script that waits for its turns.
pub(crate) fn python_at_its_best(script: &str, threads: usize) -> Result<Command> {
    let mut command = python(script, threads)?;
    // Milliseconds that idle OpenMP threads spin. Calls follow each other far sooner, and the
    // harness waits this long after every turn.
    command.env("KMP_BLOCKTIME", "2").env("GLIBC_TUNABLES", KEEP_MEMORY);
    Ok(command)
}

/// The worker that runs the Rust peers, and OpenBLAS if it is wanted.
pub(crate) fn native_worker(threads: usize, openblas: bool) -> Result<Command> {
    let mut command = native("bench-peers", threads)?;
    command.env("GLIBC_TUNABLES", KEEP_MEMORY);
    if openblas {
        command.env("NDKEEL_BENCH_OPENBLAS", openblas_path()?);
    }
    Ok(command)
}

fn with_threads(program: &Path, threads: usize) -> Command {
    let mut command = Command::new(program);
    command.envs(THREAD_VARIABLES.map(|name| (name, threads.to_string())));
    command.env_remove("OPENBLAS_CORETYPE");
    command
}

/// The program of a package. One that is built with a feature has that after its name.
fn built(package: &str, feature: Option<&str>) -> Result<PathBuf> {
    let name = [package].into_iter().chain(feature).collect::<Vec<_>>().join("-");
    if let Some(folder) = env::var_os(BUILT_VARIABLE) {
        return Ok(Path::new(&folder).join(name));
    }
    let target = root().join("target/bench/native");
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--package", package]);
    cargo.args(feature.map(|feature| format!("--features={feature}")));
    cargo.arg("--target-dir").arg(&target).current_dir(root().join("benches"));
    run(cargo.env("RUSTFLAGS", "-C target-cpu=native")).context(Unavailable(BUILT_VARIABLE))?;
    let program = |folder: &str, name: &str| {
        target.join(folder).join(name).with_extension(env::consts::EXE_EXTENSION)
    };
    // The next build of the package replaces its program, so each variant runs from a copy.
    let copy = program("", &name);
    let _ = fs::remove_file(&copy);
    fs::copy(program("release", package), &copy)?;
    Ok(copy)
}

fn interpreter() -> Result<PathBuf> {
    let python = env::var_os(PYTHON_VARIABLE).map_or_else(install, |path| Ok(path.into()));
    python.context(Unavailable(PYTHON_VARIABLE))
}

/// PyTorch's CPU build comes from conda-forge, since the one on PyPI brings gigabytes of CUDA.
fn install() -> Result<PathBuf> {
    let folder = root().join("target/bench/python");
    let python = folder.join(if cfg!(windows) { "python.exe" } else { "bin/python" });
    if !python.exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
        create.args(["python=3.12", "pytorch-cpu", "numpy", "pip"]);
        run(create.arg("--prefix").arg(&folder))?;
    }
    let (wanted, installed) =
        (root().join("benches/python/requirements.txt"), folder.join("pip.txt"));
    if fs::read(&installed).ok() != Some(fs::read(&wanted)?) {
        run(Command::new(&python).args(["-m", "pip", "install", "--requirement"]).arg(&wanted))?;
        fs::copy(wanted, installed)?;
    }
    Ok(python)
}

/// The build of OpenBLAS that NumPy's and SciPy's wheels carry.
fn openblas_path() -> Result<PathBuf> {
    let ask = "import scipy_openblas32 as blas; print(blas.get_lib_dir())";
    let answer = Command::new(interpreter()?).args(["-c", ask]).output()?;
    ensure!(answer.status.success(), "OpenBLAS needs `pip install scipy-openblas32`");
    let files = fs::read_dir(String::from_utf8(answer.stdout)?.trim())?.flatten();
    let library = files.map(|file| file.path()).find(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.contains("openblas") && name.ends_with(env::consts::DLL_SUFFIX)
    });
    library.context("scipy-openblas32 has no library")
}

/// Runs a step of setting up, with its output on stderr.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
