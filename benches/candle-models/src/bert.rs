//! all-MiniLM-L6-v2 over padded batches, with mean pooling.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, layer_norm, linear, ops};

const WIDTH: usize = 384;
const HEADS: usize = 12;
const EPS: f64 = 1e-12;

pub(crate) struct Bert {
    words: Embedding,
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    /// The query, key, value and output of attention, and then the two of the feed-forward part.
    linears: Vec<Linear>,
    norms: [LayerNorm; 2],
}

impl Bert {
    pub(crate) fn load(weights: VarBuilder<'_>) -> Result<Self> {
        let table =
            |name: &str| weights.get_unchecked(&format!("embeddings.{name}_embeddings.weight"));
        let layers = (0..6).map(|n| Layer::load(&weights.pp(format!("encoder.layer.{n}"))));
        Ok(Self {
            words: Embedding::new(table("word")?, WIDTH),
            positions: table("position")?.broadcast_add(&table("token_type")?.get(0)?)?,
            norm: layer_norm(WIDTH, EPS, weights.pp("embeddings.LayerNorm"))?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// The mask is one at real tokens and zero at padding.
    pub(crate) fn forward(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (lines, tokens) = ids.dims2()?;
        let x = self.words.forward(ids)?.broadcast_add(&self.positions.narrow(0, 0, tokens)?)?;
        let hidden = mask.affine(1e30, -1e30)?.reshape((lines, 1, 1, tokens))?;
        let mut x = self.norm.forward(&x)?;
        for layer in &self.layers {
            x = layer.forward(&x, &hidden)?;
        }
        let sums = mask.unsqueeze(1)?.matmul(&x)?.squeeze(1)?;
        sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)
    }
}

impl Layer {
    fn load(weights: &VarBuilder<'_>) -> Result<Self> {
        let linears = [
            ("attention.self.query", 1, 1),
            ("attention.self.key", 1, 1),
            ("attention.self.value", 1, 1),
            ("attention.output.dense", 1, 1),
            ("intermediate.dense", 1, 4),
            ("output.dense", 4, 1),
        ];
        let linears =
            linears.map(|(name, from, to)| linear(from * WIDTH, to * WIDTH, weights.pp(name)));
        let norm = |name| layer_norm(WIDTH, EPS, weights.pp(name));
        Ok(Self {
            linears: linears.into_iter().collect::<Result<_>>()?,
            norms: [norm("attention.output.LayerNorm")?, norm("output.LayerNorm")?],
        })
    }

    fn forward(&self, x: &Tensor, hidden: &Tensor) -> Result<Tensor> {
        let ((lines, tokens, _), linears) = (x.dims3()?, &self.linears);
        let heads = |n: usize| {
            linears[n]
                .forward(x)?
                .reshape((lines, tokens, HEADS, ()))?
                .transpose(1, 2)?
                .contiguous()
        };
        let scores = (heads(0)?.matmul(&heads(1)?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
        let mixed = ops::softmax_last_dim(&scores.broadcast_add(hidden)?)?.matmul(&heads(2)?)?;
        let mixed = linears[3].forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)?;
        let x = self.norms[0].forward(&(mixed + x)?)?;
        self.norms[1].forward(&(linears[5].forward(&linears[4].forward(&x)?.gelu_erf()?)? + x)?)
    }
}
