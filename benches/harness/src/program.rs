//! A side that is a whole program, which times its own work.
//!
//! It prints `time: SECONDS` on stderr. It may also print `version: TEXT`, and `memory: BYTES` in
//! place of its peak resident memory, which is otherwise read on Linux.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

use crate::race::{Sample, Side};

/// How often a program's peak memory is read. What it gains in its last such moment is missed.
const POLL: Duration = Duration::from_millis(10);

/// Runs `command` once for each turn.
pub(crate) fn side(name: &str, mut command: Command) -> Side<'static> {
    let turn = move |calls| {
        let sample = run(&mut command)?;
        Ok(Sample { seconds: sample.seconds * calls as f64, ..sample })
    };
    Side { name: name.into(), turn: Box::new(turn) }
}

fn run(command: &mut Command) -> Result<Sample> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let stderr = child.stderr.take().context("the program has no pipe")?;
    let (reader, mut peak) = (thread::spawn(|| io::read_to_string(stderr)), None);
    while !reader.is_finished() {
        peak = peak.max(peak_memory(child.id()));
        thread::sleep(POLL);
    }
    let (status, text) = (child.wait()?, reader.join().expect("reading does not panic")?);
    ensure!(status.success(), "{command:?} failed ({status}):\n{text}");
    let seconds = field(&text, "time:").with_context(|| format!("no `time:` in {text:?}"))?;
    let bytes = field(&text, "memory:").map(str::parse).transpose()?.or(peak);
    let version = field(&text, "version:").unwrap_or_default().into();
    Ok(Sample { seconds: seconds.parse()?, bytes, version })
}

/// The most memory that a process has had resident, in bytes.
pub(crate) fn peak_memory(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(field(&status, "VmHWM:")?.parse::<u64>().ok()? * 1024)
}

/// The first word after the last `label` that starts a line.
fn field<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let mut lines = text.rsplit(['\n', '\r']);
    lines.find_map(|line| line.strip_prefix(label)?.split_whitespace().next())
}
