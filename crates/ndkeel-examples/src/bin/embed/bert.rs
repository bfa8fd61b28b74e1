//! A BERT encoder and its pooling. There is no padding: the tokens of all sentences are the rows
//! of one matrix, and only attention and pooling know where a sentence ends.

use anyhow::ensure;
use ndkeel::{Result, Tensor};
use ndkeel_examples::{Activation, LayerNorm, Linear, Settings, Weights, activation};

use crate::head::Head;
use crate::ragged::Ragged;

pub(crate) struct Bert {
    words: Tensor,
    /// With the embedding of the first token type added.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
    head: Head,
}

struct Layer {
    heads: i64,
    query: Linear,
    key: Linear,
    value: Linear,
    merge: Linear,
    merge_norm: LayerNorm,
    up: Linear,
    activation: Activation,
    down: Linear,
    down_norm: LayerNorm,
}

impl Bert {
    pub(crate) fn load(weights: &Weights, config: &Settings, head: Head) -> anyhow::Result<Self> {
        config.only("position_embedding_type", &["absolute"])?;
        config.only("is_decoder", &[false])?;
        config.only("is_causal", &[false])?;
        let eps = config.get("layer_norm_eps")?.unwrap_or(1e-12);
        let activation = activation(config, "hidden_act")?.unwrap_or(Tensor::gelu);
        let weights = weights.find("bert").unwrap_or(weights.clone());
        let embeddings = weights.at("embeddings");
        let words = embeddings.get("word_embeddings.weight")?;
        let heads: usize = config.need("num_attention_heads")?;
        let divides = heads > 0 && words.dim(1)?.is_multiple_of(heads);
        ensure!(divides, config.refuse("num_attention_heads", "it must divide the width"));

        let first_type = embeddings.get("token_type_embeddings.weight")?.at(0)?;
        let layers = weights.at("encoder.layer").numbered(config.get("num_hidden_layers")?);
        let layers = layers.map(|it| Layer::load(&it, heads as i64, eps, activation));
        let bert = Self {
            words,
            positions: (embeddings.get("position_embeddings.weight")? + first_type)?,
            norm: LayerNorm::load(&embeddings.at("LayerNorm"), eps)?,
            layers: layers.collect::<Result<_>>()?,
            head,
        };
        embeddings.check_all_read(&["_ids"])?;
        Ok(bert)
    }

    /// The length of a token's vector.
    pub(crate) fn hidden(&self) -> Result<usize> {
        self.words.dim(1)
    }

    /// The most tokens in a sentence.
    pub(crate) fn context(&self) -> Result<usize> {
        self.positions.dim(0)
    }

    /// One row for each sentence. `mixed` is room for a vector for each token.
    pub(crate) fn forward(&self, batch: &Ragged, mixed: &Tensor) -> Result<Tensor> {
        let x = (self.words.take(&batch.ids, 0)? + self.positions.take(&batch.positions, 0)?)?;
        let mut x = self.norm.forward(&x)?;
        for layer in &self.layers {
            x = layer.forward(&x, &batch.offsets, mixed)?;
        }
        self.head.forward(&x, batch)
    }
}

impl Layer {
    fn load(weights: &Weights, heads: i64, eps: f64, activation: Activation) -> Result<Self> {
        let linear = |name| Linear::load(&weights.at(name));
        let layer = Self {
            heads,
            activation,
            query: linear("attention.self.query")?,
            key: linear("attention.self.key")?,
            value: linear("attention.self.value")?,
            merge: linear("attention.output.dense")?,
            merge_norm: LayerNorm::load(&weights.at("attention.output.LayerNorm"), eps)?,
            up: linear("intermediate.dense")?,
            down: linear("output.dense")?,
            down_norm: LayerNorm::load(&weights.at("output.LayerNorm"), eps)?,
        };
        weights.check_all_read(&[])?;
        Ok(layer)
    }

    fn forward(&self, x: &Tensor, offsets: &Tensor, mixed: &Tensor) -> Result<Tensor> {
        // A view as [heads, tokens, width].
        let heads = |x: &Tensor| x.reshape((x.extent(0)?, self.heads, -1))?.transpose(0, 1);
        let (query, key) = (heads(&self.query.forward(x)?)?, heads(&self.key.forward(x)?)?);
        let value = heads(&self.value.forward(x)?)?;
        query.out(&heads(mixed)?).segment_attention(&key, &value, offsets, false, None)?;
        let x = self.merge_norm.forward(&(self.merge.forward(mixed)? + x)?)?;
        let hidden = (self.activation)(&self.up.forward(&x)?)?;
        self.down_norm.forward(&(self.down.forward(&hidden)? + x)?)
    }
}
