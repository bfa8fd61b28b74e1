//! A BERT encoder with mean pooling. There is no padding: the tokens of all sentences are the rows
//! of one matrix, and only attention and pooling know where a sentence ends.

use std::ops::Range;

use anyhow::{Context, ensure};
use ndkeel::{DType::F32, Keep, Result, Tensor};
use ndkeel_examples::{LayerNorm, Linear, Weights};

pub(crate) struct Bert {
    words: Tensor,
    /// With the embedding of the first token type added.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    heads: i64,
    query: Linear,
    key: Linear,
    value: Linear,
    merge: Linear,
    merge_norm: LayerNorm,
    up: Linear,
    down: Linear,
    down_norm: LayerNorm,
}

impl Bert {
    pub(crate) fn load(weights: &Weights, config: &serde_json::Value) -> anyhow::Result<Self> {
        let heads = config["num_attention_heads"].as_i64();
        let heads = heads.context("config.json has no num_attention_heads; is it a BERT model?")?;
        let (eps, activation) =
            (config["layer_norm_eps"].as_f64().unwrap_or(1e-12), &config["hidden_act"]);
        ensure!(
            activation.is_null() || activation == "gelu",
            "the activation {activation} is not gelu"
        );
        let weights = weights.find("bert").unwrap_or(weights.clone());
        let embeddings = weights.at("embeddings");
        let first_type = embeddings.get("token_type_embeddings.weight")?.at(0)?;
        let layers = weights.at("encoder.layer").numbered().map(|it| Layer::load(&it, heads, eps));
        Ok(Self {
            words: embeddings.get("word_embeddings.weight")?,
            positions: (embeddings.get("position_embeddings.weight")? + first_type)?,
            norm: LayerNorm::load(&embeddings.at("LayerNorm"), eps)?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// The length of an embedding.
    pub(crate) fn width(&self) -> Result<usize> {
        self.words.dim(1)
    }

    /// The most tokens in a sentence.
    pub(crate) fn context(&self) -> Result<usize> {
        self.positions.dim(0)
    }

    /// One row of unit length for each sentence of token ids.
    pub(crate) fn forward(&self, sentences: &[Vec<u32>]) -> Result<Tensor> {
        let (mut ids, mut positions, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        for sentence in sentences {
            spans.push(ids.len()..ids.len() + sentence.len());
            ids.extend(sentence.iter().map(|&id| id as i32));
            positions.extend(0..sentence.len() as i32);
        }
        let rt = self.words.runtime();
        let rows =
            |table: &Tensor, indices: &[i32]| table.take(&rt.tensor(indices, [indices.len()])?, 0);

        let mut x =
            self.norm.forward(&(rows(&self.words, &ids)? + rows(&self.positions, &positions)?)?)?;
        for layer in &self.layers {
            x = layer.forward(&x, &spans)?;
        }
        let means = rt.zeros([spans.len(), self.width()?], F32)?;
        for (n, span) in spans.into_iter().enumerate() {
            x.at(span)?.out(&means.at(n)?).mean(0)?;
        }
        &means / means.vector_norm(Keep(-1), 2.0)?.maximum(1e-12)?
    }
}

impl Layer {
    fn load(weights: &Weights, heads: i64, eps: f64) -> Result<Self> {
        let linear = |name| Linear::load(&weights.at(name));
        Ok(Self {
            heads,
            query: linear("attention.self.query")?,
            key: linear("attention.self.key")?,
            value: linear("attention.self.value")?,
            merge: linear("attention.output.dense")?,
            merge_norm: LayerNorm::load(&weights.at("attention.output.LayerNorm"), eps)?,
            up: linear("intermediate.dense")?,
            down: linear("output.dense")?,
            down_norm: LayerNorm::load(&weights.at("output.LayerNorm"), eps)?,
        })
    }

    fn forward(&self, x: &Tensor, sentences: &[Range<usize>]) -> Result<Tensor> {
        // A view as [heads, tokens, width].
        let heads = |x: &Tensor| x.reshape([x.dim(0)? as i64, self.heads, -1])?.transpose(0, 1);
        let (query, key) = (heads(&self.query.forward(x)?)?, heads(&self.key.forward(x)?)?);
        let (value, mixed) = (heads(&self.value.forward(x)?)?, x.runtime().zeros(x.shape(), F32)?);
        for sentence in sentences {
            let own = |x: &Tensor| x.at((.., sentence.clone()));
            let out = own(&heads(&mixed)?)?;
            own(&query)?.out(&out).attention(&own(&key)?, &own(&value)?, None, false, None)?;
        }
        let x = self.merge_norm.forward(&(self.merge.forward(&mixed)? + x)?)?;
        self.down_norm.forward(&(self.down.forward(&self.up.forward(&x)?.gelu()?)? + x)?)
    }
}
