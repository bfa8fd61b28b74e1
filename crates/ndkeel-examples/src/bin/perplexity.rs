//! How well a language model predicts a text, which shows what its quantisation has cost.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use ndkeel::DType;
use ndkeel_examples::{Checkpoint, DeviceArgs, exit, progress, read_lines, timed};

/// Prints a model's perplexity on a text, which is cut into windows. The second half of each is scored
#[derive(Parser)]
#[command(name = "perplexity")]
struct Args {
    /// A text file
    text: PathBuf,
    /// A GGUF file, a folder, or OWNER/NAME on the Hugging Face Hub [default: distilbert/distilgpt2]
    #[arg(long, value_name = "FILE.gguf|DIR|HUB_ID")]
    model: Option<PathBuf>,
    /// The tokens in a window
    #[arg(long, value_name = "N", default_value_t = 512)]
    context: usize,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let (rt, window) = (args.device.runtime()?, args.context);
    ensure!(window >= 3, "--context must be 3 or more");
    let checkpoint = Checkpoint::open(&rt, args.model.as_deref())?;
    let mut text = String::new();
    read_lines(&args.text, |piece, ends_line| {
        text.extend([piece, if ends_line { "\n" } else { "" }]);
        Ok(())
    })?;
    let mut ids = checkpoint.encode(&text)?;
    ensure!(ids.len() >= window, "the text has {} tokens, and a window takes {window}", ids.len());
    // Each window starts as a text does.
    if let Some(&start) = checkpoint.encode("")?.first() {
        ids.iter_mut().step_by(window).for_each(|id| *id = start);
    }
    let (model, scored) = (checkpoint.load(window)?, window - window / 2 - 1);
    timed(|| {
        let tokens = rt.zeros([window], DType::U32)?;
        let (plan, loss) = rt.record(|| {
            let logits = model.forward(&tokens.at(..window - 1)?, &0.into(), scored)?;
            let right =
                logits.take_along_axis(&tokens.at(window - scored..)?.expand_dims(1)?, 1)?;
            (logits.logsumexp(1)? - right.squeeze(1)?)?.mean(..)
        })?;
        let windows = ids.chunks_exact(window);
        let (count, bar, mut total) = (windows.len(), progress(windows.len()), 0.0);
        for ids in windows {
            tokens.write(ids)?;
            plan.launch()?;
            total += f64::from(loss.item::<f32>()?);
            bar.inc(1);
        }
        drop(bar);
        Ok(writeln!(stdout(), "{:.4}", (total / count as f64).exp())?)
    })
}
