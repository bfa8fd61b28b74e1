//! The flags, progress bar, timing and exit that every program has.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::{io, time::Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use ndkeel::Runtime;

/// Where to run.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct DeviceArgs {
    /// cpu, gpu, gpu:N or best
    #[arg(long, default_value = "cpu")]
    pub device: String,
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Fail if the GPU would leave an op to the host
    #[arg(long)]
    pub strict: bool,
}

impl DeviceArgs {
    /// Opens the device.
    pub fn runtime(&self) -> ndkeel::Result<Runtime> {
        let builder = Runtime::builder().device(&self.device).strict(self.strict);
        self.threads.into_iter().fold(builder, |it, threads| it.threads(threads.get())).build()
    }
}

/// A bar on stderr that shows only on a terminal, and goes when it is dropped.
pub fn progress(len: usize) -> ProgressBar {
    ProgressBar::new(len as u64).with_finish(ProgressFinish::AndClear)
}

/// Does the work, and prints `time: SECONDS` on stderr.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    eprintln!("time: {:.6}", start.elapsed().as_secs_f64());
    Ok(result)
}

/// Reports a program's error with its causes. A reader that has gone, such as `head`, is no error.
pub fn exit(outcome: Result<()>) -> ExitCode {
    let gone = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(gone) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
