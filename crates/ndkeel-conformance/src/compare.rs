//! How close an answer has to be.

use ndkeel::{DType, Engine};

use crate::reference::{Array, Num, round, smallest_normal};

/// What a kind of device promises about floats.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Precision {
    /// The error of one step or one function, in units of the last place.
    ulps: f64,
    /// Whether it may take subnormal numbers for zero.
    flushes: bool,
    /// Whether it may round quantised weights to float16 in a product of many rows.
    pub(crate) rounds_weights: bool,
}

impl Precision {
    pub(crate) fn of(engine: Engine) -> Self {
        match engine {
            Engine::Cpu => Self { ulps: 4.0, flushes: false, rounds_weights: false },
            // Shading languages allow their division, roots and exponentials several ULP each.
            _ => Self { ulps: 32.0, flushes: true, rounds_weights: true },
        }
    }

    /// The relative error of one step on `dtype`. All but float64 is computed in float32.
    pub(crate) fn unit(self, dtype: DType) -> f64 {
        self.ulps * if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// An input that the device is sure to read as it is.
    pub(crate) fn flush(self, x: f64, dtype: DType) -> f64 {
        if self.flushes && x.abs() < smallest_normal(dtype) { 0.0f64.copysign(x) } else { x }
    }

    fn accepts(self, got: Num, want: Num, dtype: DType) -> bool {
        /// An underflow on the way may be multiplied by an ordinary operand afterwards.
        const MAGNIFIED: f64 = 1024.0;
        let Num::Real(want) = want else { return got.int() == want.int() };
        if (got.value() - want.value).abs() <= want.error {
            return true;
        }
        let (got, computed) = (got.value(), if dtype == DType::F64 { dtype } else { DType::F32 });
        // What is not exact anyway may be lost among the subnormals.
        let reach = if self.flushes { MAGNIFIED } else { 1.0 };
        let underflow = if want.error > 0.0 { smallest_normal(computed) * reach } else { 0.0 };
        let [low, high] =
            [-1.0, 1.0].map(|side| round(want.value + side * (want.error + underflow), dtype));
        let flushed = got == 0.0 && self.flush(want.value, dtype) == 0.0;
        (low..=high).contains(&got) || flushed || got.is_nan() && want.value.is_nan()
    }

    /// Says how `got` differs from `want`, if it does. Zeros of either sign are equal.
    pub(crate) fn compare(self, got: &Array, want: &Array) -> Result<(), String> {
        if (got.dtype, &got.shape) != (want.dtype, &want.shape) {
            return Err(format!("got {got}, want {want}"));
        }
        let total = want.data.len();
        let mut wrong =
            (0..total).filter(|&n| !self.accepts(got.data[n], want.data[n], want.dtype));
        let Some(first) = wrong.next() else { return Ok(()) };
        let place = |axis: usize| {
            first / want.shape[axis + 1..].iter().product::<usize>() % want.shape[axis]
        };
        let index: Vec<_> = (0..want.shape.len()).map(place).collect();
        let (wrong, got, want) = (1 + wrong.count(), got.data[first], want.data[first]);
        let error = want.real().error;
        let room = if error > 0.0 { format!(" ± {error:.1e}") } else { String::new() };
        Err(format!(
            "{wrong} of {total} elements differ; at {index:?} got {got}, want {want}{room}"
        ))
    }
}
