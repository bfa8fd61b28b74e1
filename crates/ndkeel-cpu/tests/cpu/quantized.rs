//! Products with quantised weights.

use ndkeel::BlockFormat::{Q4_0, Q8_0};

use super::*;

#[test]
fn a_row_has_the_same_bits_in_any_batch_on_any_threads() -> Result<()> {
    for (isa, format) in Isa::available().flat_map(|isa| [(isa, Q4_0), (isa, Q8_0)]) {
        let rt = runtime(isa, 1)?;
        let (x, weight) = (normal(&rt, [150, 736])?, normal(&rt, [301, 736])?.quantize(format)?);
        let want = x.linear(&weight, None)?.relu()?;
        for (threads, rows) in [(1, 7..8), (3, 5..8), (2, 1..10), (7, 0..150)] {
            let rt = runtime(isa, threads)?;
            let (x, weight) = (x.at(rows.clone())?.to(&rt)?, weight.to(&rt)?);
            let (plan, got) = rt.record(|| x.linear(&weight, None)?.relu())?;
            plan.launch()?;
            assert!(
                got.to_bytes()? == want.at(rows)?.to_bytes()?,
                "{format} on {isa}, {threads} threads"
            );
        }
    }
    Ok(())
}

#[test]
fn rounding_an_activation_costs_half_a_step_of_its_run() -> Result<()> {
    at_each_level(|rt| {
        let (x, weight) = (normal(rt, [9, 3, 32])?, normal(rt, [40, 96])?.quantize(Q4_0)?);
        let steps = (x.abs()?.max(ndkeel::Keep(-1))? / 254.0)?.broadcast_to([9, 3, 32])?;
        let (x, wide) = (x.reshape([9, 96])?, weight.astype(DType::F32)?);
        let error = (x.linear(&weight, None)? - x.linear(&wide, None)?)?.abs()?;
        let bound = steps.reshape([9, 96])?.linear(&wide.abs()?, None)?;
        assert!(error.less(&bound)?.all(..)?.item::<bool>()?);
        Ok(())
    })
}

#[test]
fn what_is_not_finite_stays_in_its_own_row() -> Result<()> {
    at_each_level(|rt| {
        let weight = normal(rt, [20, 64])?.quantize(Q8_0)?;
        for (rows, bad) in [(3, f64::NAN), (9, f64::NAN), (9, f64::INFINITY)] {
            let x = normal(rt, [rows, 64])?;
            x.at((1, 40))?.assign(bad)?;
            let results = x.linear(&weight, None)?.to_vec::<f32>()?;
            assert!(results.iter().enumerate().all(|(n, it)| it.is_finite() == (n / 20 != 1)));
        }
        Ok(())
    })
}
