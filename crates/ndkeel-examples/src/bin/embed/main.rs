//! Sentence embeddings with all-MiniLM-L6-v2.

mod bert;
mod lines;

use std::io::{Write, stdout};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::Parser;
use ndkeel::{DType::F32, Runtime, Tensor};
use ndkeel_examples::{DeviceArgs, ModelFiles, Weights, exit, progress, timed};
use rayon::prelude::*;
use tokenizers::{Tokenizer, TruncationParams};

use crate::bert::Bert;

/// The length at which sentence-transformers truncates for this model.
const MAX_TOKENS: usize = 256;
/// The tokens in one launch, and the launches that are recorded at the same time. A CPU does best
/// while the activations stay in cache. A GPU needs more to fill it, and outruns one recording thread.
const CPU_BATCHES: (usize, usize) = (768, 1);
const GPU_BATCHES: (usize, usize) = (16384, 4);
/// A start of this many bytes nearly always holds `MAX_TOKENS`.
const LIKELY_ENOUGH: usize = 4096;

/// Gives one mean-pooled, normalised float32 row for each line of a text file
#[derive(Parser)]
#[command(name = "embed", group = clap::ArgGroup::new("wanted").required(true).multiple(true))]
struct Args {
    /// UTF-8, or UTF-16 with a byte-order mark
    textfile: PathBuf,
    /// Write the rows here
    #[arg(short, long, value_name = "OUT.npy", group = "wanted")]
    output: Option<PathBuf>,
    /// Print the lines nearest to this text
    #[arg(long, value_name = "TEXT", group = "wanted")]
    query: Option<String>,
    /// How many lines to print for a query
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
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
    let (lines, rt) = (lines::read(&args.textfile)?, args.device.runtime()?);
    let files = ModelFiles::new("sentence-transformers/all-MiniLM-L6-v2", args.model.as_deref());
    let bert =
        Bert::load(&Weights::open(&rt, &files.path("model.safetensors")?)?, &files.config()?)?;
    let (mut tokenizer, max_length) = (files.tokenizer()?, MAX_TOKENS.min(bert.context()?));
    let truncation = TruncationParams { max_length, ..Default::default() };
    tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;

    let threads = args.device.threads.map_or(0, usize::from);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let embed = |lines: &[String]| {
        let sentences = lines.par_iter().map(|line| tokenize(&tokenizer, line, max_length));
        pool.install(|| embed(&rt, &bert, &sentences.collect::<Result<Vec<_>>>()?))
    };
    let rows = timed(|| embed(&lines))?;
    if let Some(path) = &args.output {
        ndkeel_io::save(path, &rows)?;
    }
    if let Some(query) = &args.query {
        let scores = rows.matmul(&embed(std::slice::from_ref(query))?.at(0)?)?;
        for n in scores.arg_top_k(args.top.min(lines.len()), 0)?.to_vec::<i64>()? {
            writeln!(stdout(), "{:.3}  {}", scores.at(n)?.item::<f32>()?, lines[n as usize])?;
        }
    }
    Ok(())
}

/// A line's first tokens, without working through the rest of a very long one.
fn tokenize(tokenizer: &Tokenizer, line: &str, max_length: usize) -> Result<Vec<u32>> {
    let mut from = LIKELY_ENOUGH;
    loop {
        let space = line.bytes().skip(from).position(|byte| byte == b' ');
        let start = &line[..space.map_or(line.len(), |at| from + at)];
        let tokens = tokenizer.encode_fast(start, true).map_err(Error::from_boxed)?;
        if tokens.len() == max_length || start.len() == line.len() {
            return Ok(tokens.get_ids().to_vec());
        }
        from = 2 * start.len();
    }
}

fn embed(rt: &Runtime, bert: &Bert, sentences: &[Vec<u32>]) -> Result<Tensor> {
    let rows = rt.zeros([sentences.len(), bert.width()?], F32)?;
    let (tokens, together) = if rt.context().is_host() { CPU_BATCHES } else { GPU_BATCHES };
    let record = |batch: &Range<usize>| {
        rt.record(|| rows.at(batch.clone())?.assign(bert.forward(&sentences[batch.clone()])?))
    };
    let bar = progress(sentences.len());
    for group in batches(sentences, tokens).chunks(together) {
        // A GPU works on these while the next are recorded.
        for (plan, batch) in group.par_iter().map(record).collect::<Vec<_>>().into_iter().zip(group)
        {
            plan?.0.launch()?;
            bar.inc(batch.len() as u64);
        }
    }
    rt.synchronize()?;
    Ok(rows)
}

/// Runs of sentences with up to `budget` tokens in each.
fn batches(sentences: &[Vec<u32>], budget: usize) -> Vec<Range<usize>> {
    let (mut batches, mut tokens) = (Vec::<Range<usize>>::new(), 0);
    for (n, sentence) in sentences.iter().enumerate() {
        tokens += sentence.len();
        match batches.last_mut() {
            Some(batch) if tokens <= budget => batch.end += 1,
            _ => {
                batches.push(n..n + 1);
                tokens = sentence.len();
            }
        }
    }
    batches
}
