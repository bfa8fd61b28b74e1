//! Text generation with distilgpt2, or any other GPT-2. The decoding step is recorded once, with its
//! position as a parameter, and replayed for each token.

mod decoding;
mod gpt2;

use std::io::{IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use ndkeel::{DType, Keep, Tensor};
use ndkeel_examples::{DeviceArgs, HubModel, ModelFiles, exit, progress, timed};

use crate::decoding::Decoding;
use crate::gpt2::Gpt2;

const DEFAULT_MODEL: HubModel = HubModel {
    name: "distilbert/distilgpt2",
    files: &[
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
};

/// Prints a prompt and its continuation, which stops early at the model's end-of-text token
#[derive(Parser)]
#[command(name = "generate")]
struct Args {
    /// The text to continue
    prompt: String,
    /// The most tokens to add [default: the model's own limit, or 50]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// Sample at this temperature; 0 takes the likeliest token [default: 0 unless the model or
    /// --seed asks for sampling, and then the model's own, or 1]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample with this seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The folder of a GPT-2 [default: download distilgpt2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let valid = args.temperature.is_none_or(|it| it.is_finite() && it >= 0.0);
    ensure!(valid, "--temperature must be zero or more");
    let rt = args.device.runtime()?;
    rt.seed(args.seed.unwrap_or(0));
    let files = ModelFiles::new(args.model.as_deref(), DEFAULT_MODEL);
    let (config, (tokenizer, _)) = (files.config("gpt2")?, files.tokenizer()?);

    let mut ids =
        tokenizer.encode_fast(&*args.prompt, true).map_err(Error::from_boxed)?.get_ids().to_vec();
    if ids.is_empty() {
        let start = config.get("bos_token_id")?.or(config.list("eos_token_id")?.first().copied());
        ids.push(start.context("the prompt is empty, and config.json has no bos_token_id")?);
    }
    let decoding = Decoding::new(&files, &config, args, ids.len())?;
    let capacity = ids.len().saturating_add(decoding.tokens);
    let model = Gpt2::load(&files.weights(&rt)?, &config, capacity)?;

    let mut out = stdout();
    write!(out, "{}", args.prompt)?;
    timed(|| {
        let (token, position) = (rt.zeros([1], DType::I64)?, rt.integer(0..=capacity - 1)?);
        let seen = rt.zeros([model.vocabulary()?], DType::Bool)?;
        let choose =
            |ids: &Tensor, logits| decoding.scores(logits, ids, &seen)?.out(&token).argmax(Keep(0));
        let prompt =
            rt.tensor(&ids.iter().map(|&id| i64::from(id)).collect::<Vec<_>>(), [ids.len()])?;
        let (read, _) = rt.record(|| choose(&prompt, model.forward(&prompt, 0)?))?;
        let (step, _) = rt.record(|| choose(&token, model.forward(&token, &position)?))?;

        // A token's text may depend on those before it, so it is decoded with them.
        let decode = |ids: &[u32]| tokenizer.decode(ids, false).map_err(Error::from_boxed);
        let mut shown = decode(&ids)?.len();
        // On a terminal, the text itself shows the progress.
        let bar = (!out.is_terminal()).then(|| progress(decoding.tokens));
        for n in 0..decoding.tokens {
            position.set(ids.len() - 1)?;
            if n == 0 { &read } else { &step }.launch()?;
            let id = token.item::<i64>()? as u32;
            let ended = decoding.ends.contains(&id);
            ids.extend((!ended).then_some(id));
            // A character may take several tokens, and is held back until it is whole.
            let text = decode(&ids)?;
            if ended || n + 1 == decoding.tokens || !text.ends_with(char::REPLACEMENT_CHARACTER) {
                write!(out, "{}", &text[text.floor_char_boundary(shown)..])?;
                out.flush()?;
                shown = text.len();
            }
            if ended {
                break;
            }
            bar.iter().for_each(|bar| bar.inc(1));
        }
        Ok(write!(out, "{}", if out.is_terminal() { "\n" } else { "" })?)
    })
}
