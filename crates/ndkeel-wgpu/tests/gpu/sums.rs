//! Every path of the kernels that combine many elements: each arrangement of lanes, each tile, sums
//! cut into parts, and operands that cross slabs.

use ndkeel::DType::{self, *};
use ndkeel::{Conv, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::limits::{Program, compare};
use crate::{assert_agree, cost, numbers, open};

/// Sixteenths from about -3 to 3, whose products float32 sums exactly.
pub(crate) fn reals(rt: &Runtime, shape: &[usize], dtype: DType) -> Result<Tensor> {
    numbers(rt, shape, dtype)?.subtract(50.0)?.multiply(0.0625)
}

fn attend(rt: &Runtime, [queries, keys, width]: [usize; 3], dtype: DType) -> Result<Tensor> {
    let query = reals(rt, &[2, queries, width], dtype)?;
    let (key, value) = (reals(rt, &[width, keys], dtype)?, reals(rt, &[keys, width + 3], dtype)?);
    let mask = numbers(rt, &[queries, keys], I32)?.less(70)?;
    query.attention(&key.t()?, &value, Some(&mask), true, Some(0.0625))
}

/// Two queries of four heads, over the aligned rows of a longer cache with two.
fn decode(rt: &Runtime, [keys, width]: [usize; 2], [dtype, cached]: [DType; 2]) -> Result<Tensor> {
    let cache = |width| reals(rt, &[keys + 3, 2, width], cached)?.at(3..)?.transpose(0, 1);
    let mask = numbers(rt, &[2, keys], I32)?.less(70)?;
    let (query, key, value) =
        (reals(rt, &[4, 2, width], dtype)?, cache(width)?, cache(width + 16)?);
    query.attention(&key, &value, Some(&mask), true, Some(0.0625))
}

fn convolve(rt: &Runtime, x: [usize; 4], weight: [usize; 4], conv: Conv) -> Result<Tensor> {
    let bias = reals(rt, &weight[..1], F32)?;
    reals(rt, &x, F32)?.conv2d(&reals(rt, &weight, F16)?, Some(&bias), conv)?.relu()
}

/// Small enough for bindings of a kilobyte, which each of them exceeds.
const CROSSING: &[Program] = &[
    ("sum of all", |rt| numbers(rt, &[37, 41], I8)?.flip(0)?.sum(..)),
    ("sums of columns", |rt| reals(rt, &[37, 41], F32)?.sum(0)),
    ("variance over two axes", |rt| reals(rt, &[7, 9, 11], F32)?.add(1e4)?.var([0, 2], 1.0)),
    ("argmax with ties", |rt| numbers(rt, &[37, 41], I64)?.t()?.argmax(..)),
    ("cosines", |rt| {
        reals(rt, &[3, 1, 300], F32)?.cosine_similarity(&reals(rt, &[2, 300], F32)?, -1)
    }),
    ("softmax", |rt| reals(rt, &[3, 700], F32)?.log_softmax(1)),
    ("layer_norm", |rt| {
        let each = reals(rt, &[300], F32)?;
        reals(rt, &[3, 300], F32)?.layer_norm(&each, &each.flip(0)?, 1e-5)
    }),
    ("max_pool2d", |rt| reals(rt, &[1, 2, 19, 23], F32)?.max_pool2d([3, 2], 2, [1, 3])),
    ("avg_pool2d", |rt| reals(rt, &[2, 1, 19, 23], F32)?.t()?.avg_pool2d(3, [1, 2], 1)),
    ("scan along", |rt| numbers(rt, &[2, 700], I16)?.cumulative_sum(1)),
    ("scan across", |rt| reals(rt, &[70, 9], F32)?.cumulative_sum(0)),
    ("sort", |rt| numbers(rt, &[50, 13], I32)?.argsort(0, true)),
    ("matmul", |rt| reals(rt, &[2, 9, 20], F32)?.matmul(&reals(rt, &[20, 21], F32)?)),
    ("a long dot", |rt| numbers(rt, &[700], I64)?.matmul(&numbers(rt, &[700], I64)?)),
    ("linear", |rt| {
        let (weight, bias) = (reals(rt, &[19, 70], F16)?, reals(rt, &[19], F32)?);
        reals(rt, &[5, 70], F32)?.linear(&weight, Some(&bias))?.relu()
    }),
    ("conv2d", |rt| convolve(rt, [2, 4, 9, 11], [4, 2, 3, 3], Conv::new().padding(2).groups(2))),
    ("attention", |rt| attend(rt, [9, 50, 8], F32)),
];

/// Past the sizes at which jobs get shaders of their own, and are cut into parts.
const FOLDS: &[Program] = &[
    ("a long sum", |rt| numbers(rt, &[100_003], U8)?.sum(..)),
    ("long columns", |rt| reals(rt, &[5003, 19], F32)?.add(1e4)?.std(0, 0.0)),
    ("short rows", |rt| numbers(rt, &[9001, 5], I16)?.argmin(1)),
    ("scattered terms", |rt| reals(rt, &[90, 3, 201], F16)?.flip(2)?.logsumexp([0, 2])),
    ("softmax in one pass", |rt| reals(rt, &[33, 3001], F32)?.softmax(1)?.multiply(1e3)),
    ("softmax in three", |rt| reals(rt, &[50_001], F32)?.softmax(0)?.multiply(1e4)),
    ("rms_norm", |rt| reals(rt, &[70, 513], BF16)?.rms_norm(&reals(rt, &[513], BF16)?, 1e-5)),
    ("vectors of a long sum", |rt| reals(rt, &[513, 516], F32)?.sum(..)),
    ("positions in vectors", |rt| numbers(rt, &[2100, 132], I32)?.at((.., 4..))?.argmax(1)),
    ("pairs of vectors", |rt| {
        reals(rt, &[67, 4000], F32)?.cosine_similarity(&reals(rt, &[4000], F32)?, 1)
    }),
    ("layer_norm of vectors", |rt| {
        let each = reals(rt, &[2, 388], F32)?;
        reals(rt, &[701, 388], F32)?.layer_norm(&each.at(0)?, &each.at(1)?, 1e-5)
    }),
    ("softmax of vectors in three", |rt| reals(rt, &[2, 140_004], F32)?.log_softmax(1)),
    ("a long scan", |rt| numbers(rt, &[70_001], I32)?.cumulative_sum(0)),
    ("long scans across", |rt| reals(rt, &[3100, 21], F32)?.cumulative_sum(0)),
    ("merges", |rt| reals(rt, &[3, 4500], F16)?.argsort(1, false)),
    ("merges of pairs", |rt| numbers(rt, &[2100, 2], I64)?.subtract(50)?.sort(0, true)),
    ("a few of many", |rt| reals(rt, &[2, 9000], F32)?.arg_top_k(5, 1)),
    ("most of many", |rt| reals(rt, &[5000], F32)?.arg_top_k(2500, 0)),
];

const PRODUCTS: &[Program] = &[
    ("ragged tiles", |rt| reals(rt, &[67, 75], F32)?.matmul(&reals(rt, &[75, 69], F32)?)),
    ("transposed integers", |rt| {
        numbers(rt, &[76, 68], I32)?.t()?.matmul(&numbers(rt, &[72, 76], I32)?.t()?)
    }),
    ("halves with an epilogue", |rt| {
        let (weight, bias) = (reals(rt, &[72, 76], F16)?, reals(rt, &[72], F16)?);
        let y = reals(rt, &[2, 34, 76], F16)?.linear(&weight, Some(&bias))?;
        y.relu()?.multiply(reals(rt, &[34, 1], F16)?)
    }),
    ("middling tiles", |rt| {
        reals(rt, &[130, 50, 19], F32)?.matmul(&reals(rt, &[130, 19, 49], F32)?)
    }),
    ("large tiles", |rt| {
        let wide = reals(rt, &[20, 132], F32)?.broadcast_to([1, 20, 132])?;
        reals(rt, &[8200, 20], F32)?.matmul(&wide)?.add(1.0)?.sum(1)
    }),
    ("into a transposed view", |rt| {
        let out = rt.zeros([69, 67], BF16)?;
        reals(rt, &[67, 75], BF16)?.out(&out.t()?).matmul(&reals(rt, &[75, 69], BF16)?)?;
        Ok(out)
    }),
    ("a deep product", |rt| reals(rt, &[13, 9001], F32)?.matmul(&reals(rt, &[9001, 11], F32)?)),
    ("one row of half weights", |rt| {
        reals(rt, &[600], F32)?.linear(&reals(rt, &[77, 600], F16)?, None)?.abs()
    }),
    ("one row across", |rt| reals(rt, &[600], F16)?.matmul(&reals(rt, &[600, 77], F16)?)),
    ("one column", |rt| reals(rt, &[77, 600], BF16)?.matmul(&reals(rt, &[600], BF16)?)),
    ("tiled conv2d", |rt| {
        let conv = Conv::new().stride([1, 2]).padding([2, 1]).dilation([2, 1]).groups(2);
        convolve(rt, [3, 8, 21, 33], [36, 4, 3, 3], conv)
    }),
    ("deep conv2d", |rt| convolve(rt, [1, 300, 6, 6], [9, 300, 3, 3], Conv::new())),
    ("depthwise conv2d", |rt| {
        convolve(rt, [2, 16, 33, 35], [16, 1, 3, 3], Conv::new().padding(1).groups(16))
    }),
    ("decoding", |rt| attend(rt, [2, 1300, 40], F16)),
    ("a packed cache", |rt| decode(rt, [300, 20], [F32, F32])),
    ("a packed cache of halves", |rt| decode(rt, [37, 40], [BF16, BF16])),
    ("a packed cache in parts", |rt| decode(rt, [700, 8], [F32, F16])),
    ("wide heads", |rt| attend(rt, [45, 39, 133], F32)),
    ("many keys", |rt| attend(rt, [8, 26_000, 2], F32)),
];

#[test]
fn folds_with_all_the_adapter_offers_and_with_none() -> Result<()> {
    // The second also has a real GPU's teams of lanes, on a software adapter.
    compare(Options::new(), FOLDS).and(compare(Options::new().default_limits(), FOLDS))
}

#[test]
fn products_with_no_features() -> Result<()> {
    compare(Options::new().default_limits(), PRODUCTS)
}

#[test]
fn across_small_bindings() -> Result<()> {
    const NAMES: [&str; 6] = [
        "long columns",
        "softmax in three",
        "merges",
        "a deep product",
        "decoding",
        "a packed cache in parts",
    ];
    let programs = FOLDS.iter().chain(PRODUCTS).filter(|program| NAMES.contains(&program.0));
    let programs: Vec<_> = programs.copied().collect();
    assert_eq!(programs.len(), NAMES.len());
    compare(Options::new().default_limits().max_binding(64 << 10), &programs)
}

#[test]
fn across_tiny_bindings_and_dispatches() -> Result<()> {
    compare(Options::new().default_limits().max_binding(1024).max_workgroups(2), CROSSING)
}

#[test]
fn millions_of_terms_stay_accurate() -> Result<()> {
    let Some(rt) = open(Options::new().default_limits()) else { return Ok(()) };
    let len = 3_000_000;
    let tenths = rt.tensor(&[0.1f32], [1])?.broadcast_to([len])?;
    let last = tenths.cumulative_sum(0)?.narrow(0, len - 1, 1)?;
    let squares = tenths.matmul(&tenths)?.multiply(10.0)?;
    for total in [tenths.sum(..)?, last, squares] {
        let error = f64::from(total.item::<f32>()?) / (0.1 * len as f64) - 1.0;
        assert!(error.abs() < 1e-5, "the relative error is {error}");
    }
    Ok(())
}

#[test]
fn decoding_moves_an_aligned_cache_as_vectors() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (cache, len) = (reals(&rt, &[2, 600, 16], F16)?, rt.integer(1..=600)?);
    let query = reals(&rt, &[4, 1, 16], F32)?;
    let (plan, _kept) = rt.record(|| {
        let keys = cache.narrow(1, 0, &len)?;
        query.attention(&keys, &keys, None, true, None)
    })?;
    assert!(plan.to_string().contains("packed attention"), "{plan}");
    Ok(())
}

#[test]
fn an_epilogue_costs_no_dispatch() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (x, bias) = (reals(&rt, &[68, 68], F32)?, reals(&rt, &[68], F32)?);
    let (plan, _kept) = rt.record(|| x.matmul(&x)?.add(&bias)?.relu())?;
    plan.launch()?;
    assert_eq!(cost(&rt, || plan.launch())?.dispatches, 1);
    Ok(())
}

#[test]
fn attention_of_differing_lengths_shares_a_dispatch() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = reals(&rt, &[2, 60, 16], F32)?;
    let attend =
        |len: usize| x.narrow(1, 0, len).and_then(|x| x.attention(&x, &x, None, false, None));
    let (plan, _kept) = rt.record(|| (10..60).map(attend).collect::<Result<Vec<_>>>())?;
    plan.launch()?;
    assert_eq!(cost(&rt, || plan.launch())?.dispatches, 1);
    Ok(())
}

#[test]
fn the_subgroup_helper_takes_large_jobs_where_the_adapter_has_subgroups() -> Result<()> {
    let work = |rt: &Runtime| -> Result<[Tensor; 4]> {
        let small = numbers(rt, &[1, 70_001], I32)?;
        let large = small.broadcast_to([16, 70_001])?.copy()?;
        Ok([small.sum(..)?, large.sum(..)?, large.argmax(1)?, large.var(1, 0.0)?])
    };
    let expected = work(&Runtime::cpu()?)?;
    for options in [Options::new(), Options::new().default_limits()] {
        let Some(rt) = open(options) else { return Ok(()) };
        for (got, want) in work(&rt)?.iter().zip(&expected) {
            assert_agree("a reduction", got, want)?;
        }
        let able = rt.gpu_backend().is_some_and(|gpu| gpu.capabilities().subgroups);
        let stats = rt.helpers().stats();
        let counts = stats.iter().fold((0, 0), |sum, it| (sum.0 + it.ran, sum.1 + it.declined));
        assert_eq!(counts, if able { (3, 1) } else { (0, 4) });
    }
    Ok(())
}
