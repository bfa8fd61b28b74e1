//! The example programs with their real weights, beside the same models in other libraries.
//! `python/models.py` has the inputs, the peers and the comparison.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Rows, Targets};
use crate::session::{OURS, Session};
use crate::{peers, program, root};

/// Names a folder with the example programs, already built.
const PROGRAMS_VARIABLE: &str = "NDKEEL_BENCH_PROGRAMS";

const MODELS: [(&str, Targets); 3] = [
    ("embed", &[("onnxruntime", 1.2), ("pytorch", 1.2)]),
    ("generate", &[("pytorch", 1.5)]),
    ("classify", &[("onnxruntime", 0.9), ("pytorch", 0.9)]),
];

pub(super) fn add(rows: &mut Rows) {
    for (name, targets) in MODELS {
        rows.custom(name, targets, move |session, row| {
            let mut sides = vec![program::side(OURS, checked(session, name)?)];
            for (peer, _) in row.targets {
                sides.push(program::side(peer, script(session, peer, name)?));
            }
            Ok(sides)
        });
    }
}

/// `cargo xtask models`: compares each program's answer with its peer's, and times nothing.
pub(crate) fn check(session: &Session) -> Result<()> {
    MODELS.into_iter().try_for_each(|(name, _)| checked(session, name).map(drop))
}

/// An example program, set to the session's device and threads.
fn example(session: &Session, name: &str) -> Result<Command> {
    let build = || -> Result<PathBuf> {
        let (target, mut cargo) = (root().join("target"), Command::new("cargo"));
        cargo.args(["build", "--release", "--package", "ndkeel-examples", "--bin", name]);
        if session.rt.context().is_host() {
            cargo.args(["--no-default-features", "--features", "models"]);
        }
        peers::run(cargo.arg("--target-dir").arg(&target).current_dir(root()))?;
        Ok(target.join("release"))
    };
    let folder = env::var_os(PROGRAMS_VARIABLE).map_or_else(build, |folder| Ok(folder.into()))?;
    let mut command = Command::new(folder.join(name));
    command.args(["--device", &session.rt.device().to_string()]);
    command.args(["--threads", &session.threads.to_string()]);
    Ok(command)
}

fn script(session: &Session, action: &str, name: &str) -> Result<Command> {
    let mut command = peers::python("models.py", session.threads)?;
    command.arg(action).arg(root().join("target/bench/models")).arg(name);
    Ok(command)
}

/// The command of a program that has just given PyTorch's answer.
fn checked(session: &Session, name: &str) -> Result<Command> {
    let prepared = script(session, "prepare", name)?.stderr(Stdio::inherit()).output()?;
    ensure!(prepared.status.success(), "cannot prepare the model of {name}");
    let arguments: Vec<String> = serde_json::from_slice(&prepared.stdout)?;
    let mut command = example(session, name)?;
    command.args(arguments);
    let mut check = script(session, "check", name)?;
    peers::run(check.arg(command.get_program()).args(command.get_args())).context("the check")?;
    Ok(command)
}
