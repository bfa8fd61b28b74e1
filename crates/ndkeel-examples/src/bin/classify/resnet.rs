//! A ResNet of basic blocks, as timm names its weights.

use ndkeel::{Conv, Result, Tensor};
use ndkeel_examples::{Linear, Weights};

const BATCH_NORM_EPS: f64 = 1e-5;

pub(crate) struct ResNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    head: Linear,
}

struct Block {
    first: ConvNorm,
    second: ConvNorm,
    shortcut: Option<ConvNorm>,
}

/// A convolution with the batch norm after it folded into its filters.
struct ConvNorm {
    weight: Tensor,
    bias: Tensor,
    settings: Conv,
}

impl ResNet {
    pub(crate) fn load(weights: &Weights) -> Result<Self> {
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for (n, block) in weights.at(format_args!("layer{stage}")).numbered().enumerate() {
                blocks.push(Block::load(&block, if stage > 1 && n == 0 { 2 } else { 1 })?);
            }
        }
        let stem = ConvNorm::load(weights, "conv1", "bn1", 2)?;
        Ok(Self { stem, blocks, head: Linear::load(&weights.at("fc"))? })
    }

    /// The logits of images `[n, 3, h, w]`.
    pub(crate) fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = self.stem.forward(images)?.relu()?.max_pool2d(3, 2, 1)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.head.forward(&x.mean([2, 3])?)
    }
}

impl Block {
    fn load(weights: &Weights, stride: usize) -> Result<Self> {
        let shortcut = weights.find("downsample").map(|it| ConvNorm::load(&it, "0", "1", stride));
        Ok(Self {
            first: ConvNorm::load(weights, "conv1", "bn1", stride)?,
            second: ConvNorm::load(weights, "conv2", "bn2", 1)?,
            shortcut: shortcut.transpose()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let shortcut =
            self.shortcut.as_ref().map_or_else(|| Ok(x.clone()), |conv| conv.forward(x))?;
        (self.second.forward(&self.first.forward(x)?.relu()?)? + shortcut)?.relu()
    }
}

impl ConvNorm {
    fn load(weights: &Weights, conv: &str, norm: &str, stride: usize) -> Result<Self> {
        let (filters, norm) = (weights.at(conv).get("weight")?, weights.at(norm));
        let scale =
            (norm.get("weight")? * (norm.get("running_var")? + BATCH_NORM_EPS)?.rsqrt()?)?;
        Ok(Self {
            settings: Conv::new().stride(stride).padding(filters.dim(-1)? / 2),
            weight: (filters * scale.reshape([-1, 1, 1, 1])?)?.freeze()?,
            bias: (norm.get("bias")? - (norm.get("running_mean")? * scale)?)?.freeze()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv2d(&self.weight, Some(&self.bias), self.settings)
    }
}
