//! GPT-2 with a key-value cache.

use anyhow::{Context, ensure};
use ndkeel::{Affine, DType::F32, Result, Tensor};
use ndkeel_examples::{LayerNorm, Linear, Weights};

pub(crate) struct Gpt2 {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

struct Block {
    attention_norm: LayerNorm,
    qkv: Linear,
    merge: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
    /// The keys and the values so far, as `[2, heads, capacity, width]`.
    cache: Tensor,
}

impl Gpt2 {
    /// A model with room for `capacity` tokens.
    pub(crate) fn load(
        weights: &Weights,
        config: &serde_json::Value,
        capacity: usize,
    ) -> anyhow::Result<Self> {
        let heads = config["n_head"].as_u64().filter(|&heads| heads > 0);
        let heads = heads.context("config.json has no n_head; is it a GPT-2 model?")? as usize;
        let eps = config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5);
        let weights = weights.find("transformer").unwrap_or(weights.clone());
        let positions = weights.get("wpe.weight")?;
        let (context, width) = (positions.dim(0)?, positions.dim(1)?);
        ensure!(
            capacity <= context,
            "the prompt and --tokens make {capacity} tokens; the model takes {context}"
        );

        let cache = || positions.runtime().zeros([2, heads, capacity, width / heads], F32);
        let blocks = weights.at("h").numbered().map(|it| Block::load(&it, eps, cache()?));
        let (blocks, norm) =
            (blocks.collect::<Result<_>>()?, LayerNorm::load(&weights.at("ln_f"), eps)?);
        Ok(Self { tokens: weights.get("wte.weight")?, positions, blocks, norm })
    }

    /// Takes in `ids`, which stand from position `start` on, and gives the logits of the next token.
    pub(crate) fn forward(&self, ids: &Tensor, start: impl Into<Affine>) -> Result<Tensor> {
        let start = start.into();
        let mut x = (self.tokens.take(ids, 0)? + self.positions.narrow(0, &start, ids.len())?)?;
        for block in &self.blocks {
            x = block.forward(&x, &start)?;
        }
        self.norm.forward(&x.at(-1)?)?.linear(&self.tokens, None)
    }
}

impl Block {
    fn load(weights: &Weights, eps: f64, cache: Tensor) -> Result<Self> {
        let linear = |name| Linear::load_transposed(&weights.at(name));
        Ok(Self {
            attention_norm: LayerNorm::load(&weights.at("ln_1"), eps)?,
            qkv: linear("attn.c_attn")?,
            merge: linear("attn.c_proj")?,
            mlp_norm: LayerNorm::load(&weights.at("ln_2"), eps)?,
            up: linear("mlp.c_fc")?,
            down: linear("mlp.c_proj")?,
            cache,
        })
    }

    fn forward(&self, x: &Tensor, start: &Affine) -> Result<Tensor> {
        let (count, heads, width) = (x.dim(0)?, self.cache.dim(1)?, self.cache.dim(3)?);
        let qkv = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let qkv = qkv.reshape([count, 3, heads, width])?.permute_dims([1, 2, 0, 3])?;
        self.cache.narrow(2, start, count)?.assign(qkv.at(1..)?)?;
        let past = self.cache.narrow(2, 0, start.clone() + count)?;
        let mixed = qkv.at(0)?.attention(&past.at(0)?, &past.at(1)?, None, true, None)?;

        let x = (self.merge.forward(&mixed.transpose(0, 1)?.reshape(x.shape())?)? + x)?;
        self.down.forward(&self.up.forward(&self.mlp_norm.forward(&x)?)?.gelu_tanh()?)? + x
    }
}
