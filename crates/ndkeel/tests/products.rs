//! What the CPU promises of products and layers: equal bits however they run, and weights packed once.

use ndkeel::DType::{F16, F32};
use ndkeel::{Conv, Result, Runtime, Tensor};

type Layer = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// The shapes of an input and a weight, for each kernel that takes an epilogue.
const LAYERS: [(&[usize], &[usize], Layer); 9] = [
    (&[2, 60, 270], &[300, 270], |x, w| x.linear(w, None)),
    (&[1, 20], &[20, 9000], Tensor::matmul),
    (&[9000, 20], &[20], Tensor::matmul),
    (&[3, 60, 9], &[3, 9, 70], Tensor::matmul),
    (&[2, 3, 41, 43], &[50, 3, 3, 3], |x, w| x.conv2d(w, None, Conv::new().stride(2))),
    (&[2, 32, 13, 11], &[50, 32, 3, 3], |x, w| x.conv2d(w, None, Conv::new().padding(1))),
    (&[1, 32, 4, 135], &[32, 32, 3, 3], |x, w| x.conv2d(w, None, Conv::new().padding(1))),
    (&[2, 9, 35, 33], &[9, 1, 3, 3], |x, w| x.conv2d(w, None, Conv::new().groups(9))),
    (&[2, 9, 39, 37], &[18, 1, 2, 5], |x, w| x.conv2d(w, None, Conv::new().groups(9))),
];

#[test]
fn threads_plans_epilogues_and_packing_change_no_bit() -> Result<()> {
    for (input, weight, layer) in LAYERS {
        let mut results = Vec::new();
        for (threads, frozen) in [(1, false), (3, true)] {
            let rt = Runtime::builder().device("cpu").threads(threads).seed(7).build()?;
            let (x, w) =
                (rt.random_normal(input, 0.0, 1.0, F32)?, rt.random_normal(weight, 0.0, 1.0, F32)?);
            let w = if frozen { w.freeze()? } else { w };
            let residual = rt.random_normal(layer(&x, &w)?.shape(), 0.0, 1.0, F32)?;
            let step = || (layer(&x, &w)? + &residual)?.relu();
            let (plan, planned) = rt.record(step)?;
            plan.launch()?;
            assert!(plan.explain().to_string().contains("epilogue"), "{}", plan.explain());
            results.extend([step()?.to_bytes()?, planned.to_bytes()?]);
        }
        assert!(results.iter().all(|result| *result == results[0]), "{input:?} by {weight:?}");
    }
    Ok(())
}

#[test]
fn a_frozen_weight_is_packed_once_for_all_calls_views_and_plans() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, w) = (rt.ones([2, 100], F32)?, rt.ones([70, 100], F32)?.freeze()?);
    let before = rt.constants().stats().misses;
    x.linear(&w, None)?;
    x.matmul(&w.t()?)?;
    for _ in 0..2 {
        rt.record(|| x.linear(&w, None))?.0.launch()?;
    }
    assert_eq!(rt.constants().stats().misses, before + 1);
    Ok(())
}

const MIB: usize = 1 << 20;

fn limited(limit: usize) -> Result<Runtime> {
    Runtime::builder().device("cpu").threads(2).memory_limit(limit).seed(7).build()
}

#[test]
fn the_forms_of_one_table_are_bounded_however_many_views_it_has() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, table) = (rt.ones([1, 256], F32)?, rt.ones([1024, 256], F16)?.freeze()?);
    for start in 0..200 {
        let y = x.linear(&table.narrow(0, start, 800)?, None)?;
        assert_eq!(y.to_vec::<f32>()?, [256.0; 800]);
    }
    assert!(rt.context().stats().peak < 3 * table.block().len());
    Ok(())
}

#[test]
fn a_weight_with_no_room_for_its_form_is_read_as_it_is() -> Result<()> {
    let rt = limited(7 * MIB)?;
    rt.constants().set_budget(usize::MAX);
    let (x, w) = (rt.ones([1, 1024], F32)?, rt.ones([1024, 1024], F32)?.freeze()?);
    let (plan, planned) = rt.record(|| x.linear(&w, None))?;
    plan.launch()?;
    for y in [planned, x.linear(&w, None)?] {
        assert_eq!(y.to_vec::<f32>()?, [1024.0; 1024]);
    }
    Ok(())
}

#[test]
fn plans_share_what_forms_fit_the_budget() -> Result<()> {
    let rt = limited(12 * MIB)?;
    let weights = (0..8).map(|_| rt.full([512, 512], 1.0 / 512.0, F32)?.freeze());
    let (weights, x) = (weights.collect::<Result<Vec<_>>>()?, rt.ones([1, 512], F32)?);
    let model = || weights.iter().try_fold(x.clone(), |x, w| x.linear(w, None));
    let plans = (0..4).map(|_| rt.record(model)).collect::<Result<Vec<_>>>()?;
    for (plan, y) in &plans {
        plan.launch()?;
        assert_eq!(y.to_vec::<f32>()?, [1.0; 512]);
    }
    let stats = rt.constants().stats();
    assert_eq!((stats.bytes / MIB, stats.evictions), (2, 0));
    Ok(())
}

#[test]
fn a_plan_gives_up_its_forms_when_memory_is_short_and_keeps_its_bits() -> Result<()> {
    for (input, weight, layer) in [LAYERS[0], LAYERS[5]] {
        let rt = limited(8 * MIB)?;
        let x = rt.random_normal(input, 0.0, 1.0, F32)?;
        let w = rt.random_normal(weight, 0.0, 1.0, F32)?.freeze()?;
        let (plan, y) = rt.record(|| layer(&x, &w)?.relu())?;
        let launch = || plan.launch().and_then(|()| y.to_bytes());
        let (expected, form) = (launch()?, rt.constants().stats().bytes);
        assert!(form > w.block().len());
        rt.constants().clear();
        for _ in 0..100 {
            assert!(launch()? == expected);
        }
        assert_eq!(rt.constants().stats().bytes, form, "it packs again");

        rt.context().trim();
        let all_the_rest = 8 * MIB - rt.context().stats().reserved + form;
        let _other = rt.context().charge(all_the_rest)?;
        assert!(launch()? == expected && rt.constants().stats().bytes == 0);
    }
    Ok(())
}

#[test]
fn an_allocation_waits_for_the_forms_of_another_thread_s_launch() -> Result<()> {
    let rt = limited(16 * MIB)?;
    let (x, w) = (rt.ones([64, 512], F32)?, rt.ones([1024, 512], F32)?.freeze()?);
    let (plan, y) = rt.record(|| x.linear(&w, None))?;
    std::thread::scope(|scope| {
        let launches = scope.spawn(|| (0..400).try_for_each(|_| plan.launch()));
        while !launches.is_finished() {
            drop(rt.context().charge(13 * MIB)?);
        }
        launches.join().unwrap()
    })?;
    assert_eq!(y.to_vec::<f32>()?, vec![512.0; 64 * 1024]);
    Ok(())
}
