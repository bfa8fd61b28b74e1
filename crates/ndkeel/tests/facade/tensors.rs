use ndkeel::{Keep, Value, f16};

use super::*;

#[test]
fn operators_take_tensors_and_numbers_on_either_side() -> Result<()> {
    on_each_device(|rt| {
        let x = counting(rt, [2, 2])?;
        assert_eq!(values(&((&x + &x)? * 0.5)?), [0.0, 1.0, 2.0, 3.0]);
        assert_eq!(values(&(1.0 - (-&x)?)?), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(values(&(&x - x.mean(Keep(-1))?)?), [-0.5, 0.5, -0.5, 0.5]);
        assert_eq!((x.astype(DType::I32)? % 2)?.to_vec::<i32>()?, [0, 1, 0, 1]);
        assert_eq!(x.greater(1)?.to_vec::<bool>()?, [false, false, true, true]);
        assert_eq!(x.astype(DType::F16)?.sum(..)?.to_vec::<f16>()?, [f16::from_f32(6.0)]);
        Ok(())
    })
}

#[test]
fn ranges_slice_as_numpy_does() -> Result<()> {
    let x = counting(&Runtime::cpu()?, [2, 3, 4])?;
    assert_eq!(values(&x.at((.., 1..3, -1))?), [7.0, 11.0, 19.0, 23.0]);
    assert_eq!(values(&x.at((1, -1, -2..=-1))?), [22.0, 23.0]);
    assert_eq!(x.at((0, 2..99))?.shape(), [1, 4]);
    assert_eq!(kind(x.at(2)), ErrorKind::Shape);
    Ok(())
}

#[test]
fn writes_go_through_any_view_and_overlap_is_harmless() -> Result<()> {
    on_each_device(|rt| {
        let x = counting(rt, [5])?;
        x.at(1..)?.assign(x.at(..4)?)?;
        assert_eq!(values(&x), [0.0, 0.0, 1.0, 2.0, 3.0]);
        x.in_place().add(x.flip(0)?)?;
        assert_eq!(values(&x), [3.0, 2.0, 2.0, 2.0, 3.0]);
        x.slice(0, None, None, -2)?.write(&[7f32, 8.0, 9.0])?;
        x.at(1)?.assign(0.5)?;
        assert_eq!(values(&x), [9.0, 0.5, 8.0, 2.0, 7.0]);

        let m = counting(rt, [2, 2])?;
        m.in_place().matmul(&m)?;
        assert_eq!(values(&m), [2.0, 3.0, 6.0, 11.0]);
        let rows = rt.tensor(&[1i32, 1], [2])?;
        assert_eq!(values(&m.index_add(&rows, 1, 0)?), [2.0, 3.0, 8.0, 13.0]);
        m.in_place().index_add(&rows, &m, 0)?;
        assert_eq!(values(&m), [2.0, 3.0, 14.0, 25.0]);
        assert_eq!(kind(m.at(0)?.broadcast_to([2, 2])?.assign(1)), ErrorKind::Overlap);
        Ok(())
    })
}

#[test]
fn tensors_move_between_runtimes_and_never_mix() -> Result<()> {
    on_each_device(|rt| {
        let (x, other) = (counting(rt, [2, 2])?.t()?, Runtime::cpu()?);
        let copy = x.to(&other)?;
        assert_eq!(values(&copy.to(rt)?), [0.0, 2.0, 1.0, 3.0]);
        let error = (&x + &copy).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceMismatch);
        assert!(error.to_string().contains(&rt.device().to_string()), "{error}");
        Ok(())
    })
}

#[test]
fn calls_by_name_bind_as_python_does() -> Result<()> {
    let rt = Runtime::cpu()?;
    let x = rt.call("asarray", &[[[1, 2], [3, 4]].into()], &[])?;
    let sum = rt.call("sum", &[(&x).into()], &[("keepdims", true.into()), ("axis", 1.into())])?;
    assert_eq!((sum.shape(), values(&sum)), ([2, 1].into(), vec![3.0, 7.0]));
    rt.call_into(&x.at((.., 0))?, "max", &[(&x).into(), 0.into(), false.into()], &[])?;
    assert_eq!(values(&x), [3.0, 2.0, 4.0, 4.0]);
    assert_eq!(rt.call("min", &[x.into(), Value::None], &[])?.item::<f32>()?, 2.0);
    let big = (1i64 << 60) + 1;
    let range = rt.call("arange", &[big.into(), (big + 2).into()], &[("dtype", "int64".into())])?;
    assert_eq!(range.to_vec::<i64>()?, [big, big + 1]);
    Ok(())
}

#[test]
fn tensors_print_as_numpy_prints_them() -> Result<()> {
    let rt = Runtime::cpu()?;
    assert_eq!((counting(&rt, [2, 2])? * 5.25)?.to_string(), "[[ 0.    5.25]\n [10.5  15.75]]");
    assert_eq!(counting(&rt, [2, 1, 1])?.greater(0)?.to_string(), "[[[False]]\n\n [[ True]]]");
    assert_eq!(
        rt.arange(0, 2000, 1, DType::I32)?.to_string(),
        "[   0    1    2 ... 1997 1998 1999]"
    );
    assert_eq!(rt.tensor(&[1e-5f32, 1.5, f32::NAN], [3])?.to_string(), "[1.0e-05 1.5e+00     nan]");
    assert_eq!(format!("{:.2}", rt.tensor(&[1.0 / 3.0], [])?), "0.33");
    assert_eq!(rt.zeros([0, 3], F32)?.to_string(), "[]");
    Ok(())
}

#[test]
fn the_handles_cross_threads() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (total, step) = (rt.zeros([3], F32)?, rt.real(1.0));
    let (plan, _) = rt.record(|| total.in_place().add(&step))?;
    std::thread::scope(|scope| {
        scope.spawn(|| (0..500).for_each(|_| plan.launch().unwrap()));
        scope.spawn(|| (0..500).for_each(|_| total.axpy(&step, 2).unwrap()));
    });
    assert_eq!(values(&total), [1500.0; 3]);
    Ok(())
}

#[test]
fn many_short_axes_print_briefly() -> Result<()> {
    on_each_device(|rt| {
        let x = rt.arange(0, 6, 1, DType::I8)?.broadcast_to([6; 10])?.to_text()?;
        assert!(x.len() < 100_000 && x.matches("[0 1 2 3 4 5]").count() == 1296, "{}", x.len());
        Ok(())
    })
}

#[test]
fn a_large_strided_tensor_is_read_in_order() -> Result<()> {
    let x = Runtime::cpu()?.arange(0, 3 << 21, 1, DType::I32)?.reshape([1, -1, 3])?.t()?;
    let want = (0..3).flat_map(|row| (0..1 << 21).map(move |n| 3 * n + row));
    assert!(x.to_vec::<i32>()?.into_iter().eq(want));
    Ok(())
}
