//! Where a function has no slope, the answers are those of PyTorch 2.13.

use super::*;

type Function = fn(&Tensor) -> Result<Tensor>;

const CASES: &[(Function, &[f32], &[f32])] = &[
    (|x| x.relu(), &[0.0], &[0.0]),
    (|x| x.abs(), &[0.0], &[0.0]),
    (|x| x.leaky_relu(0.25), &[0.0], &[0.25]),
    (|x| x.elu(0.5), &[0.0], &[0.5]),
    (|x| x.selu(), &[0.0], &[1.758_099_3]),
    (|x| x.hard_swish(), &[-3.0, 3.0], &[0.0, 1.0]),
    (|x| x.hard_sigmoid(), &[-3.0, 3.0], &[0.0, 0.0]),
    (|x| x.clip(-1, 1), &[-2.0, -1.0, 1.0, 2.0], &[0.0, 1.0, 1.0, 0.0]),
    (|x| x.at(0)?.maximum(x.at(1)?), &[2.0, 2.0], &[0.5, 0.5]),
    (|x| x.at(0)?.atan2(x.at(1)?), &[0.0, 0.0], &[0.0, 0.0]),
    (|x| x.at(0)?.pow(x.at(1)?), &[0.0, 0.0], &[0.0, 0.0]),
    (|x| x.pow(2), &[0.0, -3.0], &[0.0, -6.0]),
    (|x| x.max(..), &[3.0, 1.0, 3.0], &[0.5, 0.0, 0.5]),
    (|x| x.std(.., 1.0), &[2.0, 2.0], &[0.0, 0.0]),
    (|x| x.vector_norm(.., 2.0), &[0.0, 0.0], &[0.0, 0.0]),
    (|x| x.prod(..), &[2.0, 0.0, 3.0], &[0.0, 6.0, 0.0]),
    (|x| x.prod(..), &[0.0, 0.0, 3.0], &[0.0, 0.0, 0.0]),
    (|x| x.cumulative_prod(0), &[2.0, 0.0, 3.0, 0.0], &[1.0, 8.0, 0.0, 0.0]),
    (
        |x| x.reshape([1, 1, 2, 2])?.max_pool2d(2, 2, 0),
        &[1.0, 5.0, 5.0, 5.0],
        &[0.0, 1.0, 0.0, 0.0],
    ),
    // Far out, no step on the way may overflow.
    (|x| x.sigmoid(), &[-200.0, 200.0], &[0.0, 0.0]),
    (|x| x.softplus(), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.silu(), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.mish(), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.gelu(), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.gelu_tanh(), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.elu(1.0), &[-200.0, 200.0], &[0.0, 1.0]),
    (|x| x.logsumexp(..), &[f32::NEG_INFINITY, 200.0], &[0.0, 1.0]),
];

#[test]
fn kinks_ties_and_zeros() {
    on_each_device(|rt| {
        for (n, (function, at, want)) in CASES.iter().enumerate() {
            let got = slope(&vector(rt, at)?, function)?;
            assert!(got.iter().zip(*want).all(|(a, b)| (a - b).abs() < 1e-5), "case {n}: {got:?}");
        }
        Ok(())
    });
}
