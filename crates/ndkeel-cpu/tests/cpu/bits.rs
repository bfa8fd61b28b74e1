//! At one level, nothing about how a job is run changes its bits.

use super::*;

/// Every kind of kernel, large enough to be shared between threads, at sizes that leave tails.
fn mix(rt: &Runtime) -> Result<Vec<Tensor>> {
    let (x, y, row) = (normal(rt, [301, 517])?, normal(rt, [517, 301])?.t()?, normal(rt, [517])?);
    let (half, picks) = (x.astype(DType::F16)?, rt.random_integers([301], -301, 301, DType::I32)?);
    let long = x.reshape([-1])?;
    let updated = x.copy()?;
    let before = updated.square()?;
    updated.in_place().add(&y)?;
    Ok(vec![
        ((&x * &y)? + &row)?.gelu()?.multiply(0.3)?,
        (half.exp()? * &half)?.subtract(0.1)?.tanh()?,
        x.less(&y)?.select(x.sin()?, 2.0)?.astype(DType::I8)?,
        (before + &updated)?,
        updated,
        (x.linear(&y, None)? + x.max(1)?)?.relu()?,
        x.sum(..)?,
        x.sum(0)?,
        y.mean(1)?,
        half.var(.., 1.0)?,
        x.logsumexp(0)?,
        y.argmax(..)?,
        long.cosine_similarity(&long.flip(0)?, 0)?,
        x.softmax(0)?,
        y.layer_norm(&row, &row, 1e-5)?,
        x.cumulative_sum(1)?,
        half.argsort(1, true)?,
        x.take(&picks, 0)?,
        x.index_add(&picks, &y, 0)?,
        Tensor::concat(&[&x, &y], 1)?,
        rt.random_bernoulli([301, 517], 0.3, DType::Bool)?,
    ])
}

#[test]
fn eager_batched_and_every_thread_count_agree() -> Result<()> {
    for isa in Isa::available() {
        let expected = mix(&runtime(isa, 1)?)?;
        for threads in [1, 2, 7] {
            let rt = runtime(isa, threads)?;
            let (plan, batched) = rt.record(|| mix(&rt))?;
            plan.launch()?;
            for results in [batched, mix(&runtime(isa, threads)?)?] {
                for (n, (got, want)) in results.iter().zip(&expected).enumerate() {
                    assert!(
                        got.to_bytes()? == want.to_bytes()?,
                        "result {n}, {isa}, {threads} threads"
                    );
                }
            }
        }
    }
    Ok(())
}

#[test]
fn in_place_matches_out_of_place_at_every_short_length() -> Result<()> {
    at_each_level(|rt| {
        for len in 1..70 {
            let (x, y) = (normal(rt, [len])?, normal(rt, [len])?);
            let expected = x.subtract(&y)?.to_bytes()?;
            x.in_place().subtract(&y)?;
            assert_eq!(x.to_bytes()?, expected);
        }
        Ok(())
    })
}

#[test]
fn an_output_written_past_the_cache_is_whole_at_any_alignment() -> Result<()> {
    const LEN: usize = 4_300_001;
    at_each_level(|rt| {
        let (x, room) =
            (rt.arange(0, LEN as i64, 1, DType::I32)?, rt.zeros([LEN + 6], DType::I32)?);
        x.out(&room.at(3..LEN as i64 + 3)?).add(1)?;
        assert!(
            room.to_vec::<i32>()?
                .into_iter()
                .eq([0; 3].into_iter().chain(1..=LEN as i32).chain([0; 3]))
        );
        let x = x.astype(DType::F32)?;
        for start in [0, 3] {
            let room = rt.zeros([LEN + 3], DType::F32)?;
            let out = room.at(start..start + LEN)?;
            rt.record(|| x.add(1.0)?.out(&out).negative())?.0.launch()?;
            assert!(out.to_vec::<f32>()?.into_iter().eq((1..=LEN).map(|n| -(n as f32))));
        }
        Ok(())
    })
}

#[test]
fn callers_on_several_threads_share_one_backend() -> Result<()> {
    let rt = runtime(Isa::Portable, 3)?;
    let x = normal(&rt, [400, 400])?;
    let work = || x.exp()?.sum(0)?.to_bytes();
    let expected = work()?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..20).for_each(|_| assert_eq!(work().as_ref(), Ok(&expected))));
        }
    });
    Ok(())
}

/// Chains of cheap float32 ops run in registers, where each way of pairing operands has code of its own.
#[test]
fn seeded_chains_of_cheap_ops_fuse_to_the_same_bits() -> Result<()> {
    fn chain(rt: &Runtime, seed: u64) -> Result<Vec<Tensor>> {
        let mut state = seed;
        let mut pick = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let len = 1 + pick(700);
        let input = |phase: f32| {
            let values: Vec<_> = (0..len).map(|n| (n as f32 + phase).sin()).collect();
            rt.tensor(&values, [len])
        };
        let (number, mut values) = (rt.tensor(&[0.75f32], [])?, vec![input(0.5)?, input(2.0)?]);
        let updated = values[1].clone();
        for _ in 0..2 + pick(10) {
            let latest = &values[if pick(4) == 0 { pick(values.len()) } else { values.len() - 1 }];
            let other = values.get(pick(values.len() + 2)).unwrap_or(&number);
            let (a, b) = if pick(2) == 0 { (latest, other) } else { (other, latest) };
            values.push(match pick(14) {
                0 => a.add(b),
                1 => a.subtract(b),
                2 => a.multiply(b),
                3 => a.divide(b),
                4 => a.maximum(b),
                5 => a.minimum(b),
                6 => rt.call("axpy", &[0.3.into(), a.into(), b.into()], &[]),
                7 => updated.axpy(0.3, latest).map(|()| updated.clone()),
                8 => latest.negative(),
                9 => latest.relu(),
                10 => latest.square(),
                11 => latest.abs()?.rsqrt(),
                12 => latest.abs()?.sqrt(),
                _ => updated.in_place().subtract(latest),
            }?);
        }
        Ok(vec![updated, values[pick(values.len())].clone(), values[values.len() - 1].clone()])
    }

    let bits = |x: &Tensor| -> Result<Vec<_>> {
        Ok(x.to_vec::<f32>()?.into_iter().map(|x| (!x.is_nan()).then_some(x.to_bits())).collect())
    };
    at_each_level(|rt| {
        for seed in 0..300 {
            let (plan, fused) = rt.record(|| chain(rt, seed))?;
            plan.launch()?;
            for (fused, alone) in fused.iter().zip(chain(rt, seed)?) {
                assert_eq!(bits(fused)?, bits(&alone)?, "seed {seed}: {plan}");
            }
        }
        Ok(())
    })
}
