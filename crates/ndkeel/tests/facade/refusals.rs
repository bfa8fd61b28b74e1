use ndkeel::{Op, Value};

use super::*;

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn a_message_names_the_op_the_cause_and_the_operands() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, n) = (counting(&rt, [2, 3])?, rt.ones([2], DType::U8)?);
    assert_eq!(
        message(x.matmul(&x)),
        "matmul: inner sizes differ: float32[2, 3] and float32[2, 3]"
    );
    assert_eq!(message(&x + &n), "add: dtypes differ: float32[2, 3] and uint8[2]");
    assert_eq!(message(x.sum(2)), "sum: axis 2 is out of range for 2 axes: float32[2, 3]");
    assert_eq!(message(&n * 0.5), "multiply: uint8 cannot hold the number 0.5");
    assert_eq!(
        message(x.reshape([4])),
        "reshape: 6 elements do not fill the shape [4]: float32[2, 3]"
    );
    assert_eq!(message(rt.tensor(&[1u8], [2])), "uint8[2] has 2 elements, and 1 were given");
    assert_eq!(message(x.to_vec::<f64>()), "cannot read Tensor(float32[2, 3] on cpu) as float64");
    let misspelt = rt.call("softmax", &[x.into()], &[("dim", 0.into())]);
    assert_eq!(message(misspelt), "softmax: takes (x, axis=-1), not dim");
    Ok(())
}

#[test]
fn what_cannot_fit_is_refused_and_the_runtime_goes_on() -> Result<()> {
    on_each_device(|rt| {
        let huge = rt.ones([1], F32)?.broadcast_to([1_000_000_000_000])?;
        assert!(matches!(kind(rt.ones(huge.shape(), F32)), ErrorKind::OutOfMemory { .. }));
        assert!(matches!(kind(huge.to_vec::<f32>()), ErrorKind::OutOfMemory { .. }));
        assert_eq!(kind(rt.ones([usize::MAX / 2, 4], F32)), ErrorKind::Shape);
        assert_eq!(rt.ones([3], F32)?.sum(..)?.item::<f32>()?, 3.0);
        Ok(())
    })
}

#[test]
fn frozen_freed_and_viewed_memory_is_protected() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (frozen, x) = (counting(&rt, [2])?.freeze()?, counting(&rt, [2])?);
    assert_eq!(kind(frozen.at(0)?.assign(1)), ErrorKind::ReadOnly);
    let view = x.block().view::<f32>()?;
    assert_eq!(kind(x.assign(1)), ErrorKind::Busy);
    drop(view);
    x.block().free()?;
    assert_eq!(kind(x.exp()), ErrorKind::Freed);
    Ok(())
}

/// Every op, with arguments drawn from the worst that each kind of value has to offer.
#[test]
fn hostile_arguments_give_a_result_or_an_error_that_names_the_op() -> Result<()> {
    let rt = Runtime::builder().device("cpu").memory_limit(1 << 20).build()?;
    let mut tensors: Vec<Value> =
        vec![rt.zeros([2], DType::I64)?.into(), rt.zeros([], F32)?.into()];
    for shape in [&[2][..], &[2, 2], &[0, 2], &[2, 0], &[1, 2, 2, 2], &[2, 0, 2, 2]] {
        tensors.push(rt.ones(shape, F32)?.into());
    }
    let integers = [0, 1, 2, -1, 1 << 31, i64::MAX, i64::MIN].map(Value::from);
    let mut others = vec![Value::None, true.into(), "int8".into(), [0i64; 0].into()];
    others.extend([0.5, f64::NAN, f64::INFINITY, -1e300].map(Value::from));
    others.extend(integers.iter().map(|n| [n.clone(), 1.into()].into()));
    let mut state = 1u64;
    let mut pick = |from: &[Value]| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        from[(state >> 33) as usize % from.len()].clone()
    };
    let mut results = 0;
    for op in Op::all() {
        for round in 0..if op.params().len() > 2 { 600 } else { 60 } {
            let mut keywords = Vec::new();
            for param in op.params() {
                use ndkeel::ops::Kind;
                let value = match param.kind() {
                    Kind::Fixed => continue,
                    _ if param.default().is_some()
                        && matches!(pick(&integers), Value::Int(0..=2)) =>
                    {
                        continue;
                    }
                    Kind::Tensor | Kind::Operand => pick(&tensors),
                    Kind::Tensors => [pick(&tensors), pick(&tensors)].into(),
                    Kind::Flag => (round % 2 == 0).into(),
                    _ if round % 3 == 0 => pick(&others),
                    _ => pick(&integers),
                };
                keywords.push((param.name(), value));
            }
            match rt.call(op.name(), &[], &keywords) {
                Ok(_) => results += 1,
                Err(error) => assert!(error.to_string().starts_with(op.name()), "{op}: {error}"),
            }
        }
    }
    assert!(results > 5000, "only {results} calls reached a kernel");
    Ok(())
}
