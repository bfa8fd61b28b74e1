//! Views and writes.

use super::*;

#[test]
fn overlapping_views_and_repeated_indices_add_up() {
    on_each_device(|rt| {
        let (x, rows) = (vector(rt, &[1.0, 2.0, 3.0])?, rt.tensor(&[2, 0, -1], [3])?);
        assert_eq!(slope(&x, |x| x.at(..2)? * x.at(1..)?)?, [2.0, 4.0, 2.0]);
        assert_eq!(slope(&x, |x| x.broadcast_to([4, 3])? * x.flip(0)?)?, [24.0, 16.0, 8.0]);
        assert_eq!(slope(&x, |x| x.take(&rows, 0))?, [1.0, 0.0, 2.0]);
        // Of a view, where the function uses its source.
        assert_eq!(slope(&x.at(1..)?, |_| x.square())?, [4.0, 6.0]);
        Ok(())
    });
}

#[test]
fn a_write_passes_the_gradient_to_what_was_written() {
    on_each_device(|rt| {
        let x = vector(rt, &[1.0, 2.0, 3.0])?;
        let overwritten = |x: &Tensor| {
            let y = (x * 2)?;
            y.at(..1)?.assign(x.at(2..)?.square()?).map(|()| y)
        };
        assert_eq!(slope(&x, overwritten)?, [0.0, 2.0, 8.0]);
        // Each rule needs a value that a later write has replaced.
        let twice = |x: &Tensor| x.copy()?.in_place().square()?.in_place().square();
        assert_eq!(slope(&x, twice)?, [4.0, 32.0, 108.0]);
        let seen_before = |x: &Tensor| {
            let y = x.copy()?;
            let (early, product) = (y.at(1..)?, (&y * x)?);
            y.in_place().multiply(10)?;
            product.sum(..)? + early.sum(..)?
        };
        assert_eq!(slope(&x, seen_before)?, [2.0, 14.0, 16.0]);
        // The gradient is of what the tensor held at the start, and the write still happens.
        assert_eq!(slope(&x, |x| x.in_place().square())?, [2.0, 4.0, 6.0]);
        assert_eq!(values(&x)?, [1.0, 4.0, 9.0]);
        Ok(())
    });
}

#[test]
fn gradients_share_no_memory() -> Result<()> {
    let rt = Runtime::cpu()?;
    let [a, b, unused] = [(); 3].map(|()| vector(&rt, &[1.0, 2.0]).unwrap());
    let cotangent = vector(&rt, &[3.0, 4.0])?;
    let (_, gradients) = vjp(&[&a, &b, &unused], &[&cotangent], || Ok(vec![(&a + &b)?]))?;
    gradients[0].assign(0)?;
    assert_eq!([values(&gradients[1])?, values(&cotangent)?], [[3.0, 4.0]; 2]);
    assert_eq!(values(&gradients[2])?, [0.0; 2]);
    Ok(())
}

/// The most bytes that the gradient of a function needs beside its inputs.
fn peak(x: &Tensor, f: impl FnOnce() -> Result<Tensor> + Send) -> Result<(usize, Vec<f32>)> {
    let rt = x.runtime();
    let before = rt.context().stats().live;
    let (plan, gradients) = rt.record(|| grad(&[x], || f()?.sum(..)))?;
    rt.seed(1);
    plan.launch()?;
    Ok((rt.context().stats().live - before, values(&gradients[0])?))
}

#[test]
fn recomputing_saves_memory_and_keeps_the_bits() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, w) = (normal(&rt, &[512, 64], F32)?, (normal(&rt, &[64, 64], F32)? / 8)?);
    let block = |x: Tensor| dropout(&(0..6).try_fold(x, |x, _| x.matmul(&w)?.tanh())?, 0.1);
    let (kept, want) = peak(&x, || (0..8).try_fold(x.clone(), |x, _| block(x)))?;
    let (again, got) = peak(&x, || (0..8).try_fold(x.clone(), |x, _| recompute(&rt, || block(x))))?;
    assert!(got == want && again * 2 < kept, "{again} bytes against {kept}");
    Ok(())
}

#[test]
fn attention_takes_memory_in_proportion_to_its_length() -> Result<()> {
    let rt = Runtime::cpu()?;
    let bytes = |tokens| {
        let x = normal(&rt, &[tokens, 16], F32)?;
        peak(&x, || x.attention(&x, &x, None, false, None)).map(|it| it.0)
    };
    let (short, long) = (bytes(512)?, bytes(4096)?);
    assert!(long < 12 * short, "{short} bytes, and for eight times the tokens {long}");
    Ok(())
}
