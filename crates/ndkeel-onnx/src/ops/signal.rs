//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::TAU;

use ndkeel::{DType, Tensor};
use ndkeel_core::{Result, ensure, error, resolve_axis};

use super::operator::{Operator, one};
use super::steps::{cast, count, padded};
use crate::call::{Call, only};
use crate::value::constant;

/// The most weights of a mel filter bank.
const MOST_WEIGHTS: usize = 1 << 24;

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("DFT", "i:axis,inverse,onesided", dft),
    one("STFT", "i:onesided", stft),
    one("HannWindow", "i:periodic,output_datatype", |c| window(c, [0.5, 0.5, 0.0])),
    one("BlackmanWindow", "i:periodic,output_datatype", |c| window(c, [0.42, 0.5, 0.08])),
    one("HammingWindow", "i:periodic,output_datatype f:alpha,beta", |c| {
        let [alpha, beta] = if c.node.version < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        window(c, [c.float("alpha", alpha), c.float("beta", beta), 0.0])
    }),
    one("MelWeightMatrix", "i:output_datatype", mel),
];

fn size(c: &Call<'_>, n: usize) -> Result<Option<usize>> {
    c.number::<i64>(n)?
        .map(|it| it.try_into().map_err(|_| error!(Argument, "{it} is no size")))
        .transpose()
}

fn needed(c: &Call<'_>, n: usize) -> Result<usize> {
    size(c, n)?.ok_or_else(|| error!(Argument, "input {n} is missing"))
}

fn dft(c: &Call<'_>) -> Result<Tensor> {
    let (x, inverse, onesided) = (c.x(0)?, c.flag("inverse"), c.flag("onesided"));
    let axis = resolve_axis(
        c.number(2)?.unwrap_or(c.int("axis", if c.node.version < 20 { 1 } else { -2 })),
        x.rank(),
    )?;
    let (at, given) = (axis as i64, x.dim(axis as i64)?);
    let fitted = |x: &Tensor, len: usize| {
        padded(
            c,
            &x.narrow(at, 0, len.min(given))?,
            axis,
            [0.into(), len.saturating_sub(given).into()],
            0,
        )
    };
    if !(inverse && onesided) {
        let len = size(c, 1)?.unwrap_or(given);
        return fitted(&x, len)?.fft(at, inverse)?.narrow(
            at,
            0,
            if onesided { len / 2 + 1 } else { len },
        );
    }
    // The other half of a real signal's spectrum is the mirror image, conjugated.
    let len = size(c, 1)?.unwrap_or(2 * given.saturating_sub(1));
    let half = fitted(&x, len / 2 + 1)?;
    let mirror = (half.narrow(at, 1, len.saturating_sub(1) / 2)?.flip(at)?
        * constant(c.rt, x.dtype(), &[2], [1, -1])?)?;
    Tensor::concat(&[half, mirror], at)?.fft(at, true)?.narrow(-1, 0, 1)
}

fn stft(c: &Call<'_>) -> Result<Tensor> {
    let x = c.x(0).and_then(|x| if x.rank() == 2 { x.expand_dims(2) } else { Ok(x) })?;
    let window = c.optional(2)?.map_or_else(|| c.rt.ones([needed(c, 3)?], x.dtype()), Ok)?;
    let len = window.dim(0)?;
    ensure!(size(c, 3)?.is_none_or(|it| it == len), Shape, "its window is not as long as a frame");
    c.assume.at_most(len, x.extent(1)?)?;
    x.stft(&window, needed(c, 1)?)?.narrow(
        2,
        0,
        if c.int("onesided", 1) == 0 { len } else { len / 2 + 1 },
    )
}

/// `a − b·cos(t) + c·cos(2t)` over one turn.
fn window(c: &Call<'_>, terms: [f64; 3]) -> Result<Tensor> {
    let (len, real) =
        (needed(c, 0)?, if c.rt.context().is_host() { DType::F64 } else { DType::F32 });
    let period = len as f64 - f64::from(c.int("periodic", 1) == 0);
    let angles = (count(c, len)?.astype(real)? * (TAU / period))?;
    let values = ((terms[0] - (angles.cos()? * terms[1])?)? + ((angles * 2)?.cos()? * terms[2])?)?;
    cast(values, c.dtype("output_datatype", DType::F32)?)
}

fn mel(c: &Call<'_>) -> Result<Tensor> {
    let (bands, len, rate) = (needed(c, 0)?, needed(c, 1)?, needed(c, 2)? as f64);
    let bins = len / 2 + 1;
    ensure!(
        bins.saturating_mul(bands.max(1)) <= MOST_WEIGHTS,
        Unsupported,
        "it may have {MOST_WEIGHTS} weights"
    );
    let mel = |n| only(c.reals(n)?).map(|hertz| (1.0 + hertz / 700.0).log10());
    let (low, high) = (mel(3)?, mel(4)?);
    let edge = |n: usize| {
        let hertz = 700.0 * (10f64.powf(low + (high - low) * n as f64 / (bands + 2) as f64) - 1.0);
        ((len + 1) as f64 * hertz / rate).floor()
    };
    let weight = |n: usize| match ((n / bands) as f64, [0, 1, 2].map(|k| edge(n % bands + k))) {
        (bin, [_, peak, _]) if bin == peak => 1.0,
        (bin, [start, peak, _]) if bin < peak => ((bin - start) / (peak - start)).max(0.0),
        (bin, [_, peak, end]) => ((end - bin) / (end - peak)).max(0.0),
    };
    constant(
        c.rt,
        c.dtype("output_datatype", DType::F32)?,
        &[bins, bands],
        (0..bins * bands).map(weight),
    )
}
