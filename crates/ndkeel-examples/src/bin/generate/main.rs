//! Text generation with distilgpt2. The decoding step is recorded once, with its position as a
//! parameter, and replayed for each token.

mod gpt2;

use std::io::{IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use ndkeel::{DType, Keep, Tensor};
use ndkeel_examples::{DeviceArgs, ModelFiles, Weights, exit, progress, timed};

use crate::gpt2::Gpt2;

/// Prints a prompt and its continuation, which stops early at the model's end-of-text token
#[derive(Parser)]
#[command(name = "generate")]
struct Args {
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 50)]
    tokens: usize,
    /// Sample at this temperature [default: take the likeliest token, or 1 with --seed]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample with this seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// A folder with config.json, tokenizer.json and model.safetensors [default: download them]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let temperature = args.temperature.or(args.seed.map(|_| 1.0)).unwrap_or(0.0);
    ensure!(temperature.is_finite() && temperature >= 0.0, "--temperature must be zero or more");
    let rt = args.device.runtime()?;
    rt.seed(args.seed.unwrap_or(0));
    let files = ModelFiles::new("distilbert/distilgpt2", args.model.as_deref());
    let (config, tokenizer) = (files.config()?, files.tokenizer()?);
    let end_of_text = config["eos_token_id"].as_i64();

    let prompt = tokenizer.encode_fast(&*args.prompt, false).map_err(Error::from_boxed)?;
    let mut prompt: Vec<i64> = prompt.get_ids().iter().map(|&id| id.into()).collect();
    if prompt.is_empty() {
        prompt.push(end_of_text.context("the prompt is empty")?);
    }
    let capacity = prompt.len().saturating_add(args.tokens);
    let model =
        Gpt2::load(&Weights::open(&rt, &files.path("model.safetensors")?)?, &config, capacity)?;

    let mut out = stdout();
    write!(out, "{}", args.prompt)?;
    timed(|| {
        let (token, position) = (rt.zeros([1], DType::I64)?, rt.integer(0..=capacity - 1)?);
        let choose = |logits: Tensor| perturb(logits, temperature)?.out(&token).argmax(Keep(0));
        let (read, _) =
            rt.record(|| choose(model.forward(&rt.tensor(&prompt, [prompt.len()])?, 0)?))?;
        let (step, _) = rt.record(|| choose(model.forward(&token, &position)?))?;

        // On a terminal, the text itself shows the progress.
        let (bar, mut pending) = ((!out.is_terminal()).then(|| progress(args.tokens)), Vec::new());
        for n in 0..args.tokens {
            position.set(prompt.len() + n - 1)?;
            if n == 0 { &read } else { &step }.launch()?;
            let id = token.item::<i64>()?;
            let ended = Some(id) == end_of_text;
            pending.extend((!ended).then_some(id as u32));
            // A character may take several tokens, and is held back until it is whole.
            let text = tokenizer.decode(&pending, false).map_err(Error::from_boxed)?;
            if ended || n + 1 == args.tokens || !text.ends_with(char::REPLACEMENT_CHARACTER) {
                write!(out, "{text}")?;
                out.flush()?;
                pending.clear();
            }
            if ended {
                break;
            }
            bar.iter().for_each(|bar| bar.inc(1));
        }
        Ok(write!(out, "{}", if out.is_terminal() { "\n" } else { "" })?)
    })
}

/// Adds Gumbel noise, after which the greatest logit is a sample of `softmax(logits / temperature)`.
fn perturb(logits: Tensor, temperature: f64) -> ndkeel::Result<Tensor> {
    if temperature == 0.0 {
        return Ok(logits);
    }
    let uniform = logits.runtime().random_uniform(logits.shape(), 0.0, 1.0, DType::F32)?;
    logits - (uniform.log()?.negative()?.log()? * temperature)?
}
