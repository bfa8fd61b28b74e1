//! Ragged batches that are large enough to share between threads.

use super::*;

/// Segments of every kind: empty, too short for a block of queries, and of several blocks.
const OFFSETS: [usize; 12] = [5, 5, 6, 9, 13, 77, 142, 142, 500, 530, 690, 690];
const TOKENS: usize = 700;

fn offsets(rt: &Runtime) -> Result<Tensor> {
    rt.tensor(&OFFSETS.map(|offset| offset as i32), [OFFSETS.len()])
}

#[test]
fn segment_attention_has_the_bits_of_separate_jobs() -> Result<()> {
    at_each_level(|rt| {
        let x = normal(rt, [3, TOKENS, 2, 24])?.transpose(1, 2)?;
        let ([q, k, v], bounds) = ([x.at(0)?, x.at(1)?, x.at(2)?], rt.zeros([12], DType::I32)?);
        for causal in [false, true] {
            let (plan, y) = rt.record(|| q.segment_attention(&k, &v, &bounds, causal, None))?;
            bounds.assign(offsets(rt)?)?;
            plan.launch()?;
            let expected = rt.zeros(y.shape(), DType::F32)?;
            for ends in OFFSETS.windows(2) {
                let own = |x: &Tensor| x.narrow(1, ends[0], ends[1] - ends[0]);
                own(&q)?.out(&own(&expected)?).attention(
                    &own(&k)?,
                    &own(&v)?,
                    None,
                    causal,
                    None,
                )?;
            }
            assert!(y.to_bytes()? == expected.to_bytes()?);
        }
        Ok(())
    })
}

#[test]
fn threads_share_segment_sums_along_either_axis() -> Result<()> {
    at_each_level(|rt| {
        // Small whole numbers, whose sums are exact in any order.
        let x = rt.random_integers([TOKENS, 2100], -9, 9, DType::I32)?.astype(DType::F32)?;
        let sum = |ends: &[usize]| x.narrow(0, ends[0], ends[1] - ends[0])?.sum(0);
        let sums = OFFSETS.windows(2).map(sum).collect::<Result<Vec<_>>>()?;
        let expected = Tensor::stack(&sums, 0)?.to_vec::<f32>()?;
        assert!(x.segment_sum(&offsets(rt)?, 0)?.to_vec::<f32>()? == expected);
        assert!(x.t()?.copy()?.segment_sum(&offsets(rt)?, 1)?.t()?.to_vec::<f32>()? == expected);
        Ok(())
    })
}
