//! `embed`, `generate` and `classify` in candle. `python/models.py` runs it, and checks its answers.
//!
//! `WORKLOAD MODEL_FOLDER INPUT OUTPUT COUNT`, where the count is the batch size, or the tokens to
//! generate. It reports its time, version and peak memory on stderr.

mod bert;
mod gpt2;
mod resnet;

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Error, Result, bail};
use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::VarBuilder;
use tokenizers::{Tokenizer, TruncationParams};

const MAX_TOKENS: usize = 256;

fn main() -> Result<()> {
    candle_core::utils::with_threadpool(run)?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    if let Some(kilobytes) = peak {
        eprintln!("memory: {}", kilobytes.parse::<u64>()? * 1024);
    }
    eprintln!("version: {}", bench_protocol::locked("candle-core"));
    Ok(())
}

fn run() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [workload, folder, input, output, count] = &arguments[..] else {
        bail!("usage: WORKLOAD MODEL_FOLDER INPUT OUTPUT COUNT")
    };
    let (folder, count) = (Path::new(folder), count.parse()?);
    // SAFETY: nothing changes the file while the benchmark runs.
    #[allow(unsafe_code)]
    let weights = unsafe {
        VarBuilder::from_mmaped_safetensors(&[folder.join("model.safetensors")], DType::F32, &Cpu)?
    };
    match &**workload {
        "embed" => {
            let (model, tokenizer) = (bert::Bert::load(weights)?, tokenizer(folder)?);
            let text = fs::read_to_string(input)?;
            timed(|| embed(&model, &tokenizer, &text, count))?.write_npy(output)?;
        }
        "generate" => {
            let (mut model, tokenizer) = (gpt2::Gpt2::load(weights)?, tokenizer(folder)?);
            fs::write(output, timed(|| generate(&mut model, &tokenizer, input, count))?)?;
        }
        _ => {
            let (model, images) = (resnet::ResNet::load(weights)?, Tensor::read_npy(input)?);
            let logits = timed(|| {
                let parts = images.chunk(images.dim(0)?.div_ceil(count), 0)?;
                let logits = parts.iter().map(|part| model.forward(part));
                Ok(Tensor::cat(&logits.collect::<Result<Vec<_>, _>>()?, 0)?)
            });
            logits?.write_npy(output)?;
        }
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    work().inspect(|_| eprintln!("time: {}", start.elapsed().as_secs_f64()))
}

fn tokenizer(folder: &Path) -> Result<Tokenizer> {
    let mut it = Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::from_boxed)?;
    let truncation = TruncationParams { max_length: MAX_TOKENS, ..Default::default() };
    it.with_padding(None).with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
    Ok(it)
}

/// Sorts by length, so that a batch has little padding.
fn embed(model: &bert::Bert, tokenizer: &Tokenizer, text: &str, batch: usize) -> Result<Tensor> {
    let lines =
        tokenizer.encode_batch_fast(text.lines().collect(), true).map_err(Error::from_boxed)?;
    let mut order: Vec<_> = (0..lines.len()).collect();
    order.sort_by_key(|&n| lines[n].len());
    let mut rows = vec![None; lines.len()];
    for group in order.chunks(batch) {
        let shape = (group.len(), lines[group[group.len() - 1]].len());
        let places = || group.iter().flat_map(|&n| (0..shape.1).map(move |at| (n, at)));
        let ids = places().map(|(n, at)| lines[n].get_ids().get(at).copied().unwrap_or(0));
        let mask = places().map(|(n, at)| f32::from(at < lines[n].len()));
        let ids = Tensor::from_iter(ids, &Cpu)?.reshape(shape)?;
        let pooled = model.forward(&ids, &Tensor::from_iter(mask, &Cpu)?.reshape(shape)?)?;
        for (row, &n) in group.iter().enumerate() {
            rows[n] = Some(pooled.get(row)?);
        }
    }
    Ok(Tensor::stack(
        &rows.into_iter().collect::<Option<Vec<_>>>().context("a row is missing")?,
        0,
    )?)
}

fn generate(
    model: &mut gpt2::Gpt2,
    tokenizer: &Tokenizer,
    prompt: &str,
    tokens: usize,
) -> Result<String> {
    let mut ids =
        tokenizer.encode_fast(prompt, false).map_err(Error::from_boxed)?.get_ids().to_vec();
    let mut read = 0;
    for _ in 0..tokens {
        let next = model.forward(&ids[read..], read)?.argmax(0)?.to_scalar()?;
        if next == gpt2::END_OF_TEXT {
            break;
        }
        read = ids.len();
        ids.push(next);
    }
    tokenizer.decode(&ids, false).map_err(Error::from_boxed)
}
