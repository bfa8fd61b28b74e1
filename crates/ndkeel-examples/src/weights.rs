//! A checkpoint's tensors by name, and the two layers that the transformers share.

use std::{fmt::Display, path::Path, rc::Rc};

use ndkeel::{DType, Result, Runtime, Tensor};
use ndkeel_io::TensorFile;

/// The tensors of a checkpoint whose names start with some prefix.
#[derive(Clone, Debug)]
pub struct Weights {
    rt: Runtime,
    file: Rc<TensorFile>,
    prefix: String,
}

impl Weights {
    /// All the tensors of a file.
    pub fn open(rt: &Runtime, path: &Path) -> Result<Self> {
        Ok(Self { rt: rt.clone(), file: Rc::new(TensorFile::open(path)?), prefix: String::new() })
    }

    /// Those of one module.
    #[must_use]
    pub fn at(&self, module: impl Display) -> Self {
        Self { prefix: format!("{}{module}.", self.prefix), ..self.clone() }
    }

    /// Those of one module, if there are any.
    pub fn find(&self, module: impl Display) -> Option<Self> {
        Some(self.at(module))
            .filter(|it| self.file.names().any(|name| name.starts_with(&it.prefix)))
    }

    /// Those of the modules named 0, 1, 2 and so on.
    pub fn numbered(self) -> impl Iterator<Item = Self> {
        (0..).map_while(move |n: usize| self.find(n))
    }

    /// One tensor, as float32. It is frozen, so that a kernel packs it only once.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let tensor = self.file.load(&self.rt, &format!("{}{name}", self.prefix))?;
        if tensor.dtype() == DType::F32 { tensor } else { tensor.astype(DType::F32)? }.freeze()
    }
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
        Ok(Self { weight: weights.get("weight")?, bias: weights.get("bias")?, eps })
    }

    /// Applies it to the last axis.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(&self.weight, &self.bias, self.eps)
    }
}
