//! The options that `eval` and `run` share.

use std::path::PathBuf;

use ndkeel::{Result, Runtime};

use crate::devices;
use crate::trace::Trace;

#[derive(clap::Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    device: devices::Choice,
    /// The seed of the random ops
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The most memory that the device may hold; K, M and G are powers of 1024
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
    /// Fail when the device cannot run an op, instead of running it on the host
    #[arg(long)]
    strict: bool,
    /// Repeat the work, and print the seconds of the fastest run on standard error
    #[arg(long)]
    pub(crate) time: bool,
    /// Print each job's wave, device and kernel on standard error
    #[arg(long)]
    pub(crate) explain: bool,
    /// Write a trace that Perfetto and chrome://tracing open
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 0), ("K", 10), ("M", 20), ("G", 30)];
    let shift = units.iter().find(|row| row.0 == unit.strip_suffix("iB").unwrap_or(unit));
    let parts = digits.parse::<usize>().ok().zip(shift);
    let bytes = parts.and_then(|(count, (_, shift))| count.checked_mul(1 << shift));
    bytes.ok_or("expected a number of bytes, such as 1000000 or 512M")
}

impl Settings {
    pub(crate) fn open(&self) -> Result<Runtime> {
        let mut builder = Runtime::builder().seed(self.seed).strict(self.strict);
        if let Some(bytes) = self.memory_limit {
            builder = builder.memory_limit(bytes);
        }
        tracing::info_span!("open").in_scope(|| self.device.open(builder))
    }

    /// Does some work, and writes its trace if that was asked for.
    pub(crate) fn traced(&self, work: impl FnOnce() -> Result<String>) -> Result<String> {
        let Some(path) = &self.trace else { return work() };
        let trace = Trace::install()?;
        // The trace of a run that failed is worth having too.
        let (output, written) = (work(), trace.write(path));
        output.and_then(|output| written.map(|()| output))
    }
}
