//! Layer normalisation and its root-mean-square form.

use ndkeel_core::DType;

use super::driver::{LineOp, LineTile, Lines};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::memory::scratch::Scratch;
use crate::memory::tiling::{Input, Target};
use crate::simd::fold::{BLOCK, fill, fold, sum};
use crate::simd::{Level, Real, Simd, multiversion};

/// The elements from which the mean of a line is first guessed.
const SAMPLE: usize = 32;

/// The inputs are `x`, a weight and, for a layer norm, a bias.
pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    inputs: &[Input<'_>],
    eps: f64,
    slot: &mut Slot,
) {
    let (x, dtype) = (&inputs[0], inputs[0].dtype.compute());
    let run = match (dtype, inputs.len() > 2) {
        (DType::F64, false) => normalise::<f64, false>(level),
        (DType::F64, true) => normalise::<f64, true>(level),
        (_, false) => normalise::<f32, false>(level),
        (_, true) => normalise::<f32, true>(level),
    };
    Lines::new(level, out, x, x.view.rank() - 1, [dtype; 2], None)
        .with_vectors(level, &inputs[1..], dtype)
        .with(Norm { run, eps }, slot);
}

struct Norm {
    run: fn(&mut LineTile<'_>, f64),
    eps: f64,
}

impl LineOp for Norm {
    fn cost(&self, len: f32) -> f32 {
        0.2 * len + 15.0
    }

    fn run(&self, tile: &mut LineTile<'_>, _: Scratch<'_>) {
        (self.run)(tile, self.eps)
    }
}

multiversion! { narrow
    fn normalise<S, T: Real; CENTRE: bool>(tile: &mut LineTile<'_>, eps: f64) {
        let [weight, bias] = tile.vectors.map(|vector| vector.map(|vector| vector.row::<T>(0)));
        let weight = weight.expect("a norm has a weight");
        let bias = bias.unwrap_or(weight);
        for line in 0..tile.input.rows() {
            let (x, out) = (tile.input.row::<T>(line), tile.output.row::<T>(line));
            let (near, drift, variance) = moments::<S, T, CENTRE>(x);
            let scale = 1.0 / (variance + eps).sqrt();
            let (scale, offset) = (T::of(scale), T::of(-drift * scale));
            let value = |x: T, weight, bias| match CENTRE {
                true => (x - near).mad::<S>(scale, offset).mad::<S>(weight, bias),
                false => x * scale * weight,
            };
            if out.len() >= LANES {
                fill(out, [x, weight, bias], value);
            } else {
                (0..out.len()).for_each(|at| out[at] = value(x[at], weight[at], bias[at]));
            }
        }
    }
}

/// A point near the mean, the mean's distance from it, and the mean square about the mean. Without
/// `CENTRE` the mean is taken as zero.
///
/// Squares are summed about that point, so nothing cancels however large the mean is.
#[inline(always)]
fn moments<S: Simd, T: Real, const CENTRE: bool>(line: &[T]) -> (T, f64, f64) {
    let (share, sample) = (1.0 / line.len() as f64, &line[..line.len().min(SAMPLE)]);
    let mut near =
        if CENTRE { T::of(sum::<S, T>(sample, |x| x) / sample.len() as f64) } else { T::ZERO };
    let mut corrected = false;
    loop {
        let gap = |x: T| if CENTRE { x - near } else { x };
        let (mut drift, mut squares) = (0.0, 0.0);
        // Both sums take a block while it is in L1.
        for block in line.chunks(BLOCK) {
            let square = |x, _| gap(x) * gap(x);
            squares +=
                fold::<S, true, T, T, T>((block, block), T::ZERO, square, T::add).to_f64() * share;
            drift += if CENTRE { sum::<S, T>(block, gap) * share } else { 0.0 };
        }
        if T::SINGLE && squares == f64::INFINITY {
            squares = line.iter().map(|&x| gap(x).to_f64() * gap(x).to_f64()).sum::<f64>() * share;
        }
        // A point that is far from the mean would cost the variance more than a bit.
        let misled = 2.0 * drift * drift > squares;
        if corrected || !misled {
            return (near, drift, (squares - drift * drift).at_least(0.0));
        }
        (near, corrected) = (T::of(near.to_f64() + drift), true);
    }
}
