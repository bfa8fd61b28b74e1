//! What launches and eager calls ask of the driver.

use ndkeel::DType::{F16, F32, I32};
use ndkeel::{Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::{assert_agree, cost, numbers, open};

/// Ten thousand jobs of 16 to 1,024 elements, four deep, of three dtypes and over twenty ops. A
/// fifth are strided, and every result is kept.
fn small_ops(rt: &Runtime, sources: &[Tensor]) -> Result<Vec<Tensor>> {
    const ANY: [&str; 8] =
        ["add", "subtract", "multiply", "maximum", "minimum", "abs", "negative", "relu"];
    const FLOAT: [&str; 10] =
        ["sigmoid", "tanh", "softsign", "floor", "ceil", "sign", "silu", "gelu", "atan", "erf"];
    const INTEGER: [&str; 3] = ["bitwise_and", "bitwise_xor", "bitwise_invert"];
    const REDUCE: [&str; 6] = ["sum", "mean", "max", "min", "argmax", "std"];
    let mut results = Vec::new();
    for strand in 0..2500 {
        let (len, step) = (16 << (strand % 7), if strand % 5 == 0 { 2 } else { 1 });
        let start = sources[strand % 3].slice(0, None, None, step)?.narrow(0, 0, len)?;
        let names = [&ANY[..], if strand % 3 == 2 { &INTEGER } else { &FLOAT }].concat();
        let mut x = start.clone();
        for depth in 0..4 {
            // Every wave has reductions and matmuls, and the strands without one are four deep.
            if strand / 21 % 6 == depth {
                let rows = x.reshape([-1, 8])?;
                results.push(match REDUCE.get(strand / 3 % 9) {
                    Some(name) => rt.call(name, &[rows.into()], &[("axis", 1.into())])?,
                    None => rows.matmul(&rows.narrow(0, 0, 2)?.t()?)?,
                });
                continue;
            }
            let name = names[(strand / 3 + depth * (1 + strand / 97)) % names.len()];
            let binary = ndkeel::Op::named(name)?.params().len() == 2;
            x = rt.call(name, &[x.into(), (&start).into()][..1 + usize::from(binary)], &[])?;
            results.push(x.clone());
        }
    }
    Ok(results)
}

fn sources(rt: &Runtime) -> Result<Vec<Tensor>> {
    [F32, F16, I32].into_iter().map(|dtype| numbers(rt, &[2048], dtype)).collect()
}

#[test]
fn ten_thousand_mixed_jobs_take_one_submission_and_few_dispatches() -> Result<()> {
    let Some(rt) = open(Options::new().default_limits()) else { return Ok(()) };
    let inputs = sources(&rt)?;
    let (plan, results) = rt.record(|| small_ops(&rt, &inputs))?;
    plan.launch()?;
    let replay = cost(&rt, || plan.launch())?;
    assert_eq!(replay.submissions, 1);
    assert!(replay.dispatches <= 50, "{replay:?}");
    assert_eq!(
        (replay.buffers, replay.bind_groups, replay.pipelines, replay.table_bytes),
        (0, 0, 0, 0)
    );
    let cpu = Runtime::cpu()?;
    let expected = small_ops(&cpu, &sources(&cpu)?)?;
    results
        .iter()
        .zip(&expected)
        .step_by(13)
        .try_for_each(|(got, want)| assert_agree("a job", got, want))
}

#[test]
fn a_replay_sends_only_what_changed_and_creates_nothing() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (cache, row) = (rt.zeros([40, 8], F32)?, rt.zeros([8], F32)?);
    let (position, others) = (rt.integer(0..=39)?, numbers(&rt, &[500, 8], F32)?);
    let (plan, (doubled, _kept)) = rt.record(|| {
        cache.narrow(0, &position, 1)?.assign(&row)?;
        let kept =
            (0..500).map(|k| others.narrow(0, k, 1)?.multiply(2.0)).collect::<Result<Vec<_>>>()?;
        Ok((cache.narrow(0, 0, &position + 1)?.multiply(2.0)?, kept))
    })?;
    let mut expected = Vec::new();
    for step in 0..40 {
        expected.extend([2.0 * step as f32; 8]);
        let replay = cost(&rt, || {
            row.write(&[step as f32; 8])?;
            position.set(step)?;
            plan.launch()
        })?;
        if step > 0 {
            let made = (replay.buffers, replay.bind_groups, replay.pipelines);
            assert_eq!((replay.submissions, made), (1, (0, 0, 0)), "step {step}");
            assert!(replay.table_bytes < 1024, "step {step}: {replay:?}");
        }
        assert_eq!(doubled.to_vec::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn eager_jobs_share_dispatches_though_new_tensors_arrive_between_them() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let mut results = Vec::new();
    let spent = cost(&rt, || {
        for k in 0..200 {
            results.push(rt.tensor(&[k, 1], [2])?.add(k)?.negative()?);
        }
        rt.synchronize()
    })?;
    assert_eq!((spent.submissions, spent.dispatches), (1, 2));
    assert_eq!(results[150].to_vec::<i32>()?, [-300, -151]);
    Ok(())
}

#[test]
fn a_write_does_not_overtake_the_jobs_before_it() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = rt.tensor(&[1, 2], [2])?;
    let before = x.add(10)?;
    x.write(&[3, 4])?;
    let after = x.add(10)?;
    x.in_place().add(10)?;
    x.narrow(0, 0, 1)?.write(&[0])?;
    assert_eq!(
        [before.to_vec::<i32>()?, after.to_vec()?, x.to_vec()?],
        [[11, 12], [13, 14], [0, 14]]
    );
    Ok(())
}

#[test]
fn transfers_reuse_their_staging_memory() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let values: Vec<u32> = (0..5_000_001).collect();
    let x = rt.tensor(&values, [values.len()])?;
    let round_trip =
        || x.write(&values).and_then(|()| x.to_vec::<u32>()).map(|read| assert!(read == values));
    round_trip()?;
    assert_eq!(cost(&rt, round_trip)?.buffers, 0);
    Ok(())
}

#[test]
fn threads_share_one_device_under_a_memory_limit() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    rt.context().set_limit(3 << 20);
    let work = |thread: i32| {
        let mut x = rt.tensor(&vec![thread; 20_000], [20_000])?;
        for _ in 0..50 {
            x = x.add(1)?;
        }
        x.to_vec::<i32>().map(|values| assert!(values.iter().all(|&value| value == thread + 50)))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}

#[test]
fn a_profile_times_each_op() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = numbers(&rt, &[1000], F32)?;
    let (plan, doubled) = rt.record(|| x.multiply(2.0))?;
    let profile = plan.profile()?;
    assert!(
        matches!(profile[..], [(ndkeel::Op::MULTIPLY, 1, time)] if !time.is_zero()),
        "{profile:?}"
    );
    assert_agree("the result", &doubled, &x.add(&x)?)
}

#[test]
fn long_work_is_cut_into_submissions_even_within_one_job() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    // A quarter of a second's work for the slow GPU that a new device is taken to be.
    let ones = rt.ones([1], F32)?;
    rt.synchronize()?;
    let mut sums = None;
    let spent = cost(&rt, || {
        sums = Some(ones.broadcast_to([1 << 14, 1 << 13])?.sum(1)?);
        rt.synchronize()
    })?;
    assert!(spent.submissions >= 2, "{spent:?}");
    assert_eq!(sums.expect("it ran").to_vec::<f32>()?, [8192.0; 1 << 14]);
    Ok(())
}

#[test]
fn a_job_is_lowered_once_for_eager_calls_and_plans_wherever_its_views_lie() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = numbers(&rt, &[9, 8], F32)?;
    let softmax = |row| x.narrow(0, row, 2)?.softmax(1);
    assert_eq!(cost(&rt, || softmax(0).map(drop))?.lowerings, 1);
    let mut results = Vec::new();
    let again = cost(&rt, || {
        let (plan, recorded) = rt.record(|| softmax(5))?;
        results = vec![softmax(5)?, recorded];
        plan.launch()
    })?;
    assert_eq!(again.lowerings, 0);
    let want = numbers(&Runtime::cpu()?, &[9, 8], F32)?.narrow(0, 5, 2)?.softmax(1)?;
    results.iter().try_for_each(|got| assert_agree("a softmax", got, &want))
}
