//! A model that uses every kind of memory: uploads, results, scalars, a packed weight, a plan.

use ndkeel::{DType::F32, Error, ErrorKind, Keep, Result, Runtime, Tensor};

pub(crate) struct Model {
    pub input: Tensor,
    frozen: Tensor,
    trained: Tensor,
}

impl Model {
    pub(crate) fn new(rt: &Runtime, rows: usize) -> Result<Self> {
        let pattern = |shape: [usize; 2]| {
            let values: Vec<_> = (0..shape[0] * shape[1]).map(|i| (i % 7) as f32 / 64.0).collect();
            rt.tensor(&values, shape)
        };
        let frozen = pattern([48, 64])?.freeze()?;
        Ok(Self { input: pattern([rows, 48])?, frozen, trained: pattern([64, 8])? })
    }

    /// Changes the trained weights, and gives a loss.
    pub(crate) fn step(&self) -> Result<Tensor> {
        let hidden = self.input.matmul(&self.frozen)?.add(0.25)?.tanh()?;
        let hidden = hidden.subtract(hidden.mean(Keep(-1))?)?;
        let error = hidden.matmul(&self.trained)?.softmax(-1)?.subtract(0.5)?;
        self.trained.axpy(-0.01, hidden.t()?.matmul(&error)?)?;
        error.square()?.sort(-1, false)?.astype(F32)?.mean(..)
    }
}

/// The losses of an eager step and of two launches.
pub(crate) fn train(rt: &Runtime) -> Result<[f32; 3]> {
    let model = Model::new(rt, 96)?;
    let first = model.step()?.item()?;
    let (plan, loss) = rt.record(|| model.step())?;
    let launch = || plan.launch().and_then(|()| loss.item());
    Ok([first, launch()?, launch()?])
}

#[track_caller]
pub(crate) fn assert_out_of_memory(error: &Error) {
    assert!(matches!(error.kind(), ErrorKind::OutOfMemory { .. }), "{error:?}");
}

/// The bytes that the runtime still holds once its caches are empty.
pub(crate) fn residue(rt: &Runtime) -> usize {
    rt.synchronize().unwrap();
    let limit = rt.context().limit();
    rt.context().set_limit(0);
    rt.context().set_limit(limit);
    rt.context().stats().reserved
}
