//! `ndkeel run` beside ONNX Runtime, on the same files. `python/imported.py` has the models, their
//! inputs, the peer and the comparison.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Rows;
use super::workloads::built;
use crate::program::Clock;
use crate::session::{OURS, Session};
use crate::{peers, program, root};

const PEER: &str = "onnxruntime";

const MODELS: [&str; 9] = [
    "minilm",
    "vit",
    "resnet50",
    "detr",
    "whisper_encoder",
    "whisper_decoder",
    "hub_minilm",
    "hub_minilm_int8",
    "hub_piper",
];

pub(super) fn add(rows: &mut Rows) {
    for name in MODELS {
        let sides = move |session: &Session, clock| {
            let (ours, theirs) = (checked(session, name)?, script(session, "time", name)?);
            Ok(vec![program::clocked(OURS, ours, clock), program::clocked(PEER, theirs, clock)])
        };
        rows.custom(format!("onnx/{name}"), &[(PEER, 0.85)], move |it, _| sides(it, Clock::Work))
            .memory_targets = &[(PEER, 1.0)];
        rows.custom(format!("onnx/{name}/first"), &[(PEER, 1.0)], move |it, _| {
            sides(it, Clock::First)
        });
    }
}

fn folder() -> PathBuf {
    root().join("target/bench/onnx")
}

fn script(session: &Session, action: &str, name: &str) -> Result<Command> {
    let mut command = peers::python("imported.py", session.threads)?;
    command.arg(action).arg(folder()).arg(name);
    Ok(command)
}

/// The command that times a model, which has just given the peer's answer.
fn checked(session: &Session, name: &str) -> Result<Command> {
    let prepared = script(session, "prepare", name)?.stderr(Stdio::inherit()).output()?;
    ensure!(prepared.status.success(), "cannot prepare the model {name}");
    let arguments: Vec<String> = serde_json::from_slice(&prepared.stdout)?;
    let mut command = Command::new(built(session, "ndkeel-cli", "ndkeel", "")?);
    command.arg("run").args(arguments).args(["--strict", "--time"]);
    command
        .arg(format!("--device={}", session.rt.device()))
        .arg(format!("--threads={}", session.threads));
    command.arg("-o").arg(folder().join(format!("{name}.out.npz")));
    peers::run(&mut command)?;
    peers::run(&mut script(session, "check", name)?).context("the check")?;
    Ok(command)
}
