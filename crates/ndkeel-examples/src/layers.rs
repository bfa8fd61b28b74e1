//! The layers that the models share.

use ndkeel::{Result, Tensor};

use crate::{Settings, Weights};

/// An elementwise function between layers.
pub type Activation = fn(&Tensor) -> Result<Tensor>;

/// By their names in transformers.
const ACTIVATIONS: [(&str, Activation); 11] = [
    ("gelu", Tensor::gelu),
    ("gelu_python", Tensor::gelu),
    ("gelu_new", Tensor::gelu_tanh),
    ("gelu_fast", Tensor::gelu_tanh),
    ("gelu_pytorch_tanh", Tensor::gelu_tanh),
    ("quick_gelu", |x| x * (x * 1.702)?.sigmoid()?),
    ("relu", Tensor::relu),
    ("silu", Tensor::silu),
    ("swish", Tensor::silu),
    ("mish", Tensor::mish),
    ("tanh", Tensor::tanh),
];

/// The activation that a setting names, if it is set.
pub fn activation(config: &Settings, key: &str) -> anyhow::Result<Option<Activation>> {
    config.choose(key, &ACTIVATIONS)
}

/// `x @ weight.T + bias`.
#[derive(Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    /// From a weight that is stored `[out, in]`.
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.get("weight")?, bias: weights.get("bias")? })
    }

    /// From a weight that is stored `[in, out]`, as GPT-2's are.
    pub fn load_transposed(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.get("weight")?.t()?, bias: weights.get("bias")? })
    }

    /// Applies it to the last axis.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, Some(&self.bias))
    }
}

/// A layer norm with its scale and shift.
#[derive(Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f64,
}

impl LayerNorm {
    /// From a module's weight and bias.
    pub fn load(weights: &Weights, eps: f64) -> Result<Self> {
        // The first BERT checkpoints have TensorFlow's names.
        let [weight, bias] =
            if weights.has("gamma") { ["gamma", "beta"] } else { ["weight", "bias"] };
        Ok(Self { weight: weights.get(weight)?, bias: weights.get(bias)?, eps })
    }

    /// Applies it to the last axis.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(&self.weight, &self.bias, self.eps)
    }
}
