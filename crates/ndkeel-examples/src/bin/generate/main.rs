//! Text generation with GPT-2, Llama and Qwen. Two plans are recorded: one takes in a piece of a
//! prompt of any length, and one decodes a token at any position.

mod decoding;
mod stream;

use std::io::{IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ndkeel::{DType, Keep, Runtime, Tensor};
use ndkeel_examples::{Checkpoint, DeviceArgs, LanguageModel, exit, progress, timed};

use crate::decoding::Decoding;
use crate::stream::TextStream;

/// The tokens of a prompt in one launch. A CPU does best while the activations stay in cache, and a
/// GPU needs more to fill it.
const CPU_TOKENS: usize = 256;
const GPU_TOKENS: usize = 2048;

/// The tokens that are decoded between releases of the embeddings, each of which is a system call.
const RELEASE_INTERVAL: usize = 16;

/// Prints a prompt and its continuation, which stops early at the model's end-of-text token
#[derive(Parser)]
#[command(name = "generate")]
struct Args {
    /// The text to continue
    prompt: String,
    /// A GGUF file, a folder, or OWNER/NAME on the Hugging Face Hub [default: distilbert/distilgpt2]
    #[arg(long, value_name = "FILE.gguf|DIR|HUB_ID")]
    model: Option<PathBuf>,
    /// Put the prompt in the model's chat template, and print only the answer
    #[arg(long)]
    chat: bool,
    /// The system message of the chat [default: the template's own]
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    /// The most tokens to add [default: the model's own limit, or 50, or 1024 with --chat]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// Sample at this temperature; 0 takes the likeliest token [default: 0 unless the model, --seed,
    /// --top-k or --top-p asks for sampling, and then the model's own, or 1]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample from the K likeliest tokens; 0 is all [default: the model's own, or 0]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample from the fewest tokens whose chances add up to P [default: the model's own, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// Sample with this seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let valid = args.temperature.is_none_or(|it| it.is_finite() && it >= 0.0);
    ensure!(valid, "--temperature must be zero or more");
    ensure!(
        args.top_p.is_none_or(|it| it > 0.0 && it <= 1.0),
        "--top-p must be above 0, and at most 1"
    );
    let rt = args.device.runtime()?;
    rt.seed(args.seed.unwrap_or(0));
    let checkpoint = Checkpoint::open(&rt, args.model.as_deref())?;

    let mut ids = match args.chat {
        true => checkpoint.encode_chat(args.system.as_deref(), &args.prompt)?,
        false => checkpoint.encode(&args.prompt)?,
    };
    if ids.is_empty() {
        ids.push(
            checkpoint.start.context("the prompt is empty, and the model has no bos_token_id")?,
        );
    }
    let context = checkpoint.context()?;
    let decoding = Decoding::new(&checkpoint.generation, args, ids.len(), context)?;
    let capacity = ids.len().saturating_add(decoding.tokens);
    ensure!(
        capacity <= context,
        "the prompt and --tokens make {capacity} tokens; the model takes {context}"
    );
    let model = checkpoint.load(capacity)?;

    let mut out = stdout();
    write!(out, "{}", if args.chat { "" } else { &args.prompt })?;
    timed(|| {
        let (mut text, mut count) = (TextStream::after(&checkpoint, &ids), 0usize);
        // On a terminal, the text itself shows the progress.
        let bar = (!out.is_terminal()).then(|| progress(decoding.tokens));
        let [prompt, decode] = generate(&rt, &*model, &decoding, &ids, |id| {
            count += 1;
            if checkpoint.ends.contains(&id) {
                return Ok(false);
            }
            write!(out, "{}", text.push(id)?)?;
            out.flush()?;
            bar.iter().for_each(|bar| bar.inc(1));
            Ok(true)
        })?;
        write!(out, "{}{}", text.rest()?, if out.is_terminal() { "\n" } else { "" })?;
        out.flush()?;
        drop(bar);
        eprintln!("prompt: {} tokens, {prompt:.6} s", ids.len());
        // The first new token comes with the prompt.
        eprintln!("decode: {} tokens, {decode:.6} s", count.saturating_sub(1));
        Ok(())
    })
}

/// Hands each new token to `take`, for as long as that wants more. Gives the seconds to the first, and
/// those from there to the last.
fn generate(
    rt: &Runtime,
    model: &dyn LanguageModel,
    decoding: &Decoding,
    ids: &[u32],
    mut take: impl FnMut(u32) -> Result<bool>,
) -> Result<[f64; 2]> {
    let most = ids.len().min(if rt.context().is_host() { CPU_TOKENS } else { GPU_TOKENS });
    let (piece, token) = (rt.zeros([most], DType::U32)?, rt.zeros([1], DType::I64)?);
    let seen = rt.zeros([model.vocabulary()?], DType::Bool)?;
    let choose = |ids: &Tensor, start| {
        let logits = model.forward(ids, &start, 1)?.at(0)?;
        decoding.scores(logits, ids, &seen)?.out(&token).argmax(Keep(0))
    };

    let (start, len) = (rt.integer(0..=ids.len() - 1)?, rt.integer(1..=most)?);
    let (read, _) = rt.record(|| choose(&piece.narrow(0, 0, &len)?, (&start).into()))?;
    let clock = Instant::now();
    for (first, ids) in (0..).step_by(most).zip(ids.chunks(most)) {
        piece.at(..ids.len())?.write(ids)?;
        start.set(first)?;
        len.set(ids.len())?;
        read.launch()?;
        model.release_embeddings();
    }
    let first = token.item::<i64>()? as u32;
    let prompt = clock.elapsed().as_secs_f64();
    drop(read);
    if decoding.tokens == 0 || !take(first)? || decoding.tokens == 1 {
        return Ok([prompt, 0.0]);
    }

    let positions = ids.len()..=ids.len() + decoding.tokens - 2;
    let position = rt.integer(positions.clone())?;
    let (step, _) = rt.record(|| choose(&token, (&position).into()))?;
    let clock = Instant::now();
    for at in positions {
        position.set(at)?;
        // Reading the token submits it.
        step.enqueue()?;
        if at.is_multiple_of(RELEASE_INTERVAL) {
            model.release_embeddings();
        }
        if !take(token.item::<i64>()? as u32)? {
            break;
        }
    }
    Ok([prompt, clock.elapsed().as_secs_f64()])
}
