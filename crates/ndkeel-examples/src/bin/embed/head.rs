//! From the vectors of a sentence's tokens to its embedding: the modules that follow the
//! transformer in a sentence-transformers model.

use anyhow::ensure;
use ndkeel::{DType::F32, Keep, Result, Runtime, Tensor};
use ndkeel_examples::{Activation, ModelFiles, Settings};

use crate::ragged::Ragged;

#[derive(Clone, Copy)]
enum Pooling {
    First,
    Max,
    Mean,
    SumOverRoot,
    /// Later tokens count for more.
    Weighted,
    Last,
}

/// Each one's name, and its flag in older files, whose results are joined in this order.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::SumOverRoot),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Pooling::Weighted),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::Last),
];

const DENSE_ACTIVATIONS: [(&str, Activation); 4] = [
    ("torch.nn.modules.activation.Tanh", Tensor::tanh),
    ("torch.nn.modules.activation.ReLU", Tensor::relu),
    ("torch.nn.modules.activation.GELU", Tensor::gelu),
    ("torch.nn.modules.linear.Identity", |x| Ok(x.clone())),
];

/// The keys by which a module may be wired to something other than the one before it.
const WIRING: [&str; 2] = ["module_input_name", "module_output_name"];

enum HeadLayer {
    Dense { weight: Tensor, bias: Option<Tensor>, activation: Activation },
    Normalize,
}

pub(crate) struct Head {
    poolings: Vec<Pooling>,
    steps: Vec<HeadLayer>,
    /// The most columns to keep.
    columns: usize,
}

impl Head {
    /// From the settings of a `Pooling` module. With none, it takes the mean.
    pub(crate) fn pooling(settings: &Settings, columns: usize) -> anyhow::Result<Self> {
        let others =
            ["pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"];
        settings.none_but(&[&others[..], &POOLINGS.map(|row| row.1)].concat())?;
        let (names, mut poolings) = (settings.list::<String>("pooling_mode")?, Vec::new());
        for name in &names {
            let row = POOLINGS.iter().find(|row| row.0 == name);
            poolings.push(row.ok_or_else(|| settings.refuse("pooling_mode", "that is unknown"))?.2);
        }
        for (_, flag, pooling) in POOLINGS {
            poolings
                .extend((names.is_empty() && settings.get(flag)? == Some(true)).then_some(pooling));
        }
        if poolings.is_empty() {
            poolings.push(Pooling::Mean);
        }
        Ok(Self { poolings, steps: Vec::new(), columns })
    }

    /// Appends a `Dense` module.
    pub(crate) fn dense(&mut self, rt: &Runtime, files: &ModelFiles) -> anyhow::Result<()> {
        let (settings, weights) = (files.settings("config.json")?, files.weights(rt)?.at("linear"));
        let known = ["in_features", "out_features", "bias", "activation_function", "use_residual"];
        settings.none_but(&[&known[..], &WIRING].concat())?;
        settings.only("use_residual", &[false])?;
        check_wiring(&settings)?;
        let (weight, activation) =
            (weights.get("weight")?, settings.choose("activation_function", &DENSE_ACTIVATIONS)?);
        let outputs: usize = settings.need("out_features")?;
        ensure!(weight.dim(0)? == outputs, settings.refuse("out_features", "the weights differ"));
        let bias =
            settings.get("bias")?.unwrap_or(true).then(|| weights.get("bias")).transpose()?;
        self.steps.push(HeadLayer::Dense {
            weight,
            bias,
            activation: activation.unwrap_or(Tensor::tanh),
        });
        Ok(())
    }

    /// Appends a `Normalize` module.
    pub(crate) fn normalize(&mut self, settings: &Settings) -> anyhow::Result<()> {
        settings.none_but(&WIRING)?;
        self.steps.push(HeadLayer::Normalize);
        check_wiring(settings)
    }

    /// One row for each sentence of the rows of `tokens`. An empty sentence pools to zeros.
    pub(crate) fn forward(&self, tokens: &Tensor, batch: &Ragged) -> Result<Tensor> {
        let (starts, ends) = (batch.offsets.at(..-1)?, batch.offsets.at(1..)?);
        let counts = (&ends - &starts)?.astype(F32)?.expand_dims(1)?;
        let pool = |pooling: &Pooling| match pooling {
            Pooling::First => tokens.take(&starts.minimum(tokens.extent(0)? - 1)?, 0),
            Pooling::Last => tokens.take(&(&ends - 1)?, 0),
            Pooling::Max => tokens.segment_max(&batch.offsets, 0),
            Pooling::Mean => tokens.segment_mean(&batch.offsets, 0),
            Pooling::SumOverRoot => tokens.segment_sum(&batch.offsets, 0)? / counts.sqrt()?,
            Pooling::Weighted => {
                let weights = (&batch.positions + 1)?.astype(F32)?.expand_dims(1)?;
                let total = weights.segment_sum(&batch.offsets, 0)?;
                (tokens * weights)?.segment_sum(&batch.offsets, 0)? / total
            }
        };
        let pooled = self.poolings.iter().map(pool).collect::<Result<Vec<_>>>()?;
        let mut x = counts.greater(0)?.select(Tensor::concat(&pooled, 1)?, 0)?;
        for step in &self.steps {
            x = match step {
                HeadLayer::Dense { weight, bias, activation } => {
                    activation(&x.linear(weight, bias.as_ref())?)
                }
                HeadLayer::Normalize => unit_rows(&x),
            }?;
        }
        x.narrow(1, 0, x.dim(1)?.min(self.columns))
    }
}

fn check_wiring(settings: &Settings) -> anyhow::Result<()> {
    WIRING.iter().try_for_each(|key| settings.only(key, &["sentence_embedding"]))
}

pub(crate) fn unit_rows(x: &Tensor) -> Result<Tensor> {
    x / x.vector_norm(Keep(-1), 2.0)?.maximum(1e-12)?
}
