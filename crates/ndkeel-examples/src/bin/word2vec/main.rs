//! Trains word vectors with the aggregates. One thread streams the corpus into jobs of many
//! sentences, and the runtime trains on each job in one call.

mod corpus;
mod vocabulary;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Parser, builder::BoolishValueParser};
use ndkeel::{DType, Engine, Runtime, Tensor, Word2Vec};
use ndkeel_examples::{DeviceArgs, exit, progress, timed};

use crate::corpus::Corpus;
use crate::vocabulary::Vocabulary;

/// The learning rate falls evenly to this.
const LAST_ALPHA: f64 = 0.0001;
/// How many jobs the reader may be ahead.
const QUEUE: usize = 8;
/// word2vec's text format has no extension of its own, but these promise something else.
const OTHER_FORMATS: &str = "bin bz2 csv gz json kv npy npz pkl pt safetensors tsv xz zip zst";

/// Train word vectors on a text file. The defaults are gensim's.
#[derive(Parser)]
struct Options {
    /// UTF-8, or UTF-16 with a byte-order mark: one sentence a line, with spaces between its words
    corpus: PathBuf,
    /// Where to write the vectors, in word2vec's text format
    #[arg(short, long, value_name = "VECTORS.txt")]
    output: PathBuf,
    /// Train skip-gram rather than CBOW
    #[arg(long, value_name = "0|1", num_args = 0..=1, action = ArgAction::Set)]
    #[arg(default_value = "0", default_missing_value = "1", value_parser = BoolishValueParser::new())]
    sg: bool,
    /// Use hierarchical softmax, beside any negatives
    #[arg(long, value_name = "0|1", num_args = 0..=1, action = ArgAction::Set)]
    #[arg(default_value = "0", default_missing_value = "1", value_parser = BoolishValueParser::new())]
    hs: bool,
    /// The negative samples for each word; 0 for none
    #[arg(long, value_name = "N", default_value_t = 5)]
    negative: usize,
    /// The length of a vector
    #[arg(long, value_name = "N", default_value = "100")]
    size: NonZero<usize>,
    /// The most neighbours on each side of a word
    #[arg(long, value_name = "N", default_value = "5")]
    window: NonZero<usize>,
    /// Passes over the corpus
    #[arg(long, value_name = "N", default_value_t = 5)]
    epochs: u32,
    /// Leave out words that are rarer than this
    #[arg(long, value_name = "N", default_value_t = 5)]
    min_count: u64,
    /// Thin out words that make up more than about this share of the corpus; 0 keeps all
    #[arg(long, value_name = "SHARE", default_value_t = 0.001)]
    sample: f64,
    /// The first learning rate
    #[arg(long, value_name = "RATE", default_value_t = 0.025)]
    alpha: f64,
    /// With --threads 1, a seed always gives the same vectors
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    ensure!(options.hs || options.negative > 0, "with --negative 0, only --hs can train");
    ensure!(options.alpha > 0.0 && options.alpha.is_finite(), "--alpha must be above zero");
    ensure!((0.0..=1.0).contains(&options.sample), "--sample must be from 0 to 1");
    let extension = options.output.extension().unwrap_or_default();
    ensure!(
        !OTHER_FORMATS.split(' ').any(|other| extension.eq_ignore_ascii_case(other)),
        "cannot write a .{} file; the vectors are text, as in vectors.txt",
        extension.display()
    );
    let rt = options.device.runtime()?;
    rt.seed(options.seed);
    let corpus = Corpus::open(&options.corpus)?;
    let vocabulary = Vocabulary::count(&corpus, options.min_count, options.sample)?;
    // Better to hear of a bad path now than after the training.
    let cannot_write = || format!("cannot write {}", options.output.display());
    File::options().append(true).create(true).open(&options.output).with_context(cannot_write)?;

    let vectors = timed(|| Ok(train(&rt, options, &corpus, &vocabulary)?.to_vec::<f32>()?))?;
    ensure!(vectors.iter().all(|x| x.is_finite()), "the training diverged; try a lower --alpha");
    save(&options.output, &vocabulary.words, &vectors).with_context(cannot_write)
}

fn train(
    rt: &Runtime,
    options: &Options,
    corpus: &Corpus,
    vocabulary: &Vocabulary,
) -> Result<Tensor> {
    let (counts, size) = (&vocabulary.counts, options.size.get());
    let reach = 1.0 / size as f64;
    let vectors = rt.random_uniform([counts.len(), size], -reach, reach, DType::F32)?;
    let rows = counts.len() * (usize::from(options.hs) + usize::from(options.negative > 0));
    let threads = options.device.threads.or(thread::available_parallelism().ok());
    let is_gpu = rt.device().engine() != Engine::Cpu && options.device.threads.is_none();
    let mut model = Word2Vec::new(&vectors, &rt.zeros([rows, size], DType::F32)?)?
        .window(options.window.get(), true)
        .relaxed(is_gpu || threads.is_some_and(|threads| threads.get() > 1));
    if options.hs {
        model = model.tree(counts)?;
    }
    if options.negative > 0 {
        model = model.negatives(counts, options.negative)?;
    }

    let total = vocabulary.total.saturating_mul(options.epochs.into());
    let bar = progress(total as usize);
    thread::scope(|scope| -> Result<()> {
        let (sender, jobs) = mpsc::sync_channel(QUEUE);
        let send = move |job| Ok(sender.send(job)?);
        let reader = scope.spawn(|| vocabulary.jobs(corpus, options.epochs, options.seed, send));
        for job in jobs {
            let done = (job.words_before as f64 / total as f64).min(1.0);
            let alpha = options.alpha + (LAST_ALPHA.min(options.alpha) - options.alpha) * done;
            // As a tensor, since the constant cache would keep each plain number.
            let alpha = rt.tensor(&[alpha as f32], [])?;
            let words = rt.tensor(&job.words, [job.words.len()])?;
            match options.sg {
                true => model.skip_gram(&words, Some(&job.lengths), alpha)?,
                false => model.cbow(&words, Some(&job.lengths), alpha)?,
            }
            bar.set_position(job.words_before);
        }
        reader.join().expect("the reader does not panic")
    })?;
    Ok(vectors)
}

fn save(path: &Path, words: &[String], vectors: &[f32]) -> std::io::Result<()> {
    let (mut file, size) = (BufWriter::new(File::create(path)?), vectors.len() / words.len());
    writeln!(file, "{} {size}", words.len())?;
    for (word, vector) in words.iter().zip(vectors.chunks(size)) {
        write!(file, "{word}")?;
        vector.iter().try_for_each(|x| write!(file, " {x}"))?;
        writeln!(file)?;
    }
    file.flush()
}
