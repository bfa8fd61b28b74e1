use super::*;

#[test]
fn a_real_takes_each_operands_dtype() -> Result<()> {
    on_each_device(|rt| {
        let (x, rate) = (rt.ones([2], F32)?, rt.real(2.0));
        let (plan, y) = rt.record(|| ((&x * &rate)?.astype(DType::F16)? + &rate)?.astype(F32))?;
        for value in [2.0, -0.25] {
            rate.set(value)?;
            plan.launch()?;
            assert_eq!(values(&y), [2.0 * value as f32; 2]);
        }
        assert_eq!(kind(x.astype(DType::I32)? * &rate), ErrorKind::DType);
        Ok(())
    })
}

#[test]
fn a_decoding_step_replays_at_every_position() -> Result<()> {
    on_each_device(|rt| {
        let (tokens, position) =
            (rt.random_normal([6, 2, 1, 4], 0.0, 1.0, F32)?, rt.integer(0..=5)?);
        let step = |cache: &Tensor| {
            let token = tokens.narrow(0, &position, 1)?.squeeze(0)?;
            cache.narrow(1, &position, 1)?.assign(&token)?;
            let past = cache.narrow(1, 0, &position + 1)?;
            let weights = (token.matmul(&past.t()?)? * 0.5)?.softmax(-1)?;
            let by_hand = (weights.matmul(&past)? + &position)?;
            Ok([weights, by_hand, token.attention(&past, &past, None, true, None)?])
        };
        let (eager, batched) = (rt.zeros([2, 6, 4], F32)?, rt.zeros([2, 6, 4], F32)?);
        let (plan, results) = rt.record(|| step(&batched))?;
        for at in [0, 1, 2, 3, 4, 5, 2] {
            position.set(at)?;
            plan.launch()?;
            assert_eq!(results[0].shape(), [2, 1, at + 1]);
            for (got, want) in results.iter().zip(step(&eager)?) {
                assert!((got - want)?.abs()?.max(..)?.item::<f32>()? < 1e-5, "at {at}");
            }
        }
        assert_eq!(kind(position.set(6)), ErrorKind::Argument);
        Ok(())
    })
}

#[test]
fn extents_may_shrink_grow_and_vanish() -> Result<()> {
    on_each_device(|rt| {
        let (x, cut) = (counting(rt, [4])?, rt.integer(0..=4)?);
        let (plan, (sum, rotated)) = rt.record(|| {
            let (head, tail) =
                (x.narrow(0, 0, &cut)?, x.narrow(0, 0, ndkeel::Dim::from(4) - &cut)?);
            Ok((head.square()?.sum(..)?, Tensor::concat(&[(tail + 10)?, head], 0)?))
        })?;
        for (at, total, want) in
            [(3, 5.0, [10.0, 0.0, 1.0, 2.0]), (0, 0.0, [10.0, 11.0, 12.0, 13.0])]
        {
            cut.set(at)?;
            plan.launch()?;
            assert_eq!((sum.item::<f32>()?, values(&rotated)), (total, want.to_vec()));
        }
        Ok(())
    })
}

#[test]
fn what_would_fail_for_some_value_fails_when_recorded() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, len) = (counting(&rt, [8])?, rt.integer(0..=8)?);
    let refusal = |ops: &(dyn Fn(Tensor) -> Result<Tensor> + Sync)| {
        kind(rt.record(|| ops(x.narrow(0, 0, &len)?)))
    };
    assert_eq!(refusal(&|_| x.narrow(0, &len, 1)), ErrorKind::Shape);
    assert_eq!(refusal(&|head| head.max(..)), ErrorKind::Shape);
    assert_eq!(refusal(&|head| head + &x), ErrorKind::Shape);
    assert_eq!(refusal(&|head| head.reshape([-1, 2])), ErrorKind::Shape);
    assert_eq!(refusal(&|head| head.squeeze(..)), ErrorKind::Unsupported);
    assert_eq!(refusal(&|head| head.at(..5)), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn numbers_keep_float32s_precision_beside_half_precision() -> Result<()> {
    on_each_device(|rt| {
        for (dtype, quotient) in [(DType::F16, 0.020004272), (DType::BF16, 0.020019531)] {
            let half = |values: &[f32]| rt.tensor(values, [values.len()])?.astype(dtype);
            let (big, small, scale) =
                (half(&[2000.0])?, half(&[0.001953125, 0.0])?, rt.real(131072.0));
            let ops = || {
                let sum = small.copy()?;
                sum.axpy(131072.0, &small)?;
                let results = [(&big / 100_000)?, (&small * 131072)?, (&small * &scale)?, sum];
                results.iter().map(|it| it.astype(F32)).collect::<Result<Vec<_>>>()
            };
            let (plan, recorded) = rt.record(ops)?;
            plan.launch()?;
            for results in [ops()?, recorded] {
                let got: Vec<_> = results.iter().flat_map(values).collect();
                assert_eq!(got, [quotient, 256.0, 0.0, 256.0, 0.0, 256.0, 0.0]);
            }
            // A comparison rounds its number first, and a tensor is never promoted.
            assert!(half(&[0.1])?.equal(0.1)?.item::<bool>()?);
            assert_eq!(kind(&big * rt.ones([], F32)?), ErrorKind::DType);
            assert_eq!(kind(rt.record(|| &big * rt.ones([], F32)?)), ErrorKind::DType);
        }
        Ok(())
    })
}
