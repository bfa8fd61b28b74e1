//! distilgpt2 with a key-value cache.

use candle_core::{Device::Cpu, Module, Result, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::{LayerNorm, Linear, VarBuilder, layer_norm, ops};

pub(crate) const END_OF_TEXT: u32 = 50_256;
const WIDTH: usize = 768;
const HEADS: usize = 12;
const EPS: f64 = 1e-5;
/// The tokens that the cache grows by.
const CACHE: usize = 128;

pub(crate) struct Gpt2 {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

struct Block {
    /// Into and out of attention, and then into and out of the feed-forward part.
    linears: Vec<Linear>,
    norms: [LayerNorm; 2],
    cache: KvCache,
}

impl Gpt2 {
    pub(crate) fn load(weights: VarBuilder<'_>) -> Result<Self> {
        let weights = weights.pp("transformer");
        let blocks = (0..6).map(|n| Block::load(&weights.pp(format!("h.{n}"))));
        Ok(Self {
            tokens: weights.get_unchecked("wte.weight")?,
            positions: weights.get_unchecked("wpe.weight")?,
            blocks: blocks.collect::<Result<_>>()?,
            norm: layer_norm(WIDTH, EPS, weights.pp("ln_f"))?,
        })
    }

    /// The logits after `ids`, which stand from position `start` on.
    pub(crate) fn forward(&mut self, ids: &[u32], start: usize) -> Result<Tensor> {
        let (count, seen) = (ids.len(), start + ids.len());
        let x = self.tokens.index_select(&Tensor::new(ids, &Cpu)?, 0)?;
        let mut x = (x + self.positions.narrow(0, start, count)?)?;
        let hidden =
            (0..count * seen).map(|n| if n % seen > start + n / seen { f32::MIN } else { 0.0 });
        let hidden = Tensor::from_iter(hidden, &Cpu)?.reshape((count, seen))?;
        for block in &mut self.blocks {
            x = block.forward(&x, &hidden)?;
        }
        self.norm.forward(&x.narrow(0, count - 1, 1)?)?.matmul(&self.tokens.t()?)?.squeeze(0)
    }
}

impl Block {
    fn load(weights: &VarBuilder<'_>) -> Result<Self> {
        let linears = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"].map(|name| {
            let get = |part| weights.pp(name).get_unchecked(part);
            Ok(Linear::new(get("weight")?.t()?.contiguous()?, Some(get("bias")?)))
        });
        let norm = |name| layer_norm(WIDTH, EPS, weights.pp(name));
        Ok(Self {
            linears: linears.into_iter().collect::<Result<_>>()?,
            norms: [norm("ln_1")?, norm("ln_2")?],
            cache: KvCache::new(1, CACHE),
        })
    }

    fn forward(&mut self, x: &Tensor, hidden: &Tensor) -> Result<Tensor> {
        let (count, linears) = (x.dim(0)?, &self.linears);
        let qkv = linears[0].forward(&self.norms[0].forward(x)?)?.reshape((count, 3, HEADS, ()))?;
        let qkv = qkv.permute((1, 2, 0, 3))?.contiguous()?;
        let (keys, values) = self.cache.append(&qkv.get(1)?, &qkv.get(2)?)?;
        let scores = (qkv.get(0)?.matmul(&keys.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
        let mixed = ops::softmax_last_dim(&scores.broadcast_add(hidden)?)?.matmul(&values)?;
        let x = (linears[1].forward(&mixed.transpose(0, 1)?.reshape(x.shape())?)? + x)?;
        linears[3].forward(&linears[2].forward(&self.norms[1].forward(&x)?)?.gelu()?)? + x
    }
}
