//! `cargo xtask ranks`: checks `ndkeel-mpi` and the `train` program under real launchers.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{self, command, root};

/// A run that takes longer has hung.
const DEADLINE: Duration = Duration::from_secs(180);

/// Debian's names for the launchers of MPICH and of Open MPI, and then anybody's.
const LAUNCHERS: [&str; 3] = ["mpirun.mpich", "mpirun.openmpi", "mpirun"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A launcher to use [default: those on the path; if there is none, MPICH is installed]
    #[arg(long, value_name = "PROGRAM")]
    mpirun: Vec<PathBuf>,
}

pub(crate) fn run(Options { mpirun }: &Options) -> Result<()> {
    let launchers = if mpirun.is_empty() { installed()? } else { mpirun.clone() };
    shell::run(&mut command(
        "cargo build --package ndkeel-mpi --example ranks --package ndkeel-examples --bin train \
         --no-default-features",
    ))?;
    let target = env::var_os("CARGO_TARGET_DIR").map_or(root().join("target"), PathBuf::from);
    let (mut passed, mut failed) = (0, 0);
    for launcher in &launchers {
        for ranks in [1, 2, 4] {
            let job = Job {
                launcher,
                ranks,
                built: &target.join("debug"),
                folder: &target.join("ranks"),
            };
            for (name, check) in CHECKS.iter().filter(|it| ranks > 1 || !it.0.starts_with("a rank"))
            {
                let _ = fs::remove_dir_all(job.folder);
                let outcome =
                    fs::create_dir_all(job.folder).map_err(Into::into).and_then(|()| check(&job));
                let verdict =
                    outcome.as_ref().map_or_else(|it| format!("FAILED: {it:#}"), |()| "ok".into());
                println!("{} -n {ranks}: {name}: {verdict}", launcher.display());
                *if outcome.is_ok() { &mut passed } else { &mut failed } += 1;
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed > 0 {
        std::process::exit(1);
    }
    Ok(())
}

fn installed() -> Result<Vec<PathBuf>> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let found = || {
        let named: Vec<_> = LAUNCHERS[..2].iter().copied().filter(runs).collect();
        if named.is_empty() { LAUNCHERS[2..].iter().copied().filter(runs).collect() } else { named }
    };
    if found().is_empty() {
        let advice = "there is no mpirun; install MPICH or Open MPI, or name one with --mpirun";
        shell::run(&mut command("apt-get update -qq")).context(advice)?;
        shell::run(&mut command("apt-get install -y -qq --no-install-recommends mpich"))
            .context(advice)?;
    }
    Ok(found().into_iter().map(PathBuf::from).collect())
}

type Check = fn(&Job<'_>) -> Result<()>;

const CHECKS: [(&str, Check); 9] = [
    ("collectives on the CPU", |job| job.succeeds(RANKS, &["collectives", "cpu"]).map(drop)),
    ("collectives on a GPU", |job| job.succeeds(RANKS, &["collectives", "gpu"]).map(drop)),
    ("training on the CPU", |job| job.succeeds(RANKS, &["training", "cpu"]).map(drop)),
    ("training on a GPU", |job| job.succeeds(RANKS, &["training", "gpu"]).map(drop)),
    ("a rank disagrees", |job| job.succeeds(RANKS, &["disagree"]).map(drop)),
    ("a rank leaves", |job| job.fails(&["leave"], "has ended")),
    ("a rank stalls", |job| job.fails(&["stall"], "has not answered")),
    ("a rank is killed, and the run resumes", resumes),
    ("the train program", trains),
];

const RANKS: &str = "examples/ranks";

fn resumes(job: &Job<'_>) -> Result<()> {
    job.succeeds(RANKS, &["resume", "whole.safetensors"])?;
    job.fails(&["resume", "broken.safetensors", "killed"], "")?;
    let said = job.succeeds(RANKS, &["resume", "broken.safetensors"])?;
    ensure!(said.contains("resumed at 5"), "it did not resume from its checkpoint:\n{said}");
    let read = |name| fs::read(job.folder.join(name));
    ensure!(read("whole.safetensors")? == read("broken.safetensors")?, "it ended with other bits");
    Ok(())
}

fn trains(job: &Job<'_>) -> Result<()> {
    fs::write(job.folder.join("text.txt"), "the same few words, and ".repeat(100))?;
    let line =
        "text.txt --layers 1 --width 32 --context 16 --batch 8 --steps 150 --rate 0.01 --threads 1";
    let said = job.succeeds("train", &Vec::from_iter(line.split(' ')))?;
    ensure!(said.contains("same few words"), "it has not learnt its text:\n{said}");
    Ok(())
}

struct Job<'a> {
    launcher: &'a Path,
    ranks: usize,
    built: &'a Path,
    /// Where it runs.
    folder: &'a Path,
}

impl Job<'_> {
    /// Whether it succeeded, and all that it printed.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<(bool, String)> {
        let path = self.folder.join("output.txt");
        let (output, mut launcher) = (fs::File::create(&path)?, Command::new(self.launcher));
        launcher
            .args(["-n", &self.ranks.to_string()])
            .arg(self.built.join(program))
            .args(arguments);
        // Open MPI 4 and 5 each want to be told that root may run it, with more ranks than cores.
        launcher.envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ]);
        launcher.current_dir(self.folder).stdin(Stdio::null());
        let (mut child, start) =
            (launcher.stdout(output.try_clone()?).stderr(output).spawn()?, Instant::now());
        while start.elapsed() < DEADLINE {
            if let Some(status) = child.try_wait()? {
                return Ok((status.success(), String::from_utf8_lossy(&fs::read(path)?).into()));
            }
            thread::sleep(Duration::from_millis(20));
        }
        child.kill()?;
        bail!("it hung for {DEADLINE:?}")
    }

    fn succeeds(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let (succeeded, said) = self.run(program, arguments)?;
        ensure!(succeeded, "{said}");
        Ok(said)
    }

    fn fails(&self, arguments: &[&str], cause: &str) -> Result<()> {
        let (succeeded, said) = self.run(RANKS, arguments)?;
        ensure!(!succeeded && said.contains(cause), "it should fail with {cause:?}:\n{said}");
        Ok(())
    }
}
