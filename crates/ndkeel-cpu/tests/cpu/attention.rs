//! Attention's ways of cutting up its work, at sizes that the conformance suite seldom draws.

use super::*;

/// The same in float64 from other ops, for six heads of queries over two of keys.
fn spelled_out([q, k, v]: [&Tensor; 3], mask: &Tensor, window: usize) -> Result<Tensor> {
    let (rt, queries, keys) = (q.runtime(), q.dim(1)?, k.dim(1)?);
    let heads = rt.tensor(&[0, 0, 0, 1, 1, 1], [6])?;
    let [k, v] = [k, v].map(|it| it.astype(DType::F64)?.take(&heads, 0));
    let scores = ((q.astype(DType::F64)?.matmul(&k?.t()?)? * 0.3)? + mask.astype(DType::F64)?)?;
    let seen = |n: usize| (n / keys + keys - queries).wrapping_sub(n % keys) < window;
    let seen: Vec<_> = (0..queries * keys).map(seen).collect();
    let scores = rt.tensor(&seen, [queries, keys])?.select(scores, f64::NEG_INFINITY)?;
    scores.softmax(-1)?.matmul(&v?)
}

#[test]
fn every_level_gives_the_plain_answer_with_the_same_bits_on_any_threads() -> Result<()> {
    for (isa, [queries, keys, width, value_width, window], cached) in
        Isa::available().flat_map(|isa| {
            [
                (isa, [1, 700, 64, 64, 1000], DType::F16),
                (isa, [3, 600, 41, 35, 300], DType::BF16),
                (isa, [2, 130, 5, 100, 1000], DType::F32),
                (isa, [70, 300, 41, 35, 100], DType::F16),
                (isa, [130, 130, 32, 7, 1000], DType::F32),
            ]
        })
    {
        let attend = |threads| -> Result<Vec<u8>> {
            let rt = runtime(isa, threads)?;
            let q = normal(&rt, [queries, 6, width])?.transpose(0, 1)?;
            let k = normal(&rt, [2, keys, width])?.astype(cached)?;
            let v = normal(&rt, [2, value_width, keys])?.astype(cached)?.t()?;
            let mask = normal(&rt, [6, queries, keys])?;
            let got = q.sliding_attention(&k, &v, Some(&mask), window, Some(0.3))?;
            let want = spelled_out([&q, &k, &v], &mask, window)?;
            let error = (got.astype(DType::F64)? - want)?.abs()?.max(..)?.item::<f64>()?;
            assert!(error < 1e-5, "{queries} by {keys} on {isa}: {error}");
            got.to_bytes()
        };
        assert!(attend(1)? == attend(5)?, "{queries} by {keys} on {isa}");
    }
    Ok(())
}
