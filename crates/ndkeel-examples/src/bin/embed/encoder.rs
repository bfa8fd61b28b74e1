//! Embeds any number of sentences with one recorded plan.

use std::ops::Range;

use anyhow::Result;
use ndkeel::DType::{F32, I32};
use ndkeel::{Integer, Plan, Runtime, Tensor};
use ndkeel_examples::progress;

use crate::bert::Bert;
use crate::ragged::Ragged;

/// The tokens in one launch. A CPU does best while the activations stay in cache, and a GPU needs
/// more to fill it.
const CPU_TOKENS: usize = 768;
const GPU_TOKENS: usize = 16384;

pub(crate) struct Encoder {
    plan: Plan,
    /// The most tokens in a launch, and the most sentences.
    capacity: usize,
    tokens: Integer,
    sentences: Integer,
    /// Its inputs at their full length, and its result.
    inputs: Ragged,
    rows: Tensor,
}

impl Encoder {
    /// It takes no more memory than `expected` tokens, or one sentence, need.
    pub(crate) fn new(rt: &Runtime, bert: &Bert, expected: usize) -> Result<Self> {
        let budget = if rt.context().is_host() { CPU_TOKENS } else { GPU_TOKENS };
        let capacity = budget.min(expected).max(bert.context()?).max(1);
        let (tokens, sentences) = (rt.integer(1..=capacity)?, rt.integer(1..=capacity)?);
        let zeros = |len| rt.zeros([len], I32);
        let inputs = Ragged {
            ids: zeros(capacity)?,
            positions: zeros(capacity)?,
            offsets: zeros(capacity + 1)?,
        };
        let mixed = rt.zeros([capacity, bert.hidden()?], F32)?;
        let (plan, rows) = rt.record(|| {
            let batch = Ragged {
                ids: inputs.ids.narrow(0, 0, &tokens)?,
                positions: inputs.positions.narrow(0, 0, &tokens)?,
                offsets: inputs.offsets.narrow(0, 0, &sentences + 1)?,
            };
            bert.forward(&batch, &mixed.narrow(0, 0, &tokens)?)
        })?;
        Ok(Self { plan, capacity, tokens, sentences, inputs, rows })
    }

    /// One row for each sentence of token ids.
    pub(crate) fn embed(&self, sentences: &[Vec<u32>]) -> Result<Tensor> {
        let rt = self.rows.runtime();
        let (rows, bar) =
            (rt.zeros([sentences.len(), self.rows.dim(1)?], F32)?, progress(sentences.len()));
        for batch in batches(sentences, self.capacity) {
            let (mut ids, mut positions, mut offsets) = (Vec::new(), Vec::new(), vec![0]);
            for sentence in &sentences[batch.clone()] {
                ids.extend(sentence.iter().map(|&id| id as i32));
                positions.extend(0..sentence.len() as i32);
                offsets.push(ids.len() as i32);
            }
            let write = |input: &Tensor, values: &[i32]| input.at(..values.len())?.write(values);
            write(&self.inputs.ids, &ids)?;
            write(&self.inputs.positions, &positions)?;
            write(&self.inputs.offsets, &offsets)?;
            self.tokens.set(ids.len().max(1))?;
            self.sentences.set(batch.len())?;
            self.plan.launch()?;
            bar.inc(batch.len() as u64);
            rows.at(batch)?.assign(&self.rows)?;
        }
        rt.synchronize()?;
        Ok(rows)
    }
}

/// Runs of sentences with up to `budget` tokens in each. An empty sentence counts as one.
fn batches(sentences: &[Vec<u32>], budget: usize) -> Vec<Range<usize>> {
    let (mut batches, mut tokens) = (Vec::<Range<usize>>::new(), 0);
    for (n, len) in sentences.iter().map(|sentence| sentence.len().max(1)).enumerate() {
        tokens += len;
        match batches.last_mut() {
            Some(batch) if tokens <= budget => batch.end += 1,
            _ => {
                batches.push(n..n + 1);
                tokens = len;
            }
        }
    }
    batches
}

impl std::fmt::Display for Encoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.plan.fmt(f)
    }
}
