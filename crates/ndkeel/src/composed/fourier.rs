//! Fourier transforms as matrix products. A complex number is a last axis of two reals.
//!
//! Cooley and Tukey's split brings a length down to factors that one product transforms.

use std::f64::consts::TAU;

use ndkeel_core::{DType, Result, ensure, resolve_axis};

use super::steps::{converted, derived, spliced};
use crate::Tensor;

/// Up to this length, one product is faster than two and the copies between them.
const DIRECT: usize = 64;

/// The matrix of a prime factor grows with its square.
const LARGEST_PRIME: usize = 4096;

impl Tensor {
    /// The discrete Fourier transform along `axis` of `[..., 2]`, which holds real and imaginary
    /// parts, or of the reals `[..., 1]`. The inverse divides by the length.
    pub fn fft(&self, axis: i64, inverse: bool) -> Result<Self> {
        let (at, parts) = (resolve_axis(axis, self.rank())? as i64, self.dim(-1)?);
        let fits = at + 1 < self.rank() as i64 && matches!(parts, 1 | 2);
        ensure!(fits, Shape, "{self:?} needs a last axis of one or two parts, after axis {axis}");
        ensure!(self.dtype().is_float(), DType, "only floats have a transform, not {self:?}");
        let x = converted(self.transpose(at, -2)?, self.dtype().compute())?;
        let y = match inverse {
            true => (transform(&x, 1.0)? / self.dim(at)?)?,
            false => transform(&x, -1.0)?,
        };
        converted(y, self.dtype())?.transpose(at, -2)
    }

    /// The transforms `[..., frames, len, 2]` of frames of `[..., samples, parts]` that are `hop`
    /// apart, each multiplied by `window`, which is `[len]`. Nothing is padded.
    pub fn stft(&self, window: &Self, hop: usize) -> Result<Self> {
        let (rt, len) = (self.runtime(), window.dim(0)?);
        let room = self.extent(-2)? - len;
        ensure!(
            hop > 0 && window.rank() == 1,
            Argument,
            "it needs a hop above zero and a 1-d window"
        );
        ensure!(room.bounds().1 >= 0, Shape, "a window of {len} does not fit {self:?}");
        let starts = (rt.positions(0, room / hop + 1, DType::I64)? * hop)?;
        let frames =
            self.take(&(starts.expand_dims(1)? + rt.positions(0, len, DType::I64)?)?, -2)?;
        (frames * window.expand_dims(1)?)?.fft(-2, false)
    }
}

/// Transforms the last axis but one, with the sign of the exponent.
fn transform(x: &Tensor, sign: f64) -> Result<Tensor> {
    let (len, parts, rank) = (x.dim(-2)?, x.dim(-1)?, x.rank());
    let tail = |extents: &[usize]| {
        spliced(x, rank - 2, rank, &extents.iter().map(|&it| it.into()).collect::<Vec<_>>())
    };
    let turns = |rows: usize, columns: usize| {
        let angles = (0..rows * columns)
            .map(|n| sign * TAU * (n / columns * (n % columns) % len) as f64 / len as f64);
        let values: Vec<_> = angles.flat_map(|it| [it.cos(), it.sin()]).collect();
        x.runtime().unrecorded(|| match x.dtype() {
            DType::F64 => x.runtime().from_vec(values, [rows, columns, 2])?.freeze(),
            _ => x
                .runtime()
                .from_vec(values.iter().map(|&it| it as f32).collect(), [rows, columns, 2])?
                .freeze(),
        })
    };
    let factor = (2..=len.isqrt().min(LARGEST_PRIME)).rev().find(|it| len % it == 0);
    let Some(rows) = factor.filter(|_| len > DIRECT) else {
        ensure!(
            len <= LARGEST_PRIME,
            Unsupported,
            "a length's prime factors may be up to {LARGEST_PRIME}"
        );
        let real = turns(len, len)?;
        let matrix = derived(&real, || {
            Tensor::stack(&[&real, &times_i(&real)?][..parts], 1)?.reshape([len * parts, len * 2])
        })?;
        return x.reshape(tail(&[len * parts]))?.matmul(&matrix)?.reshape(tail(&[len, 2]));
    };
    let columns = len / rows;
    x.runtime().context().block(len.saturating_mul(16))?;
    let down = transform(&x.reshape(tail(&[rows, columns, parts]))?.transpose(-2, -3)?, sign)?;
    let twiddles = turns(columns, rows)?;
    let turned =
        ((&down * twiddles.narrow(2, 0, 1)?)? + (times_i(&down)? * twiddles.narrow(2, 1, 1)?)?)?;
    transform(&turned.transpose(-2, -3)?, sign)?.transpose(-2, -3)?.reshape(tail(&[len, 2]))
}

fn times_i(x: &Tensor) -> Result<Tensor> {
    Tensor::concat(&[x.narrow(-1, 1, 1)?.negative()?, x.narrow(-1, 0, 1)?], -1)
}
