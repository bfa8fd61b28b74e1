//! The example programs with their real weights, beside the same models in other libraries.
//! `python/models.py` has the inputs, the peers and the comparison, and `python/word2vec.py`
//! those of word2vec.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ndkeel::DType;

use super::{Row, Rows, Targets};
use crate::program::Clock;
use crate::race::Side;
use crate::session::{OURS, Session};
use crate::work::{Mode, Work, args};
use crate::{peers, program, root};

/// Names a folder with the example programs and `ndkeel`, already built.
pub(crate) const PROGRAMS_VARIABLE: &str = "NDKEEL_BENCH_PROGRAMS";

const MODELS: [(&str, Targets); 3] = [
    ("embed", &[("onnxruntime", 1.2), ("pytorch", 1.2), ("candle", 1.2)]),
    ("generate", &[("pytorch", 1.5), ("candle", 1.5)]),
    ("classify", &[("onnxruntime", 0.9), ("pytorch", 0.9), ("candle", 0.9)]),
];

/// The side that only reads as many bytes as a model's matrices have.
pub(super) const WEIGHTS: &str = "reading the weights";
const DISTILGPT2_BYTES: usize = (6 * 12 * 768 + 50_257) * 768 * 4;

const WORD2VEC: [(&str, &str); 2] = [("word2vec/cbow", "--sg=0"), ("word2vec/skip_gram", "--sg=1")];

pub(super) fn add(rows: &mut Rows) {
    for (name, targets) in MODELS {
        add_model(rows, name, targets).memory_targets = &[("candle", 1.0)];
    }
    rows.custom("generate/decode", &[(WEIGHTS, 0.85)], |session, _| {
        let ours = program::clocked(OURS, checked(session, "generate")?, Clock::EachToken);
        Ok([ours].into_iter().chain(reading(session, DISTILGPT2_BYTES)?).collect())
    });
    for (name, flag) in WORD2VEC {
        let row = rows.custom(name, &[("gensim", 1.5)], move |session, _| {
            let mut ours = example(session, "word2vec")?;
            ours.arg(corpus(session)?).arg("-o").arg(root().join("target/bench/vectors.txt"));
            ours.arg(flag);
            let theirs = gensim(session, "train", &[flag.as_ref()])?;
            Ok(vec![program::side(OURS, ours), program::side("gensim", theirs)])
        });
        row.memory_targets = &[("gensim", 1.0)];
    }
}

pub(super) fn add_model<'a>(
    rows: &'a mut Rows,
    name: &'static str,
    targets: Targets,
) -> &'a mut Row {
    rows.custom(name, targets, move |session, row| {
        let mut sides = vec![program::side(OURS, checked(session, name)?)];
        for &(peer, _) in row.targets.iter().filter(|target| session.wants(target.0)) {
            let mut command = script(session, peer, name)?;
            if peer == "candle" {
                command.arg(peers::native("bench-candle-models", session.threads)?.get_program());
            }
            sides.push(program::side(peer, command));
        }
        Ok(sides)
    })
}

pub(super) fn reading(session: &Session, bytes: usize) -> Result<Option<Side<'_>>> {
    let work = Work::new(Mode::Replay, |w| {
        let weights = w.input(DType::F32, [bytes / 64 * 16], -1.0..1.1);
        w.keep("sum", args![weights]);
    });
    let stream = session.sides(work, &["stream"])?.into_iter().find(|side| side.name != OURS);
    Ok(stream.map(|mut stream| Side::new(WEIGHTS, move |calls| Ok((stream.turn)(calls)?.seconds))))
}

/// `cargo xtask models`: compares each program's answer with its peer's, and times nothing.
pub(crate) fn check(session: &Session) -> Result<()> {
    MODELS.into_iter().try_for_each(|(name, _)| checked(session, name).map(drop))?;
    super::language::check(session)?;
    let (program, device) = (example(session, "word2vec")?, session.rt.device());
    let device = format!("--device={device}");
    WORD2VEC.into_iter().try_for_each(|(_, flag)| {
        let arguments = [program.get_program(), flag.as_ref(), device.as_ref()];
        peers::run(&mut gensim(session, "compare", &arguments)?)
    })
}

/// The text that word2vec trains on, made on first use.
fn corpus(session: &Session) -> Result<PathBuf> {
    let path = root().join("target/bench/dictionaries.txt");
    if !path.exists() {
        let made =
            peers::run(peers::python("word2vec.py", session.threads)?.arg("corpus").arg(&path));
        made.context("the corpus needs Debian's dict-gcide and dict-wn")?;
    }
    Ok(path)
}

fn gensim(session: &Session, action: &str, arguments: &[&OsStr]) -> Result<Command> {
    let mut command = peers::python("word2vec.py", session.threads)?;
    command.arg(action).arg(corpus(session)?).args(arguments);
    // gensim has threads of its own, and its BLAS calls are tiny.
    command.arg(format!("--threads={}", session.threads)).env("OPENBLAS_NUM_THREADS", "1");
    Ok(command)
}

/// A program of the workspace. For the CPU, it is built with only `features`.
pub(super) fn built(
    session: &Session,
    package: &str,
    name: &str,
    features: &str,
) -> Result<PathBuf> {
    let build = || -> Result<PathBuf> {
        let (target, mut cargo) = (root().join("target"), Command::new("cargo"));
        cargo.args(["build", "--release", "--package", package, "--bin", name]);
        if session.rt.context().is_host() {
            cargo.args(["--no-default-features", "--features", features]);
        }
        peers::run(cargo.arg("--target-dir").arg(&target).current_dir(root()))?;
        Ok(target.join("release"))
    };
    let folder = env::var_os(PROGRAMS_VARIABLE).map_or_else(build, |folder| Ok(folder.into()))?;
    Ok(folder.join(name))
}

/// An example program, set to the session's device and threads.
pub(super) fn example(session: &Session, name: &str) -> Result<Command> {
    let mut command = Command::new(built(session, "ndkeel-examples", name, "models")?);
    command.args(["--device", &session.rt.device().to_string()]);
    command.args(["--threads", &session.threads.to_string()]);
    Ok(command)
}

fn script(session: &Session, action: &str, name: &str) -> Result<Command> {
    let mut command = peers::python("models.py", session.threads)?;
    command.arg(action).arg(root().join("target/bench/models")).arg(name);
    command.env("NDKEEL_BENCH_DEVICE", session.rt.device().to_string());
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
