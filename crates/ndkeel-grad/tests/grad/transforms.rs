use ndkeel::platform::CustomOp;

use super::*;

#[test]
fn a_gradient_has_a_gradient() {
    on_each_device(|rt| {
        let x = vector(rt, &[1.0, -2.0])?;
        let first = |x: &Tensor| Ok(grad(&[x], || (x.square()? * x)?.sum(..))?.remove(0));
        assert_eq!(slope(&x, first)?, [6.0, -12.0]);
        Ok(())
    });
}

#[test]
fn stopped_and_custom_gradients() {
    on_each_device(|rt| {
        let x = vector(rt, &[1.25, -2.5])?;
        assert_eq!(slope(&x, |x| x * stop_gradient(x)?)?, [1.25, -2.5]);
        let through =
            |x: &Tensor| custom_gradient(&[x], || x.floor(), |_, _, g| Ok(vec![g.clone()]));
        assert_eq!(slope(&x, |x| through(x)?.square())?, [2.0, -6.0]);
        // The rule must not land on an op that the function did not make.
        let doubled = |x: &Tensor| {
            let y = (x * 3)?;
            custom_gradient(&[&y], || Ok(y.clone()), |_, _, g| Ok(vec![(g * 2)?]))? + y
        };
        assert_eq!(slope(&x, doubled)?, [9.0; 2]);
        Ok(())
    });
}

#[test]
fn what_has_no_gradient_is_refused_by_name() -> Result<()> {
    let rt = Runtime::cpu()?;
    let op = CustomOp::new("sevens", |inputs, _| Ok((F32, inputs[0].shape().into())));
    rt.helpers().define(op.cpu(|call| call.output::<f32>(0).map(|mut it| it.fill([7.0; 2]))))?;
    let (x, sevens) = (vector(&rt, &[1.0, 2.0])?, |x: &Tensor| rt.call("sevens", &[x.into()], &[]));
    let error = slope(&x, sevens).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("sevens"),
        "{error}"
    );
    let ruled = |x: &Tensor| custom_gradient(&[x], || sevens(x), |_, y, g| Ok(vec![(y * g)?]));
    assert_eq!(slope(&x, ruled)?, [7.0; 2]);
    assert_eq!(slope(&x, |x| x * sevens(&rt.ones([2], F32)?)?)?, [7.0; 2]);

    let kind = |outcome: Result<Vec<f32>>| outcome.unwrap_err().kind();
    assert_eq!(kind(slope(&x.astype(DType::I32)?, |_| x.copy())), ErrorKind::DType);
    assert_eq!(kind(slope(&x.broadcast_to([2, 2])?, |x| x.copy())), ErrorKind::Argument);
    assert_eq!(kind(slope(&x, |x| x.to_vec::<f32>().and_then(|_| x.copy()))), ErrorKind::Recording);
    assert_eq!(grad(&[&x], || x.square()).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn one_plan_serves_every_batch_and_length() {
    on_each_device(|rt| {
        let (all, w) = (normal(rt, &[3, 150, 8], F32)?, (normal(rt, &[8, 8], F32)? / 3)?);
        let (scale, filter) = (normal(rt, &[8], F32)?, (normal(rt, &[2, 1, 3, 3], F32)? / 3)?);
        let loss = |x: &Tensor| {
            let y = x.rms_norm(&scale, 1e-5)?.linear(&w, None)?;
            let y = y.attention(&y, x, None, true, None)?.expand_dims(1)?;
            let y = y.conv2d(&filter, None, ndkeel::Conv::new().stride(2).padding(1))?;
            y.log_softmax(-1)?.mean(..)
        };
        let (batch, tokens, wrt) =
            (rt.integer(1..=3)?, rt.integer(1..=150)?, [&all, &w, &scale, &filter]);
        let free = || grad(&wrt, || loss(&all.narrow(0, 0, &batch)?.narrow(1, 0, &tokens)?));
        let (plan, got) = rt.record(free)?;
        for (rows, len) in [(3, 150), (1, 7), (2, 65)] {
            batch.set(rows).and_then(|()| tokens.set(len))?;
            plan.launch()?;
            let want = grad(&wrt, || loss(&all.narrow(0, 0, rows)?.narrow(1, 0, len)?))?;
            for (got, want) in got.iter().zip(&want) {
                assert_near(&values(got)?, &values(want)?, 1e-5);
            }
        }
        Ok(())
    });
}
