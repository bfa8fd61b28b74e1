//! Fine-tuning.

use ndkeel::{DType::F32, Result, Runtime, Tensor};
use ndkeel_grad::{AdamW, Optimizer, grad};
use ndkeel_onnx::{Model, ModelFile};

use crate::sample;

#[test]
fn an_encoder_learns_and_its_plans_follow_the_weights() -> Result<()> {
    let rt = Runtime::cpu()?;
    let model = Model::trainable(&rt, ModelFile::open(sample("encoder.onnx"))?, |_| true)?;
    let (x, mask) = (rt.random_normal([2, 3, 8], 0.0, 1.0, F32)?, rt.ones([2, 3], F32)?);
    let (inputs, target) = ([("x", &x), ("mask", &mask)], x.flip(2)?.tanh()?);
    let error = |y: &Tensor| (y - &target)?.square()?.mean(..);
    let loss = |model: &Model| error(&model.run(&inputs)?["y"])?.item::<f32>();
    let (before, frozen) = (loss(&model)?, loss(&Model::open(&rt, sample("encoder.onnx"))?)?);
    assert!((before - frozen).abs() <= 1e-5 * frozen, "{before} and {frozen}");

    let weights: Vec<_> = model.weights().map(|it| it.1).collect();
    let optimizer = Optimizer::adamw(&weights, AdamW::new(0.02))?;
    let gradients = || grad(&weights, || error(&model.forward(&inputs)?["y"]));
    let (step, ()) = rt.record(|| optimizer.step(&gradients()?))?;
    (0..200).try_for_each(|_| step.launch())?;
    let after = loss(&model)?;
    assert!(after < before / 10.0 && model.plans_recorded() == 1, "{before} became {after}");
    Ok(())
}

#[test]
fn a_size_that_depends_on_values_is_refused_in_a_plan() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (model, x) = (Model::open(&rt, sample("cuts.onnx"))?, rt.ones([4], F32)?);
    let error = rt.record(|| model.forward(&[("x", &x)])).unwrap_err().to_string();
    assert!(error.contains("NonZero"), "{error}");
    Ok(())
}
