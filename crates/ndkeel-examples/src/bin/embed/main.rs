//! Sentence embeddings with all-MiniLM-L6-v2, or any other BERT of sentence-transformers.

mod bert;
mod encoder;
mod head;
mod model;
mod ragged;

use std::io::{Write, stdout};
use std::mem;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ndkeel_examples::{DeviceArgs, HubModel, ModelFiles, exit, read_lines, timed};
use rayon::prelude::*;

use crate::encoder::Encoder;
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
    /// Print the plan on stderr
    #[arg(long)]
    explain: bool,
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
    let tokenize = |prompt: &str, lines: &[String]| {
        pool.install(|| {
            lines.par_iter().map(|line| model.tokenize(prompt, line)).collect::<Result<Vec<_>>>()
        })
    };
    let (encoder, rows) = timed(|| {
        let sentences = tokenize(&model.document_prompt, &lines)?;
        let encoder = Encoder::new(&rt, &model.bert, sentences.iter().map(Vec::len).sum())?;
        encoder.embed(&sentences).map(|rows| (encoder, rows))
    })?;
    if args.explain {
        eprintln!("{encoder}");
    }
    if let Some(path) = &args.output {
        ndkeel_io::save(path, &rows)?;
    }
    if let Some(query) = &args.query {
        let query =
            encoder.embed(&tokenize(&model.query_prompt, std::slice::from_ref(query))?)?.at(0)?;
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
