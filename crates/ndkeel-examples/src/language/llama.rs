//! Llama, Qwen2 and Qwen3, with a key-value cache. Matrices stay as their file has them.

use anyhow::ensure;
use ndkeel::DType::{F16, F32};
use ndkeel::{DType, Dim, Result, Tensor};

use super::architecture::Architecture;
use super::{LanguageModel, last};
use crate::{Activation, Weights};

pub(super) struct Llama {
    embeddings: Tensor,
    /// The cosines and sines of each position.
    turns: [Tensor; 2],
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Tensor,
}

struct Block {
    attention_norm: RmsNorm,
    query: Heads,
    key: Heads,
    value: Heads,
    interleaved: bool,
    scale: Option<f64>,
    window: Option<usize>,
    merge: Projection,
    mlp_norm: RmsNorm,
    gate: Projection,
    up: Projection,
    activation: Activation,
    down: Projection,
    /// The keys and the values so far, each as `[heads, capacity, width]`.
    cache: [Tensor; 2],
}

/// A projection to `[tokens, heads, width]`.
struct Heads {
    projection: Projection,
    shape: [usize; 2],
    norm: Option<RmsNorm>,
}

struct Projection {
    weight: Tensor,
    bias: Option<Tensor>,
}

struct RmsNorm {
    weight: Tensor,
    eps: f64,
}

impl Llama {
    pub(super) fn load(
        weights: &Weights,
        model: &Architecture,
        capacity: usize,
    ) -> anyhow::Result<Self> {
        let names = model.names;
        let (embeddings, head) = (weights.at(names.embeddings), weights.at(names.head));
        // A checkpoint may keep a tied matrix under either of its names.
        let has_head = model.is_tied == Some(false) || head.has("weight");
        let only_head = has_head && model.is_tied == Some(true) && !embeddings.has("weight");
        let embeddings = if only_head { &head } else { &embeddings }.stored("weight")?;
        let head = if has_head && !only_head { head.stored("weight")? } else { embeddings.clone() };

        let divisors = weights.has("rope_freqs.weight").then(|| weights.get("rope_freqs.weight"));
        let turns = model.rope.tables(head.runtime(), capacity, divisors.transpose()?)?;
        let layers = weights.at(names.layers).numbered(Some(model.layers)).enumerate();
        let blocks = layers.map(|(n, layer)| Block::load(&layer, model, n, capacity));
        let blocks = blocks.collect::<anyhow::Result<_>>()?;
        let norm = RmsNorm::load(&weights.at(names.norm), model.eps)?;
        weights.check_all_read(&[".rotary_emb.inv_freq"])?;
        Ok(Self { embeddings, turns, blocks, norm, head })
    }
}

impl LanguageModel for Llama {
    fn vocabulary(&self) -> Result<usize> {
        self.head.dim(0)
    }

    fn embeddings(&self) -> &Tensor {
        &self.embeddings
    }

    fn forward(&self, ids: &Tensor, start: &Dim, kept: usize) -> Result<Tensor> {
        let [cos, sin] = self.turns.each_ref().map(|it| it.narrow(0, start, ids.extent(0)?));
        let (turns, mut x) = ([cos?, sin?], self.embeddings.take(ids, 0)?.astype(F32)?);
        for (n, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, start, &turns, (n + 1 == self.blocks.len()).then_some(kept))?;
        }
        self.norm.forward(&last(&x, kept)?)?.linear(&self.head, None)
    }
}

impl Block {
    fn load(
        weights: &Weights,
        model: &Architecture,
        layer: usize,
        capacity: usize,
    ) -> anyhow::Result<Self> {
        let Architecture { names, heads, groups, width, eps, .. } = *model;
        let norm = |n: usize| RmsNorm::load(&weights.at(names.norms[n]), eps);
        let projection = |n: usize| Projection::load(&weights.at(names.projections[n]));
        let split = |n: usize, count: usize| {
            let (projection, name) = (projection(n)?, names.projections[n]);
            let rows = projection.weight.dim(0)?;
            ensure!(
                rows == count * width,
                "{name} has {rows} rows, but the settings say {count} heads of {width}"
            );
            let norm = (model.norms_heads && n < 2).then(|| norm(2 + n)).transpose()?;
            Ok(Heads { projection, shape: [count, width], norm })
        };
        let key = split(1, groups)?;
        // Half precision loses far less than quantised weights have lost already.
        let weight = &key.projection.weight;
        let dtype: DType = if weight.format().is_some() { F16 } else { F32 };
        let cache = || weight.runtime().zeros([groups, capacity, width], dtype);
        Ok(Self {
            cache: [cache()?, cache()?],
            attention_norm: norm(0)?,
            query: split(0, heads)?,
            key,
            value: split(2, groups)?,
            interleaved: model.rope.interleaved,
            scale: model.scale,
            window: model.window.as_ref().and_then(|window| window.of_layer(layer)),
            merge: projection(3)?,
            mlp_norm: norm(1)?,
            gate: projection(4)?,
            up: projection(5)?,
            activation: model.activation,
            down: projection(6)?,
        })
    }

    /// All the tokens go into the cache, but only the last `kept` need go further.
    fn forward(
        &self,
        x: &Tensor,
        start: &Dim,
        [cos, sin]: &[Tensor; 2],
        kept: Option<usize>,
    ) -> Result<Tensor> {
        let (count, normed) = (x.extent(0)?, self.attention_norm.forward(x)?);
        let key = self.key.forward(&normed)?.rope(cos, sin, self.interleaved)?;
        for (new, cache) in [key, self.value.forward(&normed)?].iter().zip(&self.cache) {
            new.out(&cache.narrow(1, start, &count)?.transpose(0, 1)?).astype(cache.dtype())?;
        }
        let [keys, values] =
            self.cache.each_ref().map(|it| it.narrow(1, 0, start.clone() + &count));

        let wanted = |all: &Tensor| kept.map_or(Ok(all.clone()), |kept| last(all, kept));
        let (x, query) = (wanted(x)?, self.query.forward(&wanted(&normed)?)?);
        let query = query.rope(&wanted(cos)?, &wanted(sin)?, self.interleaved)?.transpose(0, 1)?;
        let mixed = match self.window {
            Some(window) => query.sliding_attention(&keys?, &values?, None, window, self.scale),
            None => query.attention(&keys?, &values?, None, true, self.scale),
        }?;
        let [heads, width] = self.query.shape;
        let mixed = mixed.transpose(0, 1)?.reshape((x.extent(0)?, heads * width))?;
        let x = (self.merge.forward(&mixed)? + x)?;

        let normed = self.mlp_norm.forward(&x)?;
        let (gate, up) = (self.gate.forward(&normed)?, self.up.forward(&normed)?);
        self.down.forward(&((self.activation)(&gate)? * up)?)? + x
    }
}

impl Heads {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let heads =
            self.projection.forward(x)?.reshape((x.extent(0)?, self.shape[0], self.shape[1]))?;
        self.norm.as_ref().map_or(Ok(heads.clone()), |norm| norm.forward(&heads))
    }
}

impl Projection {
    fn load(weights: &Weights) -> Result<Self> {
        let bias =
            weights.has("bias").then(|| weights.get("bias")?.copy()?.freeze()).transpose()?;
        Ok(Self { weight: weights.stored("weight")?, bias })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

impl RmsNorm {
    fn load(weights: &Weights, eps: f64) -> Result<Self> {
        // A copy, since a mapped vector would keep the pages around it in memory.
        Ok(Self { weight: weights.get("weight")?.copy()?.freeze()?, eps })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(&self.weight, self.eps)
    }
}
