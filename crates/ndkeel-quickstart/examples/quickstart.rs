//! Trains a small network on handwritten digits, on every device of this machine.
//!
//! One function is the whole training step. It runs op by op, and then it is recorded once and
//! replayed as a single launch.

use std::time::Instant;

use ndkeel::DType::{F32, I32};
use ndkeel::{Result, Runtime, Tensor};
use ndkeel_grad::{AdamW, Optimizer, cross_entropy, dropout, grad};
use ndkeel_io::TensorFile;

const HIDDEN: usize = 64;
const BATCH: usize = 32;
const STEPS: i32 = 400;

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
    optimizer: Optimizer,
}

impl Model {
    fn new(rt: &Runtime) -> Result<Self> {
        rt.seed(1);
        let weight = |rows, columns| rt.random_normal([rows, columns], 0.0, 0.15, F32);
        let bias = |len| rt.zeros([len], F32);
        let params = [weight(HIDDEN, 64)?, bias(HIDDEN)?, weight(10, HIDDEN)?, bias(10)?];
        let adam = AdamW { weight_decay: 0.0, ..AdamW::new(0.005) };
        Ok(Self { rt: rt.clone(), optimizer: Optimizer::adamw(&params, adam)?, params })
    }

    /// A score for each digit, with this share of the hidden units dropped.
    fn scores(&self, images: &Tensor, dropped: f64) -> Result<Tensor> {
        let [w1, b1, w2, b2] = &self.params;
        dropout(&images.linear(w1, Some(b1))?.relu()?, dropped)?.linear(w2, Some(b2))
    }

    /// Draws a batch, finds the gradients of its cross-entropy, and takes a step of Adam.
    fn step(&self, data: &Digits) -> Result<()> {
        let rows = self.rt.random_integers([BATCH], 0, data.images.dim(0)? as i64, I32)?;
        let (images, labels) = (data.images.take(&rows, 0)?, data.labels.take(&rows, 0)?);
        let loss = || cross_entropy(&self.scores(&images, 0.1)?, &labels);
        self.optimizer.step(&grad(&self.params, loss)?)
    }

    /// Takes `steps` steps, and gives their number a second.
    fn train(&self, steps: i32, step: impl Fn() -> Result<()>) -> Result<f64> {
        // The first step compiles a GPU's shaders, so it is not timed.
        step()?;
        self.rt.synchronize()?;
        let start = Instant::now();
        (1..steps).try_for_each(|_| step())?;
        self.rt.synchronize()?;
        Ok(f64::from(steps - 1) / start.elapsed().as_secs_f64())
    }

    fn accuracy(&self, data: &Digits) -> Result<f32> {
        let guesses = self.scores(&data.images, 0.0)?.argmax(-1)?;
        guesses.equal(data.labels.argmax(-1)?)?.astype(F32)?.mean(..)?.item()
    }
}

#[cfg(test)]
#[path = "quickstart/tests.rs"]
mod tests;
