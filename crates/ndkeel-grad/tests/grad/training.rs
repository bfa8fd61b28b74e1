use super::*;

/// Three steps on the sum of fourth powers, from `[1, -2]`.
fn after_three_steps(rt: &Runtime, new: fn(&[Tensor]) -> Result<Optimizer>) -> Result<Vec<f32>> {
    let w = [vector(rt, &[1.0, -2.0])?];
    let optimizer = new(&w)?;
    let step = || optimizer.step(&grad(&w, || w[0].pow(4)?.sum(..))?);
    step()?;
    let (plan, ()) = rt.record(step)?;
    (0..2).try_for_each(|_| plan.launch())?;
    values(&w[0])
}

#[test]
fn the_optimisers_take_the_steps_of_pytorch() {
    on_each_device(|rt| {
        let sgd =
            |w: &[Tensor]| Optimizer::sgd(w, Sgd { rate: 0.01, momentum: 0.9, weight_decay: 0.1 });
        assert_near(&after_three_steps(rt, sgd)?, &[0.791_345, -0.695_221], 1e-6);
        let adamw = |w: &[Tensor]| Optimizer::adamw(w, AdamW::new(0.1));
        assert_near(&after_three_steps(rt, adamw)?, &[0.704_932, -1.696_959], 1e-6);
        Ok(())
    });
}

#[test]
fn clipping_scales_all_gradients_alike() {
    on_each_device(|rt| {
        let gradients = [vector(rt, &[3.0])?, vector(rt, &[0.0, -4.0])?];
        assert_near(&values(&clip_norm(&gradients, 10.0)?)?, &[5.0], 1e-6);
        assert_near(&values(&clip_norm(&gradients, 1.0)?)?, &[5.0], 1e-6);
        assert_near(&values(&Tensor::concat(&gradients, 0)?)?, &[0.6, 0.0, -0.8], 1e-6);
        Ok(())
    });
}

#[test]
fn bfloat16_computes_over_float32_weights() {
    on_each_device(|rt| {
        let (x, w) = (normal(rt, &[8, 16], F32)?, (normal(rt, &[4, 16], F32)? / 4)?);
        let classes = rt.random_integers([8], 0, 4, DType::I32)?;
        let scores = |dtype| x.astype(dtype)?.linear(&w.astype(dtype)?, None)?.gelu();
        let gradient = |dtype| grad(&[&w], || cross_entropy(&scores(dtype)?, &classes));
        let half = gradient(DType::BF16)?.remove(0);
        assert_eq!(half.dtype(), F32);
        assert_near(&values(&half)?, &values(&gradient(F32)?[0])?, 1e-2);
        let refused = Optimizer::sgd(&[w.astype(DType::BF16)?], Sgd::new(0.1));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::DType);
        Ok(())
    });
}

#[test]
fn a_resumed_run_has_the_same_bits() {
    on_each_device(|rt| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.safetensors");
        let start = |rate, shape: &[usize]| {
            let w = normal(rt, shape, F32)?;
            let optimizer = Optimizer::adamw(&[&w], AdamW::new(rate))?;
            let step = || optimizer.step(&grad(&[&w], || dropout(&w, 0.5)?.cos()?.sum(..))?);
            rt.record(step).map(|(plan, ())| (plan, w.clone())).map(|it| (it, optimizer))
        };
        let ((plan, w), optimizer) = start(0.1, &[50])?;
        (0..3).try_for_each(|_| plan.launch())?;
        checkpoint::save(&path, &[("w", &w)], &optimizer)?;
        (0..3).try_for_each(|_| plan.launch())?;

        let ((plan, resumed), optimizer) = start(0.5, &[50])?;
        checkpoint::restore(&path, &[("w", &resumed)], &optimizer)?;
        (0..3).try_for_each(|_| plan.launch())?;
        assert_eq!((resumed.to_bytes()?, optimizer.steps()?), (w.to_bytes()?, 6));

        let ((_, other), optimizer) = start(0.1, &[5, 10])?;
        let (before, refused) =
            (other.to_bytes()?, checkpoint::restore(&path, &[("w", &other)], &optimizer));
        assert!(
            refused.unwrap_err().to_string().contains("[5, 10]") && other.to_bytes()? == before
        );
        Ok(())
    });
}
