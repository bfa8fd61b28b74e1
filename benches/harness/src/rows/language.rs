//! Quantised weights beside llama.cpp: SmolLM2 in `generate`, and `linear` in each format.
//! `python/llama.py` makes the peer, from `llama/`, and the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ndkeel::BlockFormat;
use ndkeel_io::TensorFile;

use super::workloads::{WEIGHTS, example, reading};
use super::{Row, Rows, Targets};
use crate::program::{self, Clock};
use crate::race::Side;
use crate::session::{OURS, Session};
use crate::{peers, root};

/// With plain attention and with flash attention, of which either may be the faster.
const PLAIN: &str = "llama.cpp";
const FLASH: &str = "llama.cpp-flash";

const MIXES: [&str; 3] = ["Q8_0", "Q4_0", "Q4_K_M"];

/// The tokens that are decoded.
const TOKENS: usize = 33;

/// How far two results of `linear` may lie apart, as a share of their length. Each side rounds the
/// activations, and llama.cpp in runs of up to 256.
const ROUNDING: f32 = 0.02;

/// How far two perplexities may lie apart, as a share of llama.cpp's.
const PERPLEXITY: f64 = 0.01;

pub(super) fn add(rows: &mut Rows) {
    let prompt: Targets = &[(PLAIN, 1.5), (FLASH, 1.5)];
    let decode: Targets = &[(PLAIN, 1.3), (FLASH, 1.3), (WEIGHTS, 0.0)];
    let level: Targets = &[(PLAIN, 1.0), (FLASH, 1.0)];
    for mix in MIXES {
        for (name, targets, clock, depth, tokens) in [
            ("prompt", prompt, Clock::Prompt, 128, 1),
            ("prompt", prompt, Clock::Prompt, 1024, 1),
            ("decode", decode, Clock::EachToken, 128, TOKENS),
            ("decode", decode, Clock::EachToken, 2048, TOKENS),
            ("first_token", level, Clock::Process, 128, 1),
        ] {
            let sides = sides_of(mix, clock, depth, tokens);
            let row = rows.custom(format!("llama/{mix}/{name}/{depth}"), targets, sides);
            row.all_threads_only = true;
            row.memory_targets = if clock == Clock::EachToken { level } else { &[] };
        }
    }
    for (&format, count) in BlockFormat::ALL.iter().flat_map(|it| [(it, 1), (it, 128)]) {
        let name = format!("llama/linear/{format}/{count}");
        rows.custom(name, &[(PLAIN, 1.0)], move |session, _| linear(session, format, count))
            .all_threads_only = true;
    }
}

/// The folder of the peer and the files, which are made on first use.
fn folder(session: &Session) -> Result<PathBuf> {
    let folder = root().join("target/bench/llama");
    let made = peers::run(peers::python("llama.py", session.threads)?.arg(&folder));
    made.context("llama.cpp needs CMake, Ninja, a C++ compiler and Debian's dict-devil")?;
    Ok(folder)
}

fn peer(session: &Session, folder: &Path, action: &str, file: &Path) -> Command {
    let mut command = Command::new(folder.join("bench-llama"));
    command.arg(action).arg(file).env("OMP_NUM_THREADS", session.threads.to_string());
    command
}

fn sides_of(
    mix: &'static str,
    clock: Clock,
    depth: usize,
    tokens: usize,
) -> impl for<'a> Fn(&'a Session, &Row) -> Result<Vec<Side<'a>>> {
    move |session, row| {
        let folder = folder(session)?;
        let model = folder.join(format!("{mix}.gguf"));
        let prompt = fs::read_to_string(folder.join(format!("{depth}.txt")))?;
        let mut ours = example(session, "generate")?;
        ours.arg(&prompt).arg("--model").arg(&model).arg(format!("--tokens={tokens}"));
        let mut sides = vec![program::clocked(OURS, ours, clock)];
        for &(name, _) in row.targets.iter().filter(|target| session.wants(target.0)) {
            if name == WEIGHTS {
                sides.extend(reading(session, fs::metadata(&model)?.len() as usize)?);
                continue;
            }
            let mut theirs = peer(session, &folder, "generate", &model);
            theirs.arg(&prompt).arg(tokens.to_string()).arg(if name == FLASH {
                "flash"
            } else {
                "plain"
            });
            theirs.arg(if clock == Clock::Prompt { "warm" } else { "cold" });
            sides.push(program::clocked(name, theirs, clock));
        }
        Ok(sides)
    }
}

fn linear(session: &Session, format: BlockFormat, rows: usize) -> Result<Vec<Side<'_>>> {
    let (folder, rt) = (folder(session)?, &session.rt);
    let path = folder.join("matrices.gguf");
    let file = TensorFile::open(&path)?;
    let (x, weight) = (file.load(rt, "x")?.at(..rows)?, file.load(rt, &format.to_string())?);
    let (plan, result) = rt.record(|| x.linear(&weight, None))?;
    plan.launch()?;

    let mut theirs = peer(session, &folder, "linear", &path);
    let found = theirs.args([format.to_string(), rows.to_string()]).output()?.stdout;
    let found = rt.from_bytes(result.dtype(), result.shape(), &found)?;
    let share =
        ((found - &result)?.square()?.sum(..)? / result.square()?.sum(..)?)?.item::<f32>()?.sqrt();
    ensure!(share <= ROUNDING, "llama.cpp's result differs by {share} of its length");
    let ours = move || {
        let _kept = &result;
        Ok(plan.launch()?)
    };
    Ok(vec![Side::function(OURS, ours), program::side(PLAIN, theirs)])
}

/// Compares the perplexity of each file with llama.cpp's.
pub(crate) fn check(session: &Session) -> Result<()> {
    if !session.wants(PLAIN) {
        return Ok(());
    }
    let folder = folder(session)?;
    let number = |command: &mut Command| -> Result<f64> {
        let printed = String::from_utf8(command.output()?.stdout)?;
        printed.trim().parse().with_context(|| format!("{command:?} printed no number"))
    };
    for mix in MIXES {
        let (model, text) = (folder.join(format!("{mix}.gguf")), folder.join("text.txt"));
        let ours = number(example(session, "perplexity")?.arg(&text).arg("--model").arg(&model))?;
        let theirs = number(peer(session, &folder, "perplexity", &model).arg(&text).arg("512"))?;
        eprintln!("perplexity of {mix}: {ours}, and {theirs} in llama.cpp");
        ensure!((ours - theirs).abs() <= PERPLEXITY * theirs, "they differ too much");
    }
    Ok(())
}
