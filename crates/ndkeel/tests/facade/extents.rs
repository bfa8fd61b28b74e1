//! Plans whose extents follow parameters give what eager calls do, or are refused.

use ndkeel::{Conv, Integer};

use super::*;

/// Records `ops` once, and compares each launch with eager calls at each of the values.
fn follows<const N: usize>(
    rt: &Runtime,
    parameters: [&Integer; N],
    points: &[[usize; N]],
    ops: impl Fn() -> Result<Tensor> + Sync,
) -> Result<ndkeel::Plan> {
    let (plan, got) = rt.record(&ops)?;
    for point in points {
        parameters.iter().zip(point).try_for_each(|(it, &value)| it.set(value))?;
        rt.seed(1);
        plan.launch()?;
        rt.seed(1);
        let want = ops()?;
        assert_eq!(got.shape(), want.shape(), "at {point:?}");
        for (got, want) in values(&got).into_iter().zip(values(&want)) {
            assert!(
                (got - want).abs() <= 1e-5 * want.abs().max(1.0),
                "{got} for {want} at {point:?}"
            );
        }
    }
    Ok(plan)
}

#[test]
fn two_free_axes_merge_and_split() -> Result<()> {
    on_each_device(|rt| {
        let (b, t) = (rt.integer(0..=3)?, rt.integer(1..=5)?);
        let (x, w) = (counting(rt, [3, 5, 4])?, counting(rt, [4, 2])?);
        let plan = follows(rt, [&b, &t], &[[3, 5], [2, 3], [0, 2], [1, 1]], || {
            let x = x.narrow(0, 0, &b)?.narrow(1, 0, &t)?.sqrt()?;
            x.reshape((&b * &t, 4))?.matmul(&w)?.relu()?.reshape((x.extent(0)?, &t, 2))?.sum(1)
        })?;
        assert_eq!(plan.explain().recorded, 4, "a reshape made a copy");
        Ok(())
    })
}

#[test]
fn strides_run_over_a_free_length() -> Result<()> {
    on_each_device(|rt| {
        let (n, x, w) =
            (rt.integer(1..=9)?, counting(rt, [1, 2, 3, 9])?, counting(rt, [2, 2, 3, 3])?);
        follows(rt, [&n], &[[9], [4], [1], [7]], || {
            let x = x.narrow(3, 0, &n)?;
            let halved = x.conv2d(&w, None, Conv::new().stride([1, 2]).padding(1))?;
            (halved + x.slice(3, None, None, 2)?)?.max_pool2d(3, 2, 1)?.flip(3)?.copy()
        })
        .map(drop)
    })
}

#[test]
fn a_bound_over_two_parameters_is_checked_at_each_launch() -> Result<()> {
    on_each_device(|rt| {
        let (position, n, cache) =
            (rt.integer(0..=255)?, rt.integer(1..=256)?, rt.zeros([256], F32)?);
        let plan = follows(rt, [&position, &n], &[[0, 256], [255, 1], [3, 4]], || {
            cache.narrow(0, &position, &n)?.assign(rt.positions(&position, &n, F32)?)?;
            cache.narrow(0, 0, &position + &n)?.cumulative_sum(0)?.max(..)
        })?;
        assert_eq!(plan.explain().arena_bytes, 4 * 256, "memory goes by the bound");
        cache.assign(-1)?;
        position.set(253)?;
        assert_eq!(kind(plan.launch()), ErrorKind::Shape);
        assert_eq!(values(&cache), [-1.0; 256]);
        n.set(3)?;
        plan.launch()?;
        assert_eq!(values(&cache)[252..], [-1.0, 253.0, 254.0, 255.0]);
        Ok(())
    })
}

#[test]
fn an_extent_is_a_size_and_an_operand() -> Result<()> {
    on_each_device(|rt| {
        let (n, x) = (rt.integer(1..=8)?, counting(rt, [8])?);
        follows(rt, [&n], &[[8], [3], [1], [6]], || {
            let head = x.narrow(0, 0, &n)?;
            let (len, mean) = (head.extent(0)?, (head.sum(..)? / head.extent(0)?)?);
            let noise = rt.random_uniform((&len * 2 + 1, &len / 2), 0.0, 1.0, F32)?;
            let ones = rt.call("ones", &[[&len / 2].into()], &[])?;
            ((noise + ones)? * mean)? + (rt.eye(&len, F32)?.sum(..)? + head.at(-1)?)?
        })
        .map(drop)
    })
}

#[test]
fn free_jobs_fuse() -> Result<()> {
    on_each_device(|rt| {
        let (n, x, w) = (rt.integer(0..=128)?, counting(rt, [128, 2])?, counting(rt, [2, 128])?);
        let plan = follows(rt, [&n], &[[128], [5], [0], [100]], || {
            ((x.narrow(0, 0, &n)?.matmul(&w)? + w.at(0)?)?.sqrt()? * 0.5)?.relu()
        })?;
        let jobs = plan.explain().jobs;
        assert_eq!((jobs.len(), jobs[1].ops.len(), jobs[1].is_epilogue), (2, 4, true), "{plan}");
        Ok(())
    })
}

#[test]
fn a_plain_number_is_never_taken_from_a_free_extent() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (n, x) = (rt.integer(0..=4)?, counting(&rt, [4, 2])?);
    let asks: [fn(&Tensor) -> Result<usize>; 5] = [
        |it| it.dim(0),
        |it| Ok(it.len()),
        |it| Ok(it.shape()[0]),
        |it| Ok(it.is_empty().into()),
        |it| Ok(it.layout().view().len()),
    ];
    for ask in asks {
        assert_eq!(kind(rt.record(|| ask(&x.narrow(0, 0, &n)?))), ErrorKind::Recording);
    }
    assert_eq!(rt.record(|| x.narrow(0, 0, &n)?.dim(1))?.1, 2);
    assert_eq!(rt.record(|| Ok(x.narrow(0, &n / 2, 1)?.shape()))?.1, [1, 2]);

    let early = x.narrow(0, 0, &n)?.t()?;
    assert_eq!(kind(rt.record(|| early.sum(..))), ErrorKind::Recording);
    n.set(3)?;
    assert_eq!(early.shape(), [2, 0]);
    Ok(())
}

#[test]
fn a_write_through_a_reshape_is_kept_or_refused() -> Result<()> {
    on_each_device(|rt| {
        let (n, x) = (rt.integer(0..=3)?, rt.zeros([3, 3], F32)?);
        let (plan, ()) = rt.record(|| x.narrow(0, 0, &n)?.reshape([-1])?.assign(1))?;
        n.set(2)?;
        plan.launch()?;
        assert_eq!(x.sum(1)?.to_vec::<f32>()?, [3.0, 3.0, 0.0]);

        // These columns are a view only when they are all of them, or one.
        let flat = || x.narrow(1, 0, &n)?.reshape([-1]);
        assert_eq!(kind(rt.record(|| flat()?.assign(2))), ErrorKind::Unsupported);
        let stale = || flat().and_then(|flat| x.assign(2).and_then(|()| flat.sum(..)));
        assert_eq!(kind(rt.record(stale)), ErrorKind::Unsupported);
        follows(rt, [&n], &[[2], [3]], || {
            x.narrow(1, 0, &n)?.exp()?.t()?.reshape([-1])?.in_place().add(1)
        })
        .map(drop)
    })
}

#[test]
fn a_result_shows_what_the_last_launch_computed() -> Result<()> {
    on_each_device(|rt| {
        let (n, x) = (rt.integer(1..=3)?, counting(rt, [2, 3])?);
        let (plan, y) = rt.record(|| x.narrow(1, 0, &n)? + 1)?;
        let (next, sum) = rt.record(|| y.sum(..))?;
        n.set(2)?;
        plan.launch()?;
        let (row, column) = (y.at(1)?, y.at((.., 1))?);
        n.set(3)?;
        assert_eq!((y.shape(), values(&y)), ([2, 2].into(), vec![1.0, 2.0, 4.0, 5.0]));
        assert_eq!((values(&column), kind(next.launch())), (vec![2.0, 5.0], ErrorKind::Shape));
        plan.launch()?;
        next.launch()?;
        assert_eq!((values(&row), values(&sum)), (vec![4.0, 5.0, 6.0], vec![21.0]));
        assert_eq!(kind(column.to_vec::<f32>()), ErrorKind::Shape);
        Ok(())
    })
}
