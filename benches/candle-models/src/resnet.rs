//! ResNet-18, with each batch norm folded into its convolution.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Conv2d, Conv2dConfig, Linear, VarBuilder, batch_norm, linear};

pub(crate) struct ResNet {
    stem: Conv2d,
    /// Two convolutions and any shortcut.
    blocks: Vec<(Conv2d, Conv2d, Option<Conv2d>)>,
    head: Linear,
}

fn folded(weights: &VarBuilder<'_>, conv: &str, norm: &str, stride: usize) -> Result<Conv2d> {
    let filters = weights.pp(conv).get_unchecked("weight")?;
    let config = Conv2dConfig { stride, padding: filters.dim(3)? / 2, ..Default::default() };
    let norm = batch_norm(filters.dim(0)?, 1e-5, weights.pp(norm))?;
    Conv2d::new(filters, None, config).absorb_bn(&norm)
}

impl ResNet {
    pub(crate) fn load(weights: VarBuilder<'_>) -> Result<Self> {
        let blocks = (0..8).map(|n| {
            let (block, halves) =
                (weights.pp(format!("layer{}.{}", 1 + n / 2, n % 2)), n > 0 && n % 2 == 0);
            let shortcut = halves.then(|| folded(&block, "downsample.0", "downsample.1", 2));
            let first = folded(&block, "conv1", "bn1", if halves { 2 } else { 1 })?;
            Ok((first, folded(&block, "conv2", "bn2", 1)?, shortcut.transpose()?))
        });
        Ok(Self {
            stem: folded(&weights, "conv1", "bn1", 2)?,
            blocks: blocks.collect::<Result<_>>()?,
            head: linear(512, 1000, weights.pp("fc"))?,
        })
    }

    pub(crate) fn forward(&self, images: &Tensor) -> Result<Tensor> {
        // candle's pooling has no padding. After a relu, zeros serve.
        let x =
            self.stem.forward(images)?.relu()?.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?;
        let mut x = x.max_pool2d_with_stride(3, 2)?;
        for (first, second, shortcut) in &self.blocks {
            let skipped =
                shortcut.as_ref().map_or_else(|| Ok(x.clone()), |conv| conv.forward(&x))?;
            x = (second.forward(&first.forward(&x)?.relu()?)? + skipped)?.relu()?;
        }
        self.head.forward(&x.flatten_from(2)?.mean(2)?)
    }
}
