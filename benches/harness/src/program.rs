//! A side that is a whole program, which times its own work.
//!
//! It prints `time: SECONDS` on stderr. It may also print `version: TEXT`, and `memory: BYTES` in
//! place of its peak resident memory, which is otherwise read on Linux.

use std::io::{BufRead, Write};
use std::process::{Command, Stdio};
use std::str::SplitWhitespace;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

use crate::race::{Sample, Side};

/// How often a program's peak memory is read. What it gains in its last such moment is missed.
const POLL: Duration = Duration::from_millis(10);

/// Which time of a run counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    /// That on its `time:` line.
    Work,
    /// That on its `first:` line, from opening a model to its first result.
    First,
    /// That on a line such as `prompt: 128 tokens, 0.2 s`.
    Prompt,
    /// One token's share of that on such a line for `decode:`.
    EachToken,
    /// All of it, from the start of the process.
    Process,
}

/// Runs `command` once for each turn.
pub(crate) fn side(name: &str, command: Command) -> Side<'static> {
    clocked(name, command, Clock::Work)
}

pub(crate) fn clocked(name: &str, mut command: Command, clock: Clock) -> Side<'static> {
    let turn = move |calls| {
        let sample = run(&mut command, clock)?;
        Ok(Sample { seconds: sample.seconds * calls as f64, ..sample })
    };
    Side { name: name.into(), turn: Box::new(turn) }
}

/// Starts a program that is slow to set up, once. It does its work at once, and again for each line
/// of its input. Each time it prints a line with the seconds, its peak memory and perhaps a version.
pub(crate) fn stepper(name: &str, mut command: Command) -> Result<Side<'static>> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let (mut input, output) = child.stdin.zip(child.stdout).context("the program has no pipe")?;
    let mut lines = io::BufReader::new(output).lines();
    let mut sample = move || -> Result<Sample> {
        let line = lines.next().context("it has ended")??;
        let [seconds, bytes, ref version @ ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("it printed {line:?}")
        };
        Ok(Sample {
            seconds: seconds.parse()?,
            bytes: Some(bytes.parse()?),
            version: version.concat(),
        })
    };
    sample().context(name.to_owned())?;
    let turn = move |calls| {
        let sample = writeln!(input).map_err(Into::into).and_then(|()| sample())?;
        Ok(Sample { seconds: sample.seconds * calls as f64, ..sample })
    };
    Ok(Side { name: name.into(), turn: Box::new(turn) })
}

fn run(command: &mut Command, clock: Clock) -> Result<Sample> {
    let start = Instant::now();
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let stderr = child.stderr.take().context("the program has no pipe")?;
    let (reader, mut peak) =
        (thread::spawn(move || (io::read_to_string(stderr), start.elapsed())), None);
    while !reader.is_finished() {
        peak = peak.max(peak_memory(child.id()));
        thread::sleep(POLL);
    }
    let (text, elapsed) = reader.join().expect("reading does not panic");
    let (status, text) = (child.wait()?, text?);
    ensure!(status.success(), "{command:?} failed ({status}):\n{text}");
    let number = |label: &str, word: usize| -> Result<f64> {
        let found = words(&text, label).and_then(|mut words| words.nth(word));
        Ok(found.with_context(|| format!("no `{label}` in {text:?}"))?.parse()?)
    };
    let seconds = match clock {
        Clock::Work => number("time:", 0)?,
        Clock::First => number("first:", 0)?,
        Clock::Prompt => number("prompt:", 2)?,
        Clock::EachToken => number("decode:", 2)? / number("decode:", 0)?,
        Clock::Process => elapsed.as_secs_f64(),
    };
    ensure!(seconds.is_finite(), "{command:?} decoded nothing");
    let bytes = field(&text, "memory:").map(str::parse).transpose()?.or(peak);
    let version = field(&text, "version:").unwrap_or_default().into();
    Ok(Sample { seconds, bytes, version })
}

/// The most memory that a process has had resident, in bytes.
pub(crate) fn peak_memory(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(field(&status, "VmHWM:")?.parse::<u64>().ok()? * 1024)
}

/// The first word after the last `label` that starts a line.
fn field<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    words(text, label)?.next()
}

fn words<'a>(text: &'a str, label: &str) -> Option<SplitWhitespace<'a>> {
    text.rsplit(['\n', '\r']).find_map(|line| line.strip_prefix(label)).map(str::split_whitespace)
}
