//! Sizes and values at which simple kernels go wrong.

use half::{bf16, f16};
use ndkeel::ErrorKind;

use super::*;

#[test]
fn long_sums_stay_accurate_along_any_axis() -> Result<()> {
    at_each_level(|rt| {
        for (shape, axis) in [([1 << 21, 2], 0), ([1 << 17, 32], 0), ([2, 1 << 21], 1)] {
            let exact = f64::from(0.1f32) * shape[axis] as f64;
            let sums = rt.full(shape, 0.1, DType::F32)?.sum(axis as i64)?.to_vec::<f32>()?;
            assert!(
                sums.iter().all(|&sum| (f64::from(sum) / exact - 1.0).abs() < 3e-6),
                "{sums:?}"
            );
        }
        Ok(())
    })
}

#[test]
fn a_large_mean_does_not_cancel() -> Result<()> {
    at_each_level(|rt| {
        let small = rt.random_integers([3, 5001], -8, 9, DType::I32)?.astype(DType::F32)?;
        let (large, ones) = ((&small + 3e6)?, rt.ones([5001], DType::F32)?);
        let gap = |op: &dyn Fn(&Tensor) -> Result<Tensor>| {
            (op(&large)? - op(&small)?)?.abs()?.max(..)?.item::<f32>()
        };
        assert!(gap(&|x| x.var(1, 0.0))? < 1e-5);
        assert!(gap(&|x| x.var(0, 0.0))? < 1e-5);
        assert!(gap(&|x| x.layer_norm(&ones, &ones, 1e-5))? < 1e-5);
        Ok(())
    })
}

#[test]
#[cfg(target_pointer_width = "64")]
fn positions_pass_two_to_the_thirty_second() -> Result<()> {
    let (rt, width) = (Runtime::cpu()?, 1 << 16);
    // Overlapping rows of a small block. Only the last row reaches its last element.
    let line = rt.zeros([2 * width + 1], DType::U8)?;
    line.at(-1)?.assign(1)?;
    let (shape, strides) = ([width + 2, width], [1, 1]);
    let layout = ndkeel_core::View::new(&shape, &strides, 0)?.into();
    let huge = rt.from_block(line.block().clone(), DType::U8, layout)?;
    assert_eq!(huge.argmax(..)?.item::<i64>()?, (1 << 32) + 2 * width as i64 - 1);
    Ok(())
}

#[test]
fn every_thread_count_reports_the_first_stray_index() -> Result<()> {
    for threads in [1, 4] {
        let rt = runtime(Isa::Portable, threads)?;
        let mut picks = vec![-9i64; 200_000];
        (picks[70_000], picks[190_000]) = (9, i64::MIN);
        let error = normal(&rt, [9])?.take(&rt.tensor(&picks, [picks.len()])?, 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::IndexOutOfRange);
        assert!(error.to_string().contains("index 9 "), "{error}");
    }
    Ok(())
}

#[test]
fn half_precision_converts_exactly() -> Result<()> {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    // Each float16 and bfloat16, each tie between neighbours, and the numbers beside those.
    let around = |n: u32| [(n << 12).wrapping_sub(1), n << 12, (n << 12) + 1].map(f32::from_bits);
    let singles: Vec<_> = (0..1 << 20).flat_map(around).collect();
    at_each_level(|rt| {
        let x = rt.tensor(&singles, [singles.len()])?;
        let through = |dtype| x.astype(dtype)?.astype(DType::F32)?.to_vec::<f32>();
        for ((&x, half), brain) in
            singles.iter().zip(through(DType::F16)?).zip(through(DType::BF16)?)
        {
            assert!(
                same(half, f16::from_f32(x).to_f32()) && same(brain, bf16::from_f32(x).to_f32()),
                "{x}"
            );
        }
        Ok(())
    })
}

#[test]
fn a_sort_keeps_the_order_of_equal_zeros() -> Result<()> {
    at_each_level(|rt| {
        let x = rt.tensor(&[0.0f32, f32::NAN, -0.0, -1.0, 0.0], [5])?;
        let text =
            |descending| x.sort(0, descending)?.to_vec::<f32>().map(|values| format!("{values:?}"));
        assert_eq!(text(false)?, "[-1.0, 0.0, -0.0, 0.0, NaN]");
        assert_eq!(text(true)?, "[NaN, 0.0, -0.0, 0.0, -1.0]");
        Ok(())
    })
}

#[test]
fn a_convolution_by_winograd_has_the_infinities_of_the_direct_sum() -> Result<()> {
    at_each_level(|rt| {
        let mut values = vec![0f32; 32 * 144];
        // Infinities of both signs, and neighbours whose difference overflows.
        (values[13], values[144 + 39]) = (f32::INFINITY, f32::NEG_INFINITY);
        (values[288 + 115], values[288 + 117]) = (2f32.powi(127), -2f32.powi(127));
        let (x, conv) = (rt.tensor(&values, [1, 32, 12, 12])?, ndkeel::Conv::new().padding(1));
        let filters = rt.full([32, 32, 3, 3], 0.5, DType::F32)?;
        let (plan, y) = rt.record(|| x.conv2d(&filters, None, conv))?;
        plan.launch()?;
        assert!(plan.explain().to_string().contains("winograd"));
        let direct = x.conv2d(&filters.narrow(0, 0, 1)?, None, conv)?.to_vec::<f32>()?;
        assert!(direct.contains(&f32::INFINITY) && direct.contains(&2f32.powi(126)));
        for (got, want) in y.to_vec::<f32>()?.into_iter().zip(direct.into_iter().cycle()) {
            assert!(got == want || got.is_nan() && want.is_nan(), "{got}, not {want}");
        }
        Ok(())
    })
}
