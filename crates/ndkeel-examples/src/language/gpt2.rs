//! GPT-2 with a key-value cache.

use anyhow::ensure;
use ndkeel::{DType::F32, Dim, Result, Tensor};

use super::{LanguageModel, last};
use crate::{Activation, LayerNorm, Linear, Settings, Weights, activation};

pub(super) struct Gpt2 {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Tensor,
}

struct Block {
    attention_norm: LayerNorm,
    qkv: Linear,
    /// What multiplies the logits of attention.
    scale: f64,
    merge: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    activation: Activation,
    down: Linear,
    /// The keys and the values so far, as `[2, heads, capacity, width]`.
    cache: Tensor,
}

impl Gpt2 {
    /// The most tokens that it takes.
    pub(super) fn context(weights: &Weights) -> Result<usize> {
        weights.find("transformer").unwrap_or(weights.clone()).stored("wpe.weight")?.dim(0)
    }

    /// A model with room for `capacity` tokens.
    pub(super) fn load(
        weights: &Weights,
        config: &Settings,
        capacity: usize,
    ) -> anyhow::Result<Self> {
        let eps = config.get("layer_norm_epsilon")?.unwrap_or(1e-5);
        let activation = activation(config, "activation_function")?.unwrap_or(Tensor::gelu_tanh);
        let by_width = config.get("scale_attn_weights")?.unwrap_or(true);
        let by_depth = config.get("scale_attn_by_inverse_layer_idx")?.unwrap_or(false);
        // A checkpoint may keep a tied matrix under either of its names.
        let untied = config.get("tie_word_embeddings")? == Some(false);
        let head = (untied || weights.has("lm_head.weight")).then(|| weights.get("lm_head.weight"));
        let weights = weights.find("transformer").unwrap_or(weights.clone());
        let (tokens, head) = match head.transpose()? {
            Some(head) if !untied && !weights.has("wte.weight") => (head.clone(), Some(head)),
            head => (weights.get("wte.weight")?, head),
        };
        let positions = weights.get("wpe.weight")?;
        let width = positions.dim(1)?;
        let heads: usize = config.need("n_head")?;
        let divides = heads > 0 && width.is_multiple_of(heads);
        ensure!(divides, config.refuse("n_head", "it must divide the width"));

        let block = |(block, depth): (Weights, u32)| {
            let scale = if by_width { ((width / heads) as f64).sqrt().recip() } else { 1.0 };
            let scale = if by_depth { scale / f64::from(depth) } else { scale };
            let cache = positions.runtime().zeros([2, heads, capacity, width / heads], F32)?;
            Block::load(&block, eps, scale, activation, cache)
        };
        let blocks = weights.at("h").numbered(config.get("n_layer")?).zip(1..).map(block);
        let (blocks, norm) =
            (blocks.collect::<Result<_>>()?, LayerNorm::load(&weights.at("ln_f"), eps)?);
        Ok(Self { head: head.unwrap_or(tokens.clone()), tokens, positions, blocks, norm })
    }
}

impl LanguageModel for Gpt2 {
    fn vocabulary(&self) -> Result<usize> {
        self.head.dim(0)
    }

    fn embeddings(&self) -> &Tensor {
        &self.tokens
    }

    fn forward(&self, ids: &Tensor, start: &Dim, kept: usize) -> Result<Tensor> {
        let mut x =
            (self.tokens.take(ids, 0)? + self.positions.narrow(0, start, ids.extent(0)?)?)?;
        for block in &self.blocks {
            x = block.forward(&x, start)?;
        }
        self.norm.forward(&last(&x, kept)?)?.linear(&self.head, None)
    }
}

impl Block {
    fn load(
        weights: &Weights,
        eps: f64,
        scale: f64,
        activation: Activation,
        cache: Tensor,
    ) -> Result<Self> {
        let linear = |name| Linear::load_transposed(&weights.at(name));
        let block = Self {
            attention_norm: LayerNorm::load(&weights.at("ln_1"), eps)?,
            qkv: linear("attn.c_attn")?,
            merge: linear("attn.c_proj")?,
            mlp_norm: LayerNorm::load(&weights.at("ln_2"), eps)?,
            up: linear("mlp.c_fc")?,
            down: linear("mlp.c_proj")?,
            scale,
            activation,
            cache,
        };
        // Older checkpoints store the causal mask.
        weights.check_all_read(&[".attn.bias", ".attn.masked_bias"])?;
        Ok(block)
    }

    fn forward(&self, x: &Tensor, start: &Dim) -> Result<Tensor> {
        let (count, heads, width) = (x.extent(0)?, self.cache.dim(1)?, self.cache.dim(3)?);
        let qkv = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let qkv = qkv.reshape((&count, 3, heads, width))?.permute_dims([1, 2, 0, 3])?;
        self.cache.narrow(2, start, &count)?.assign(qkv.at(1..)?)?;
        let past = self.cache.narrow(2, 0, start.clone() + count)?;
        let mixed =
            qkv.at(0)?.attention(&past.at(0)?, &past.at(1)?, None, true, Some(self.scale))?;

        let x = (self.merge.forward(&mixed.transpose(0, 1)?.reshape(x.extents())?)? + x)?;
        self.down.forward(&(self.activation)(&self.up.forward(&self.mlp_norm.forward(&x)?)?)?)? + x
    }
}
