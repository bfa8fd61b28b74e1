//! Trains a small GPT on a text file, alone or under `mpirun`.

mod gpt;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use ndkeel::{DType, Runtime, Tensor};
use ndkeel_examples::{DeviceArgs, exit, progress, read_lines, timed};
use ndkeel_grad::{AdamW, Optimizer, checkpoint, clip_norm, cross_entropy, value_and_grad};
use ndkeel_mpi::{Compression, DataParallel, Reduction, World};

use self::gpt::Gpt;

/// The steps over which the rate rises from nothing.
const WARM_UP: f64 = 20.0;

/// The bytes that it writes at the end.
const SAMPLE: usize = 200;

/// Trains a GPT on the bytes of a text, and prints a sample. Under mpirun, the ranks share each batch.
#[derive(Parser)]
struct Options {
    /// The text to learn
    text: PathBuf,
    /// The run's state. If the file exists, the run goes on from it
    #[arg(long, value_name = "FILE", default_value = "train.safetensors")]
    checkpoint: PathBuf,
    /// The steps between checkpoints
    #[arg(long, value_name = "N", default_value = "100")]
    save_every: NonZeroUsize,
    /// The step at which the run ends
    #[arg(long, value_name = "N", default_value_t = 1000)]
    steps: usize,
    /// The sequences in a step, over all ranks
    #[arg(long, value_name = "N", default_value = "16")]
    batch: NonZeroUsize,
    /// The bytes in a sequence
    #[arg(long, value_name = "N", default_value = "128")]
    context: NonZeroUsize,
    /// The model's depth
    #[arg(long, value_name = "N", default_value = "4")]
    layers: NonZeroUsize,
    /// The model's width
    #[arg(long, value_name = "N", default_value = "128")]
    width: NonZeroUsize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 0.002)]
    rate: f64,
    /// Compute in bfloat16, over float32 weights
    #[arg(long)]
    bfloat16: bool,
    /// The seed of the weights and the batches
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let (world, rt) = (World::join()?, options.device.runtime()?);
    let (batch, context, is_first) =
        (options.batch.get(), options.context.get(), world.rank() == 0);
    ensure!(
        batch.is_multiple_of(world.size()),
        "{} ranks do not divide a batch of {batch}",
        world.size()
    );
    let is_safetensors = options.checkpoint.extension().is_some_and(|it| it == "safetensors");
    ensure!(is_safetensors, "a checkpoint's name must end in .safetensors");
    let mut text = Vec::new();
    read_lines(&options.text, |piece, is_last| {
        text.extend(piece.bytes().chain(is_last.then_some(b'\n')));
        Ok(())
    })?;
    ensure!(
        text.len() > context,
        "the text has {} bytes, and needs more than {context}",
        text.len()
    );
    let (opening, len) = (text[..context.min(SAMPLE / 10)].to_vec(), text.len());
    let text = rt.from_vec(text, [len])?;

    rt.seed(options.seed);
    let model = Gpt::new(&rt, options.layers.get(), options.width.get(), context)?;
    let optimizer = Optimizer::adamw(&model.params, AdamW::new(options.rate))?;
    let named: Vec<_> = model.names.iter().map(String::as_str).zip(&model.params).collect();
    if options.checkpoint.exists() {
        checkpoint::restore(&options.checkpoint, &named, &optimizer)?;
    }
    let done = optimizer.steps()? as usize;
    let steps = world.all_gather(&rt.tensor(&[done as i64], [])?)?.to_vec::<i64>()?;
    ensure!(
        steps.iter().all(|&it| it == steps[0]),
        "the ranks' checkpoints are at the steps {steps:?}"
    );
    let parallel = DataParallel::new(&world, &model.params, Compression::None)?;

    let dtype = if options.bfloat16 { DType::BF16 } else { DType::F32 };
    let (step, loss) = rt.record(|| {
        // Every rank draws the whole batch, so that one generator serves them all.
        let starts = rt.random_integers([batch, 1], 0, (len - context) as i64, DType::I64)?;
        let own = starts.narrow(0, world.rank() * batch / world.size(), batch / world.size())?;
        let bytes = text
            .take(&(own + rt.positions(0, context + 1, DType::I64)?)?, 0)?
            .astype(DType::I32)?;
        let (seen, next) = (bytes.narrow(1, 0, context)?, bytes.narrow(1, 1, context)?);
        let (loss, gradients) =
            value_and_grad(&model.params, || cross_entropy(&model.scores(&seen, dtype)?, &next))?;
        let gradients = parallel.average(&gradients)?;
        clip_norm(&gradients, 1.0)?;
        optimizer.step(&gradients)?;
        world.all_reduce(&loss, Reduction::Mean)
    })?;

    let bar = if is_first { progress(options.steps) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg} {eta}")?);
    bar.set_position(done as u64);
    let train = || {
        for n in done + 1..=options.steps {
            optimizer.rate().set(options.rate * (n as f64 / WARM_UP).min(1.0))?;
            step.launch()?;
            let loss = loss.item::<f32>()?;
            ensure!(loss.is_finite(), "the loss is {loss} at step {n}; try a lower --rate");
            bar.set_message(format!("loss {loss:.3}"));
            bar.inc(1);
            if is_first && (n % options.save_every == 0 || n == options.steps) {
                checkpoint::save(&options.checkpoint, &named, &optimizer)?;
                bar.suspend(|| eprintln!("step {n}: loss {loss:.3}"));
            }
        }
        Ok(())
    };
    if !is_first {
        return train();
    }
    timed(train)?;
    drop(bar);
    let sample = sample(&rt, &model, opening, context)?;
    Ok(writeln!(io::stdout(), "{}", String::from_utf8_lossy(&sample))?)
}

/// Goes on from some bytes with the likeliest, one at a time.
fn sample(rt: &Runtime, model: &Gpt, mut bytes: Vec<u8>, context: usize) -> Result<Vec<u8>> {
    while bytes.len() < SAMPLE {
        let seen = &bytes[bytes.len().saturating_sub(context)..];
        let seen: Tensor = rt.tensor(seen, [1, seen.len()])?.astype(DType::I32)?;
        bytes.push(model.scores(&seen, DType::F32)?.at((0, -1))?.argmax(0)?.item()?);
    }
    Ok(bytes)
}
