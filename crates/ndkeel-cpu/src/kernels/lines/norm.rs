//! Layer normalisation and its root-mean-square form.

use ndkeel_core::DType;

use super::{LineOp, LineTile, Lines};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::loops::fold::{BLOCK, fill, fold_reading, sum};
use crate::memory::operand::Operand;
use crate::memory::port::Port;
use crate::memory::scratch::Scratch;
use crate::simd::{Level, Real, Simd, multiversion};

/// The elements from which the mean of a line is first guessed.
const SAMPLE: usize = 32;

/// The inputs are `x`, a weight and, for a layer norm, a bias.
pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Operand<'_>],
    eps: f64,
    slot: &mut Slot,
) {
    let (x, dtype) = (&inputs[0], inputs[0].dtype.compute());
    let port = |of: &Operand<'_>| {
        Port::reader(level, of, dtype, [0, if of.view.len() > 1 { of.step(0, 1) } else { 1 }])
    };
    let (weight, bias) = (port(&inputs[1]), inputs.get(2).map(port));
    let run = match (dtype, bias.is_some()) {
        (DType::F64, false) => normalise::<f64, false>(level),
        (DType::F64, true) => normalise::<f64, true>(level),
        (_, false) => normalise::<f32, false>(level),
        (_, true) => normalise::<f32, true>(level),
    };
    Lines::new(level, out, x, x.view.rank() - 1, [dtype; 2], None)
        .with(Norm { run, weight, bias, eps }, slot);
}

struct Norm {
    run: unsafe fn(&LineTile, *const u8, *const u8, f64),
    weight: Port,
    bias: Option<Port>,
    eps: f64,
}

impl LineOp for Norm {
    fn room(&self, len: usize) -> usize {
        self.weight.room(len).saturating_add(self.bias.map_or(0, |bias| bias.room(len)))
    }

    fn cost(&self, len: f32) -> f32 {
        0.2 * len + 15.0
    }

    unsafe fn run(&self, tile: &LineTile, mut scratch: Scratch<'_>) {
        // SAFETY: the weight and the bias are each as long as a line.
        unsafe {
            let mut load = |port: &Port| {
                port.load(port.stage(&mut scratch, tile.len), 0, 1, tile.len).start.cast_const()
            };
            let weight = load(&self.weight);
            (self.run)(tile, weight, self.bias.as_ref().map_or(weight, load), self.eps);
        }
    }
}

multiversion! { narrow
    unsafe fn normalise<S, T: Real; CENTRE: bool>(tile: &LineTile, weight: *const u8, bias: *const u8, eps: f64) {
        let (len, weight, bias) = (tile.len, weight.cast::<T>(), bias.cast::<T>());
        for line in 0..tile.count {
            let (x, out) = (tile.input.row::<T>(line), tile.output.row::<T>(line));
            // SAFETY: all four have `len` elements.
            unsafe {
                let (near, drift, variance) = moments::<S, T, CENTRE>(x, len);
                let scale = 1.0 / (variance + eps).sqrt();
                let (scale, offset) = (T::of(scale), T::of(-drift * scale));
                let value = |at| match CENTRE {
                    true => (*x.add(at) - near).mad::<S>(scale, offset).mad::<S>(*weight.add(at), *bias.add(at)),
                    false => *x.add(at) * scale * *weight.add(at),
                };
                if len >= LANES {
                    fill(out, len, value);
                } else {
                    (0..len).for_each(|at| *out.add(at) = value(at));
                }
            }
        }
    }
}

/// A point near the mean, the mean's distance from it, and the mean square about the mean. Without
/// `CENTRE` the mean is taken as zero.
///
/// Squares are summed about that point, so nothing cancels however large the mean is.
#[inline(always)]
unsafe fn moments<S: Simd, T: Real, const CENTRE: bool>(
    line: *const T,
    len: usize,
) -> (T, f64, f64) {
    // SAFETY: the line has `len` elements, and `sum` stays below the length that it is given.
    let x = |at| unsafe { *line.add(at) };
    let (share, sample) = (1.0 / len as f64, len.min(SAMPLE));
    let mut near = if CENTRE { T::of(sum::<S, _>(sample, x) / sample as f64) } else { T::ZERO };
    let mut corrected = false;
    loop {
        let gap = |at| if CENTRE { x(at) - near } else { x(at) };
        let (mut drift, mut squares) = (0.0, 0.0);
        // Both sums take a block while it is in L1.
        for start in (0..len).step_by(BLOCK) {
            let (len, gap) = (BLOCK.min(len - start), |at| gap(start + at));
            let (source, square) = (line.wrapping_add(start), |at| gap(at) * gap(at));
            squares +=
                fold_reading::<S, _, _>(source, len, T::ZERO, square, T::add).to_f64() * share;
            drift += if CENTRE { sum::<S, _>(len, gap) * share } else { 0.0 };
        }
        if T::SINGLE && squares == f64::INFINITY {
            squares = (0..len).map(|at| gap(at).to_f64() * gap(at).to_f64()).sum::<f64>() * share;
        }
        // A point that is far from the mean would cost the variance more than a bit.
        let misled = 2.0 * drift * drift > squares;
        if corrected || !misled {
            return (near, drift, (squares - drift * drift).at_least(0.0));
        }
        (near, corrected) = (T::of(near.to_f64() + drift), true);
    }
}
