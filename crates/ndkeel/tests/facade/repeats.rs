//! A call that is repeated runs a kernel that was kept, and must behave as the first one did.

use super::*;

const REPEATS: usize = 4;

/// Views of a new 4 × 6 matrix that all broadcast to 4 × 3.
fn views(rt: &Runtime, dtype: DType, first: usize) -> Result<[Tensor; 6]> {
    let x = rt.arange(first, first + 24, 1, dtype)?;
    let wide = x.reshape([4, 6])?;
    Ok([
        x.at(12..)?.reshape([4, 3])?,
        wide.slice(1, Some(1), None, 2)?,
        x.at(..12)?.reshape([3, 4])?.t()?,
        wide.narrow(1, 3, 3)?.flip([0, 1])?,
        x.at(5..8)?,
        x.at(7)?,
    ])
}

#[test]
fn a_repeated_call_reads_its_own_operands() -> Result<()> {
    let rt = Runtime::cpu()?;
    let read = |x: &Tensor| x.broadcast_to([4, 3])?.astype(F32)?.to_vec::<f32>();
    for dtype in [F32, DType::I32, DType::F16, DType::F64] {
        for (left, right) in (0..6).flat_map(|left| (0..6).map(move |right| (left, right))) {
            for turn in 1..=REPEATS {
                let (a, b) =
                    (&views(&rt, dtype, turn)?[left], &views(&rt, dtype, 9 * turn)?[right]);
                let pairs = read(a)?.into_iter().zip(read(b)?);
                let want: Vec<_> = pairs.map(|(a, b)| (a - b) * turn as f32).collect();
                let eager = ((a - b)? * turn)?;
                let (plan, [difference, planned]) = rt.record(|| {
                    let difference = (a - b)?;
                    Ok([difference.clone(), (difference * turn)?])
                })?;
                plan.launch()?;
                assert_eq!(difference.shape(), eager.shape());
                for got in [eager, planned] {
                    assert_eq!(read(&got)?, want, "{dtype}, views {left} and {right}, turn {turn}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_repeated_call_is_still_refused() -> Result<()> {
    let (rt, other) = (Runtime::cpu()?, Runtime::cpu()?);
    let x = rt.ones([8], F32)?;
    (0..REPEATS).try_for_each(|_| (&x + &x).map(drop))?;
    assert_eq!(kind(&x + other.ones([8], F32)?), ErrorKind::DeviceMismatch);
    let (_plan, unwritten) = rt.record(|| x.exp())?;
    assert_eq!(kind(&x + &unwritten), ErrorKind::Uninitialized);
    x.block().free()?;
    assert_eq!(kind(&x + &x), ErrorKind::Freed);
    Ok(())
}
