//! A ResNet of basic or bottleneck blocks, as timm or transformers names its weights.

use anyhow::ensure;
use ndkeel::{Conv, Result, Tensor};
use ndkeel_examples::{Linear, Settings, Weights};

const BATCH_NORM_EPS: f64 = 1e-5;

/// timm's models that differ only in the number and shapes of their weights.
const ARCHITECTURES: [&str; 15] = [
    "resnet18",
    "resnet26",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnet200",
    "wide_resnet50_2",
    "wide_resnet101_2",
    "resnext50_32x4d",
    "resnext101_32x4d",
    "resnext101_32x8d",
    "resnext101_32x16d",
    "resnext101_32x32d",
    "resnext101_64x4d",
];

pub(crate) struct ResNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    head: Linear,
}

struct Block {
    /// Two in a basic block, and three in a bottleneck.
    convs: Vec<ConvNorm>,
    shortcut: Option<ConvNorm>,
}

/// A convolution with the batch norm after it folded into its filters.
struct ConvNorm {
    weight: Tensor,
    bias: Tensor,
    settings: Conv,
}

/// The weights of a convolution, and those of its batch norm.
type Pair = [Weights; 2];

impl ResNet {
    /// Refuses the settings of any other network.
    pub(crate) fn check(config: &Settings) -> anyhow::Result<()> {
        config.only("model_type", &["resnet"])?;
        config.only("architecture", &ARCHITECTURES)?;
        config.only("hidden_act", &["relu"])?;
        config.only("num_channels", &[3])?;
        config.only("global_pool", &["avg"])?;
        config.none_of(&["auto_map", "quantization_config"])?;
        let arguments = config.at("model_args");
        arguments.only("global_pool", &["avg"])?;
        arguments.only("in_chans", &[3])?;
        arguments.none_but(&[
            "global_pool",
            "in_chans",
            "num_classes",
            "drop_rate",
            "drop_path_rate",
        ])
    }

    pub(crate) fn from_timm(weights: &Weights) -> Result<Self> {
        let pair = |it: &Weights, n| [it.at(format_args!("conv{n}")), it.at(format_args!("bn{n}"))];
        let (stem, mut blocks) = (ConvNorm::load(&pair(weights, 1), 2, 1)?, Vec::new());
        for stage in 1..=4 {
            for (n, it) in weights.at(format_args!("layer{stage}")).numbered(None).enumerate() {
                let count = if it.find("conv3").is_some() { 3 } else { 2 };
                let convs: Vec<_> = (1..=count).map(|n| pair(&it, n)).collect();
                let shortcut = it.find("downsample").map(|it| [it.at(0), it.at(1)]);
                let stride = if stage > 1 && n == 0 { 2 } else { 1 };
                blocks.push(Block::load(&convs, shortcut, stride, false)?);
            }
        }
        Self::new(weights, stem, blocks, "fc")
    }

    pub(crate) fn from_transformers(weights: &Weights, config: &Settings) -> anyhow::Result<Self> {
        let pair = |it: Weights| [it.at("convolution"), it.at("normalization")];
        let stem = ConvNorm::load(&pair(weights.at("resnet.embedder.embedder")), 2, 1)?;
        let first_stage_strides = config.get("downsample_in_first_stage")?.unwrap_or(false);
        let stride_first = config.get("downsample_in_bottleneck")?.unwrap_or(false);
        let (depths, mut blocks) = (config.need::<Vec<usize>>("depths")?, Vec::new());
        for (stage, depth) in depths.into_iter().enumerate() {
            let layers = weights.at(format_args!("resnet.encoder.stages.{stage}.layers"));
            for (n, it) in layers.numbered(Some(depth)).enumerate() {
                let convs: Vec<_> = it.at("layer").numbered(None).map(pair).collect();
                ensure!(convs.len() >= 2, config.refuse("depths", "the weights have fewer blocks"));
                let stride = if (stage > 0 || first_stage_strides) && n == 0 { 2 } else { 1 };
                blocks.push(Block::load(
                    &convs,
                    it.find("shortcut").map(pair),
                    stride,
                    stride_first,
                )?);
            }
        }
        Ok(Self::new(weights, stem, blocks, "classifier.1")?)
    }

    fn new(weights: &Weights, stem: ConvNorm, blocks: Vec<Block>, head: &str) -> Result<Self> {
        let head = Linear::load(&weights.at(head))?;
        weights.check_all_read(&["num_batches_tracked"])?;
        Ok(Self { stem, blocks, head })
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
    /// A bottleneck has its stride in the middle, unless `stride_first`.
    fn load(
        convs: &[Pair],
        shortcut: Option<Pair>,
        stride: usize,
        stride_first: bool,
    ) -> Result<Self> {
        let strided = usize::from(convs.len() == 3 && !stride_first);
        let mut loaded: Vec<ConvNorm> = Vec::new();
        for (n, pair) in convs.iter().enumerate() {
            let channels = loaded.last().map_or(Ok(1), |before| before.weight.dim(0))?;
            loaded.push(ConvNorm::load(pair, if n == strided { stride } else { 1 }, channels)?);
        }
        let shortcut = shortcut.map(|pair| ConvNorm::load(&pair, stride, 1)).transpose()?;
        Ok(Self { convs: loaded, shortcut })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let shortcut =
            self.shortcut.as_ref().map_or_else(|| Ok(x.clone()), |conv| conv.forward(x))?;
        let first = self.convs[0].forward(x)?;
        (self.convs[1..].iter().try_fold(first, |x, conv| conv.forward(&x.relu()?))? + shortcut)?
            .relu()
    }
}

impl ConvNorm {
    /// Filters that see fewer than `channels` are grouped, as in a ResNeXt.
    fn load([conv, norm]: &Pair, stride: usize, channels: usize) -> Result<Self> {
        let filters = conv.get("weight")?;
        let groups = channels.checked_div(filters.dim(1)?).unwrap_or(1).max(1);
        let scale =
            (norm.get("weight")? * (norm.get("running_var")? + BATCH_NORM_EPS)?.rsqrt()?)?;
        Ok(Self {
            settings: Conv::new().stride(stride).padding(filters.dim(-1)? / 2).groups(groups),
            weight: (filters * scale.reshape([-1, 1, 1, 1])?)?.freeze()?,
            bias: (norm.get("bias")? - (norm.get("running_mean")? * scale)?)?.freeze()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv2d(&self.weight, Some(&self.bias), self.settings)
    }
}
