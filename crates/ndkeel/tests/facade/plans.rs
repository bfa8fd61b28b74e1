use super::*;

#[test]
fn a_plan_runs_nothing_until_launched_and_then_sees_new_data() -> Result<()> {
    on_each_device(|rt| {
        let x = counting(rt, [3])?;
        let (plan, y) = rt.record(|| (x.square()? + 1)?.sum(..))?;
        assert_eq!(kind(y.item::<f32>()), ErrorKind::Uninitialized);
        plan.launch()?;
        assert_eq!(y.item::<f32>()?, 8.0);
        x.write(&[1f32, 2.0, 3.0])?;
        plan.launch()?;
        assert_eq!(y.item::<f32>()?, 17.0);
        let text = plan.to_string();
        assert!(
            text.starts_with("jobs: 2 (recorded 3, dropped 0, fused 2 into 1); waves: 2"),
            "{text}"
        );
        assert_eq!(plan.profile()?.iter().map(|row| row.1).sum::<usize>(), 2);
        Ok(())
    })
}

#[test]
fn tensors_made_while_recording_start_afresh_at_each_launch() -> Result<()> {
    on_each_device(|rt| {
        let (plan, y) = rt.record(|| rt.tensor(&[1f32, 2.0], [2])?.in_place().multiply(2))?;
        (0..2).try_for_each(|_| plan.launch())?;
        assert_eq!(values(&y), [2.0, 4.0]);
        Ok(())
    })
}

#[test]
fn launches_draw_what_eager_calls_would_on_any_device() -> Result<()> {
    let draw = |rt: &Runtime| {
        rt.random_uniform([3], 0.0, 1.0, F32)?;
        rt.random_uniform([5], -1.0, 3.0, F32)
    };
    let cpu = Runtime::builder().device("cpu").seed(7).build()?;
    let want = [values(&draw(&cpu)?), values(&draw(&cpu)?)];
    assert_ne!(want[0], want[1]);
    on_each_device(|rt| {
        rt.seed(7);
        let (plan, y) = rt.record(|| draw(rt))?;
        want.iter().try_for_each(|want| plan.launch().map(|()| assert_eq!(&values(&y), want)))
    })
}

#[test]
fn other_tensors_of_the_same_layout_can_be_bound() -> Result<()> {
    on_each_device(|rt| {
        let (x, data, out) =
            (rt.zeros([2, 2], F32)?, counting(rt, [3, 2, 2])?, rt.zeros([2, 2], F32)?);
        let (plan, y) = rt.record(|| (x.at(0)? + x.at(1)?)? * 2)?;
        for (n, want) in [(2, [36.0, 40.0]), (0, [4.0, 8.0])] {
            plan.bind(&x, &data.at(n)?)?;
            plan.launch()?;
            assert_eq!(values(&y), want);
        }
        plan.bind(&y, &out.at(1)?)?;
        plan.launch()?;
        assert_eq!(values(&out), [0.0, 0.0, 4.0, 8.0]);

        assert_eq!(kind(plan.bind(&x, &data.at(0)?.t()?)), ErrorKind::Shape);
        plan.bind(&x, &out)?;
        assert_eq!(kind(plan.launch()), ErrorKind::Overlap);
        assert_eq!(values(&out), [0.0, 0.0, 4.0, 8.0]);
        plan.bind(&x, &x)?;
        assert_eq!(kind(plan.bind(&x.at(0)?, &data.at((0, 0))?)), ErrorKind::Overlap);
        assert_eq!(kind(plan.bind(&data, &data)), ErrorKind::NotFound);
        plan.launch()
    })
}

#[test]
fn a_launch_that_fails_its_checks_changes_nothing() -> Result<()> {
    on_each_device(|rt| {
        let (x, gone) = (rt.zeros([2], F32)?, rt.ones([2], F32)?);
        let (plan, ()) =
            rt.record(|| x.assign(5).and_then(|()| x.at(0)?.axpy(1, gone.sum(..)?)))?;
        gone.block().free()?;
        assert_eq!(kind(plan.launch()), ErrorKind::Freed);
        assert_eq!(values(&x), [0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn a_plan_works_again_after_an_index_out_of_range() -> Result<()> {
    on_each_device(|rt| {
        let (x, index) = (counting(rt, [4])?, rt.tensor(&[4i64], [1])?);
        let (plan, y) = rt.record(|| x.take(&index, 0))?;
        assert_eq!(
            kind(plan.launch().and_then(|()| y.to_vec::<f32>())),
            ErrorKind::IndexOutOfRange
        );
        index.write(&[-1i64])?;
        plan.launch()?;
        assert_eq!(values(&y), [3.0]);
        Ok(())
    })
}

#[test]
fn recording_belongs_to_one_thread_and_ends_however_it_ends() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, rate) = (counting(&rt, [2])?, rt.real(1.0));
    let (plan, ()) = rt.record(|| {
        assert_eq!(kind(x.to_vec::<f32>()), ErrorKind::Recording);
        assert_eq!(kind(rate.set(2.0)), ErrorKind::Recording);
        assert_eq!(kind(rt.record(|| Ok(()))), ErrorKind::Recording);
        std::thread::scope(|scope| scope.spawn(|| x.assign(4)).join().unwrap())
    })?;
    assert_eq!((plan.explain().recorded, values(&x)), (0, vec![4.0, 4.0]));

    assert_eq!(kind(rt.record(|| x.assign(9).and_then(|()| x.sum(3)))), ErrorKind::Shape);
    let panics = std::panic::AssertUnwindSafe(|| rt.record::<()>(|| panic!("the user's bug")));
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(values(&(&x + 1)?), [5.0, 5.0]);
    Ok(())
}

#[test]
fn an_input_and_an_output_can_change_places() -> Result<()> {
    on_each_device(|rt| {
        let (a, b, n) = (counting(rt, [4])?, rt.zeros([4], F32)?, rt.integer(0..=4)?);
        let (plan, _) =
            rt.record(|| a.narrow(0, 0, &n)?.flip(0)?.out(&b.narrow(0, 0, &n)?).add(1))?;
        n.set(3)?;
        for (from, to) in [(&a, &b), (&b, &a), (&a, &b)] {
            plan.bind(&a, from)?;
            plan.bind(&b, to)?;
            plan.launch()?;
        }
        assert_eq!((values(&a), values(&b)), (vec![2.0, 3.0, 4.0, 3.0], vec![5.0, 4.0, 3.0, 0.0]));
        Ok(())
    })
}

#[test]
fn assigning_carries_state_in_one_job() -> Result<()> {
    on_each_device(|rt| {
        let state = rt.zeros([2], F32)?;
        let (plan, ()) = rt.record(|| state.assign((&state + 1.0)?))?;
        (0..5).try_for_each(|_| plan.launch())?;
        assert_eq!(values(&state), [5.0, 5.0]);
        assert_eq!((plan.explain().jobs.len(), plan.explain().arena_bytes), (1, 0));
        Ok(())
    })
}

#[test]
fn what_a_launch_could_not_repeat_is_refused() -> Result<()> {
    let (rt, other) = (Runtime::cpu()?, Runtime::cpu()?);
    let (x, y, rate, n) =
        (counting(&rt, [2])?, counting(&other, [2])?, rt.real(1.0), rt.integer(0..=1)?);
    let calls: [&(dyn Fn() -> Result<()> + Sync); 7] = [
        &|| y.to(&rt).map(drop),
        &|| x.to(&other).map(drop),
        &|| y.assign(1),
        &|| other.tensor(&[1f32], [1]).map(drop),
        &|| {
            rt.seed(3);
            Ok(())
        },
        &|| x.assign(rate.get()),
        &|| x.assign(n.get()),
    ];
    for (n, call) in calls.into_iter().enumerate() {
        assert_eq!(kind(rt.record(call)), ErrorKind::Recording, "call {n}");
    }
    assert_eq!((values(&y), rt.context().generator().save().seed()), (vec![0.0, 1.0], 0));
    Ok(())
}

/// The most bytes of intermediates in a plan over `layers` square weights of a megabyte.
fn arena(layers: usize, ops: impl Fn(&Tensor, &[Tensor]) -> Result<Tensor> + Sync) -> Result<f64> {
    let rt = Runtime::cpu()?;
    let (x, weights) = (rt.zeros([512, 512], F32)?, rt.zeros([layers, 512, 512], DType::F16)?);
    let weights = (0..layers).map(|n| weights.at(n)).collect::<Result<Vec<_>>>()?;
    let (plan, _result) = rt.record(|| ops(&x, &weights))?;
    Ok(plan.explain().arena_bytes as f64 / f64::from(1 << 20))
}

#[test]
fn a_plan_needs_little_more_memory_than_its_jobs_in_order() -> Result<()> {
    // In order, each of these holds three matrices at a time.
    let widened =
        arena(30, |x, all| all.iter().try_fold(x.clone(), |x, w| x.matmul(&w.astype(F32)?)))?;
    let summed =
        arena(30, |x, all| all.iter().try_fold(x.clone(), |sum, _| sum + x.softmax(0)?))?;
    assert!(widened <= 1.25 * 3.0 && summed <= 1.25 * 3.0, "{widened} and {summed} MiB");
    Ok(())
}
