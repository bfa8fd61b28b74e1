//! Trains a small network on handwritten digits, on every device of this machine.
//!
//! One function is the whole training step. It runs op by op, and then it is recorded once and
//! replayed as a single launch.

use std::time::Instant;

use ndkeel::{DType::F32, Real, Result, Runtime, Tensor};
use ndkeel_io::TensorFile;

const HIDDEN: usize = 64;
const BATCH: usize = 32;
const STEPS: i32 = 400;
/// The share of hidden units that dropout leaves.
const KEEP: f64 = 0.9;
const RATE: f64 = 0.005;
const BETAS: [f64; 2] = [0.9, 0.999];

fn main() -> Result<()> {
    for device in Runtime::devices() {
        let rt = Runtime::builder().device(device).build()?;
        println!("{device}: {}", rt.description());
        let (train, test) = Digits::load(&rt)?;

        let model = Model::new(&rt)?;
        let eager = model.train(STEPS / 8, || model.step(&train))?;

        let model = Model::new(&rt)?;
        let (plan, ()) = rt.record(|| model.step(&train))?;
        let batched = model.train(STEPS, || plan.launch())?;

        println!("  accuracy: {:.2}", model.accuracy(&test)?);
        println!("  steps a second: {eager:.0} eager, {batched:.0} batched");
    }
    Ok(())
}

struct Digits {
    images: Tensor,
    /// One-hot rows.
    labels: Tensor,
}

impl Digits {
    /// Two thirds to train on, and a third held out.
    fn load(rt: &Runtime) -> Result<(Self, Self)> {
        let file = TensorFile::from_bytes(include_bytes!("../data/digits.npy"))?;
        let rows = file.load(rt, file.only_name()?)?.astype(F32)?.reshape([-1, 3, 65])?;
        let digits = |rows: Tensor| {
            let images = (rows.at((.., ..64))? / 16.0)?;
            let labels = rows.at((.., 64..))?.equal(rt.arange(0, 10, 1, F32)?)?.astype(F32)?;
            Result::<_>::Ok(Self { images, labels })
        };
        Ok((digits(rows.at((.., 1..))?.reshape([-1, 65])?)?, digits(rows.at((.., 0))?)?))
    }
}

struct Model {
    rt: Runtime,
    /// The weight and bias of each of two layers.
    params: [Tensor; 4],
    /// Adam's running means of each gradient and of its square.
    moments: Vec<[Tensor; 2]>,
    rate: Real,
}

impl Model {
    fn new(rt: &Runtime) -> Result<Self> {
        rt.seed(1);
        let weight = |rows, columns| rt.random_normal([rows, columns], 0.0, 0.15, F32);
        let bias = |len| rt.zeros([len], F32);
        let params = [weight(HIDDEN, 64)?, bias(HIDDEN)?, weight(10, HIDDEN)?, bias(10)?];
        let zeros = |p: &Tensor| Ok([rt.zeros(p.shape(), F32)?, rt.zeros(p.shape(), F32)?]);
        let moments = params.iter().map(zeros).collect::<Result<_>>()?;
        Ok(Self { rt: rt.clone(), params, moments, rate: rt.real(RATE) })
    }

    /// Draws a batch, finds the gradients of its cross-entropy, and takes a step of Adam.
    fn step(&self, data: &Digits) -> Result<()> {
        let (rt, [w1, b1, w2, b2]) = (&self.rt, &self.params);
        let rows =
            rt.random_integers([BATCH], 0, data.images.dim(0)? as i64, ndkeel::DType::I32)?;
        let (x, labels) = (data.images.take(&rows, 0)?, data.labels.take(&rows, 0)?);

        let dropout = (rt.random_bernoulli([BATCH, HIDDEN], KEEP, F32)? / KEEP)?;
        let hidden = (x.linear(w1, Some(b1))?.relu()? * &dropout)?;
        let chances = hidden.linear(w2, Some(b2))?.softmax(-1)?;

        let d2 = ((chances - labels)? / BATCH)?;
        let d1 = hidden.greater(0)?.select((d2.matmul(w2)? * &dropout)?, 0)?;
        let gradients = [d1.t()?.matmul(&x)?, d1.sum(0)?, d2.t()?.matmul(&hidden)?, d2.sum(0)?];

        for ((param, [mean, square]), g) in self.params.iter().zip(&self.moments).zip(gradients) {
            mean.axpy(1.0 - BETAS[0], (&g - mean)?)?;
            square.axpy(1.0 - BETAS[1], (g.square()? - square)?)?;
            param.axpy(&self.rate, (mean / (square.sqrt()? + 1e-8)?)?)?;
        }
        Ok(())
    }

    /// Takes `steps` steps, and gives their number a second.
    fn train(&self, steps: i32, step: impl Fn() -> Result<()>) -> Result<f64> {
        let mut start = Instant::now();
        for n in 1..=steps {
            // Downhill, with Adam's correction for moments that start at zero.
            let [first, second] = BETAS.map(|beta| 1.0 - beta.powi(n));
            self.rate.set(-RATE * second.sqrt() / first)?;
            step()?;
            if n == 1 {
                // The first step compiles a GPU's shaders, so it is not timed.
                self.rt.synchronize()?;
                start = Instant::now();
            }
        }
        self.rt.synchronize()?;
        Ok(f64::from(steps - 1) / start.elapsed().as_secs_f64())
    }

    fn accuracy(&self, data: &Digits) -> Result<f32> {
        let [w1, b1, w2, b2] = &self.params;
        let scores = data.images.linear(w1, Some(b1))?.relu()?.linear(w2, Some(b2))?;
        scores.argmax(-1)?.equal(data.labels.argmax(-1)?)?.astype(F32)?.mean(..)?.item()
    }
}

#[cfg(test)]
#[path = "quickstart/tests.rs"]
mod tests;
