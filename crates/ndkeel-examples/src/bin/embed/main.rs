//! Sentence embeddings with all-MiniLM-L6-v2, or any other BERT of sentence-transformers.

mod bert;
mod head;
mod model;

use std::io::{Write, stdout};
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ndkeel::{DType::F32, Runtime, Tensor};
use ndkeel_examples::{DeviceArgs, HubModel, ModelFiles, exit, progress, read_lines, timed};
use rayon::prelude::*;

use crate::bert::Bert;
use crate::model::Model;

const DEFAULT_MODEL: HubModel = HubModel {
    name: "sentence-transformers/all-MiniLM-L6-v2",
    files: &[
        "1_Pooling/config.json",
        "config.json",
        "config_sentence_transformers.json",
        "model.safetensors",
        "modules.json",
        "sentence_bert_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
};

/// The tokens in one launch, and the launches that are recorded at the same time. A CPU does best
/// while the activations stay in cache. A GPU needs more to fill it, and outruns one recording thread.
const CPU_BATCHES: (usize, usize) = (768, 1);
const GPU_BATCHES: (usize, usize) = (16384, 4);

/// Gives one float32 embedding for each line of a text file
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
    /// The folder of a sentence-transformers BERT [default: download all-MiniLM-L6-v2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    args.output.iter().try_for_each(ndkeel_io::check_extension)?;
    let (lines, rt) = (read(&args.textfile)?, args.device.runtime()?);
    let model = Model::load(&rt, &ModelFiles::new(args.model.as_deref(), DEFAULT_MODEL))?;

    let threads = args.device.threads.map_or(0, usize::from);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let embed = |prompt: &str, lines: &[String]| {
        let sentences = lines.par_iter().map(|line| model.tokenize(prompt, line));
        pool.install(|| embed(&rt, &model.bert, &sentences.collect::<Result<Vec<_>>>()?))
    };
    let rows = timed(|| embed(&model.document_prompt, &lines))?;
    if let Some(path) = &args.output {
        ndkeel_io::save(path, &rows)?;
    }
    if let Some(query) = &args.query {
        let query = embed(&model.query_prompt, std::slice::from_ref(query))?.at(0)?;
        let scores = (model.similarity)(&rows, &query)?.to_vec::<f32>()?;
        let mut matches: Vec<_> = scores.into_iter().zip(&lines).collect();
        matches.retain(|(_, line)| !line.trim().is_empty());
        matches.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (score, line) in matches.into_iter().take(args.top) {
            writeln!(stdout(), "{score:.3}  {line}")?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<String>> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    read_lines(path, |piece, ends_line| {
        // Files that were joined have byte-order marks in the middle.
        line.push_str(if line.is_empty() { piece.trim_start_matches('\u{feff}') } else { piece });
        lines.extend(ends_line.then(|| mem::take(&mut line)));
        Ok(())
    })?;
    Ok(lines)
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
