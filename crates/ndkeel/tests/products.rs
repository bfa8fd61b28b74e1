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
fn a_frozen_weight_is_packed_once_and_pinned_by_its_plan() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, w) = (rt.ones([2, 100], F32)?, rt.ones([70, 100], F16)?.freeze()?);
    let before = rt.constants().stats().misses;
    x.linear(&w, None)?;
    let (plan, y) = rt.record(|| x.linear(&w, None))?;
    plan.launch()?;
    assert_eq!(rt.constants().stats().misses, before + 1);
    rt.constants().clear();
    plan.launch()?;
    assert_eq!((y.to_vec::<f32>()?, rt.constants().stats().entries), (vec![100.0; 140], 0));
    Ok(())
}
