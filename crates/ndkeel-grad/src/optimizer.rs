//! Updates of parameters from their gradients. All their state is in tensors, so a step records.

use ndkeel::{DType, Operand, Real, Result, Runtime, Tensor};
use ndkeel_core::{ensure, error};

use crate::shapes::{cast, owned, widened, zeros_like};

/// The settings of stochastic gradient descent, which mean what PyTorch's do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sgd {
    /// The learning rate.
    pub rate: f64,
    /// The share of the last direction that the next one keeps.
    pub momentum: f64,
    /// This much of a parameter is added to its gradient.
    pub weight_decay: f64,
}

impl Sgd {
    /// With no momentum and no decay.
    pub const fn new(rate: f64) -> Self {
        Self { rate, momentum: 0.0, weight_decay: 0.0 }
    }
}

/// The settings of AdamW, which mean what PyTorch's do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW {
    /// The learning rate.
    pub rate: f64,
    /// How slowly the running means of the gradient and of its square move.
    pub betas: [f64; 2],
    /// Added to the root of the second.
    pub eps: f64,
    /// Each step shrinks a parameter by this times the rate.
    pub weight_decay: f64,
}

impl AdamW {
    /// With PyTorch's defaults: betas of 0.9 and 0.999, an `eps` of 1e-8 and a decay of 0.01.
    pub const fn new(rate: f64) -> Self {
        Self { rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01 }
    }
}

#[derive(Debug)]
enum Method {
    Sgd(Sgd),
    AdamW(AdamW),
}

/// Some parameters, with the state of the method that updates them.
#[derive(Debug)]
pub struct Optimizer {
    method: Method,
    params: Vec<Tensor>,
    /// For each parameter, a tensor for each of the method's running means.
    moments: Vec<Vec<Tensor>>,
    rate: Real,
    steps: Tensor,
}

impl Optimizer {
    /// Stochastic gradient descent.
    pub fn sgd(params: &[impl AsRef<Tensor>], settings: Sgd) -> Result<Self> {
        let Sgd { rate, momentum, weight_decay } = settings;
        let valid =
            [rate, momentum, weight_decay].iter().all(|it| (0.0..f64::INFINITY).contains(it));
        ensure!(valid, Argument, "{settings:?} has a setting that is negative or not finite");
        Self::new(owned(params), Method::Sgd(settings), usize::from(momentum > 0.0), rate)
    }

    /// Adam, with weight decay that is apart from the gradient.
    pub fn adamw(params: &[impl AsRef<Tensor>], settings: AdamW) -> Result<Self> {
        let AdamW { rate, betas, eps, weight_decay } = settings;
        let valid = [rate, eps, weight_decay].iter().all(|it| (0.0..f64::INFINITY).contains(it));
        ensure!(valid, Argument, "{settings:?} has a setting that is negative or not finite");
        ensure!(
            betas.iter().all(|it| (0.0..1.0).contains(it)),
            Argument,
            "betas lie from 0 up to 1"
        );
        Self::new(owned(params), Method::AdamW(settings), 2, rate)
    }

    fn new(params: Vec<Tensor>, method: Method, moments: usize, rate: f64) -> Result<Self> {
        ensure!(!Runtime::is_recording(), Recording, "each launch would start an optimiser afresh");
        let first = params.first().ok_or_else(|| error!(Argument, "there is no parameter"))?;
        for param in &params {
            let is_wide =
                matches!(param.dtype(), DType::F32 | DType::F64) && param.format().is_none();
            ensure!(is_wide, DType, "{param:?} would round its updates away; keep it in float32");
            ensure!(
                !param.block().is_frozen(),
                ReadOnly,
                "{param:?} is frozen; train a copy of it"
            );
        }
        let zeros = |param| (0..moments).map(|_| zeros_like(param)).collect();
        let (rt, moments) = (first.runtime(), params.iter().map(zeros).collect::<Result<_>>()?);
        let (rate, steps) = (rt.real(rate), rt.zeros([], DType::I64)?);
        Ok(Self { method, params, moments, rate, steps })
    }

    /// The parameters, in the order of their gradients.
    pub fn params(&self) -> &[Tensor] {
        &self.params
    }

    /// The learning rate. A schedule sets it between launches.
    pub fn rate(&self) -> &Real {
        &self.rate
    }

    /// How many steps it has taken.
    pub fn steps(&self) -> Result<u64> {
        self.steps.item()
    }

    /// Its running means and its count of steps, by the names that they have in a checkpoint.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let names = match self.method {
            Method::Sgd(_) => &["momentum"][..],
            Method::AdamW(_) => &["mean", "square"],
        };
        let moments = self.moments.iter().enumerate().flat_map(|(n, moments)| {
            moments
                .iter()
                .zip(names)
                .map(move |(it, name)| (format!("optimizer.{n}.{name}"), it.clone()))
        });
        moments.chain([("optimizer.steps".into(), self.steps.clone())]).collect()
    }

    /// Updates each parameter in place.
    pub fn step(&self, gradients: &[impl AsRef<Tensor>]) -> Result<()> {
        let (gradients, needed) = (owned(gradients), self.params.len());
        ensure!(
            gradients.len() == needed,
            Argument,
            "{} gradients are not {needed}",
            gradients.len()
        );
        for (param, g) in self.params.iter().zip(&gradients) {
            let fits = g.extents() == param.extents() && g.dtype().is_float();
            ensure!(
                fits && g.runtime() == param.runtime(),
                Shape,
                "{g:?} is no gradient of {param:?}"
            );
        }
        self.steps.in_place().add(1)?;
        for dtype in [DType::F32, DType::F64] {
            let all = self.params.iter().zip(&self.moments).zip(&gradients);
            let mut own = all.filter(|((param, _), _)| param.dtype() == dtype).peekable();
            if own.peek().is_none() {
                continue;
            }
            let update = self.update(dtype)?;
            own.try_for_each(|((param, moments), g)| update(param, moments, cast(g, dtype)?))?;
        }
        Ok(())
    }

    /// What changes one parameter of `dtype` and its moments, by this step's numbers.
    #[allow(clippy::type_complexity)]
    fn update(
        &self,
        dtype: DType,
    ) -> Result<Box<dyn Fn(&Tensor, &[Tensor], Tensor) -> Result<()>>> {
        let downhill = self.steps.runtime().full([], &self.rate, dtype)?.negative()?;
        Ok(match self.method {
            Method::Sgd(Sgd { momentum, weight_decay, .. }) => {
                Box::new(move |param, moments, g| {
                    let g = if weight_decay > 0.0 { ((param * weight_decay)? + g)? } else { g };
                    let [direction] = moments else { return param.axpy(&downhill, g) };
                    param.axpy(&downhill, (direction * momentum)?.out(direction).add(g)?)
                })
            }
            Method::AdamW(AdamW { betas, eps, weight_decay, .. }) => {
                // The means start at zero, and have so far reached this share of their values.
                let steps = self.steps.astype(dtype)?;
                let reached = |beta: f64| (&steps * beta.ln())?.expm1()?.negative();
                let root = reached(betas[1])?.sqrt()?;
                let (size, eps) = (((&downhill * &root)? / reached(betas[0])?)?, (root * eps)?);
                let kept = ((downhill * weight_decay)? + 1)?;
                Box::new(move |param, moments, g| {
                    let (mean, square) = (&moments[0], &moments[1]);
                    mean.axpy(1.0 - betas[0], (&g - mean)?)?;
                    square.axpy(1.0 - betas[1], (g.square()? - square)?)?;
                    if weight_decay > 0.0 {
                        param.in_place().multiply(&kept)?;
                    }
                    param.axpy(&size, (mean / (square.sqrt()? + &eps)?)?)
                })
            }
        })
    }
}

/// Scales gradients in place so that their joint Euclidean norm is at most `most`. It gives the norm
/// that they had, as float32.
pub fn clip_norm(gradients: &[impl AsRef<Tensor>], most: impl Operand) -> Result<Tensor> {
    let norm = |g: &Tensor| cast(&widened(g)?.vector_norm(.., 2.0)?, DType::F32);
    let norms = gradients.iter().map(|g| norm(g.as_ref())).collect::<Result<Vec<_>>>()?;
    let total = Tensor::stack(&norms, 0)?.vector_norm(.., 2.0)?;
    let most = total.runtime().full([], most, DType::F32)?;
    let factor = total.less_equal(&most)?.select(1, (most / &total)?)?;
    for g in gradients.iter().map(AsRef::as_ref) {
        g.in_place().multiply(cast(&factor, g.dtype())?)?;
    }
    Ok(total)
}
