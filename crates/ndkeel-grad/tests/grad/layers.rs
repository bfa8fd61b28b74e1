//! The fused rules against the same functions in plain ops.

use ndkeel::Keep;

use super::*;

#[test]
fn cross_entropy_of_classes_and_of_chances() {
    on_each_device(|rt| {
        let (scores, classes) =
            (normal(rt, &[2, 2, 5], F32)?, rt.tensor(&[4, -100, 0, 4], [2, 2])?);
        let hot = classes.expand_dims(-1)?.equal(rt.arange(0, 5, 1, DType::I32)?)?.astype(F32)?;
        let plain =
            |chances: &Tensor, rows: i32| (scores.log_softmax(-1)? * chances)?.sum(..)? / -rows;
        assert_same_gradients(&[&scores], || cross_entropy(&scores, &classes), || plain(&hot, 3))?;
        let soft = normal(rt, &[2, 2, 5], F32)?.softmax(-1)?;
        assert_same_gradients(
            &[&scores, &soft],
            || cross_entropy(&scores, &soft),
            || plain(&soft, 4),
        )?;
        let past = cross_entropy(&scores, &(classes + 1)?).and_then(|loss| values(&loss));
        assert_eq!(past.unwrap_err().kind(), ErrorKind::IndexOutOfRange);
        Ok(())
    });
}

#[test]
fn batch_norm_follows_its_batch() {
    on_each_device(|rt| {
        let (x, w, b) =
            (normal(rt, &[4, 3, 5], F32)?, normal(rt, &[3], F32)?, normal(rt, &[3], F32)?);
        let plain = || {
            let scale = (x.var(Keep([0, 2]), 0.0)? + 1e-5)?.rsqrt()?;
            (((&x - x.mean(Keep([0, 2]))?)? * scale)? * w.expand_dims(1)?)? + b.expand_dims(1)?
        };
        let running = RunningStats::new(&w)?;
        let fused = |running| batch_norm(&x, &w, &b, running, 1e-5);
        assert_same_gradients(&[&x, &w, &b], || fused(Some(&running)), plain)?;
        assert_near(&values(&running.mean)?, &values(&(x.mean([0, 2])? * 0.1)?)?, 1e-6);
        assert_near(&values(&running.var)?, &values(&((x.var([0, 2], 1.0)? * 0.1)? + 0.9)?)?, 1e-6);

        let of_x = |y: &(dyn Fn() -> Result<Tensor> + Sync)| {
            Ok(grad(&[&x], || y()?.sin()?.sum(..))?.remove(0))
        };
        assert_same_gradients(&[&x, &w, &b], || of_x(&|| fused(None)), || of_x(&plain))
    });
}

#[test]
fn dropout_keeps_the_mean_and_its_gradient_has_the_same_mask() {
    on_each_device(|rt| {
        let x = rt.ones([10_000], F32)?;
        let (y, gradients) = vjp(&[&x], &[&x], || Ok(vec![dropout(&x, 0.75)?]))?;
        assert_eq!(values(&y[0])?, values(&gradients[0])?);
        assert!(
            (y[0].mean(..)?.item::<f32>()? - 1.0).abs() < 0.08
                && y[0].max(..)?.item::<f32>()? == 4.0
        );
        Ok(())
    });
}

#[test]
fn attention_over_several_blocks_of_queries() -> Result<()> {
    let rt = Runtime::cpu()?;
    let [q, k, v] = [150, 170, 170].map(|tokens| normal(&rt, &[2, tokens, 4], F64).unwrap());
    let sees = rt.ones([150, 170], DType::Bool)?.tril(20)?;
    let plain =
        || sees.select((q.matmul(&k.t()?)? / 2)?, f64::NEG_INFINITY)?.softmax(-1)?.matmul(&v);
    assert_same_gradients(&[&q, &k, &v], || q.attention(&k, &v, None, true, None), plain)
}

#[test]
fn a_large_convolution_sums_its_images_in_parts() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, w) = (normal(&rt, &[5, 16, 64, 64], F64)?, (normal(&rt, &[2, 16, 3, 3], F64)? / 12)?);
    let conv = |x: &Tensor| x.conv2d(&w, None, ndkeel::Conv::new().padding(1));
    let each = || (0..5).map(|n| conv(&x.narrow(0, n, 1)?)).collect::<Result<Vec<_>>>();
    assert_same_gradients(&[&w], || conv(&x), || Tensor::concat(&each()?, 0))
}

#[test]
fn a_gradient_passes_through_a_quantised_weight() {
    on_each_device(|rt| {
        let (x, bias) = (normal(rt, &[3, 64], F32)?, normal(rt, &[5], F32)?);
        let weight = normal(rt, &[5, 64], F32)?.quantize(ndkeel::BlockFormat::Q8_0)?;
        let got = grad(&[&x, &bias], || x.linear(&weight, Some(&bias))?.sum(..))?;
        assert_near(&values(&got[0].at(2)?)?, &values(&weight.astype(F32)?.sum(0)?)?, 1e-5);
        assert_eq!(values(&got[1])?, [3.0; 5]);
        Ok(())
    });
}

#[test]
fn winograd_gives_the_direct_sums() -> Result<()> {
    let rt = Runtime::cpu()?;
    // Two turns, of images that are not whole tiles.
    let (x, w) = (normal(&rt, &[23, 33, 13, 11], F32)?, normal(&rt, &[32, 33, 3, 3], F32)?);
    let cotangent = (normal(&rt, &[23, 32, 13, 9], F32)? / 50)?;
    let gradient = |dtype| {
        let conv = || {
            x.astype(dtype)?.conv2d(&w.astype(dtype)?, None, ndkeel::Conv::new().padding([1, 0]))
        };
        values(&vjp(&[&w], &[cotangent.astype(dtype)?], || Ok(vec![conv()?]))?.1[0])
    };
    assert_near(&gradient(F32)?, &gradient(F64)?, 1e-4);
    Ok(())
}
