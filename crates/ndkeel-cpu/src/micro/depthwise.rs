//! A 3×3 filter over one plane, with its weights in registers and each input row loaded once.

use std::ops::Range;

use super::Routines;
use super::gather::{Load, PlaneReader};
use super::windows::{TapLoad, Windows};
use crate::memory::tile::{Tile, TileMut};
use crate::simd::copy::Strided;
use crate::simd::{Vector, inlined};

pub(super) type Loop = unsafe fn(&Plane<'_>, PlaneReader);

pub(super) struct Plane<'a> {
    windows: &'a Windows,
    input: *const u8,
    weights: Strided,
    bias: Option<Strided>,
    lines: Range<usize>,
    to: Strided,
}

impl Routines {
    /// Whether [`depthwise`](Self::depthwise) takes these windows.
    #[inline]
    pub(crate) fn has_depthwise(&self, windows: &Windows) -> bool {
        let Windows { kernel, stride, dilation, input_steps, .. } = *windows;
        let usual = [kernel, dilation] == [[3; 2], [1; 2]] && matches!(stride, [1, 1] | [2, 2]);
        self.depthwise.is_some() && usual && input_steps[1] == 1
    }

    /// Writes lines of one channel's output, from `first` on. The weights are a row of nine, and
    /// everything is in the type of the sums.
    #[inline]
    pub(crate) fn depthwise(
        &self,
        windows: &Windows,
        input: Tile<'_>,
        (weights, bias): (Tile<'_>, Option<Tile<'_>>),
        (to, first): (TileMut<'_>, usize),
    ) {
        let (to, loops) = (to.view(), self.depthwise.filter(|_| self.has_depthwise(windows)));
        let is = |tile: Tile<'_>, shape| tile.dtype() == self.dtype && tile.shape() == shape;
        assert!(is(weights, [1, 9]) && bias.is_none_or(|bias| is(bias, [1, 1])));
        assert!(self.can_load(input) && self.can_load(to) && to.columns() == windows.output[1]);
        let plane = Plane {
            windows,
            input: input.strided().start,
            weights: weights.strided(),
            bias: bias.map(|bias| bias.strided()),
            lines: first..first + to.rows(),
            to: to.strided(),
        };
        let run = loops.expect("the windows are the usual ones")[windows.stride[0] - 1];
        // SAFETY: the loop loads only places within the plane, and the rest has been checked.
        unsafe { run(&plane, PlaneReader::new(self, windows, input)) };
    }
}

/// Walks down a vector of columns at a time. Its sums take their terms in a stencil's order.
pub(super) unsafe fn plane<V: Vector, const STRIDE: usize>(plane: &Plane<'_>, source: PlaneReader) {
    let Plane { windows, input, weights, bias, ref lines, to } = *plane;
    let Windows { input: [height, width], input_steps: [pitch, _], padding, output, .. } = *windows;
    V::enter(
        #[inline(always)]
        || {
            let mut filter = [[V::zero(); 3]; 3];
            for (tap, weight) in filter.as_flattened_mut().iter_mut().enumerate() {
                *weight = V::splat(*weights.at(0, tap));
            }
            let bias = V::splat(bias.map_or(V::Lane::default(), |bias| *bias.at(0, 0)));
            for column in (0..output[1]).step_by(V::LANES) {
                let (len, left) = (
                    V::LANES.min(output[1] - column),
                    (column * STRIDE) as isize - padding[1] as isize,
                );
                let mut loads = [Load::<V, STRIDE>::new(TapLoad::default(), source); 3];
                for (x, load) in (left..).zip(&mut loads) {
                    let before = |edge: usize| {
                        ((edge as isize - x).max(0) as usize).div_ceil(STRIDE).min(len)
                    };
                    let mut run = TapLoad::default();
                    run.include(before(0)..before(width));
                    *load = Load::new(run, source);
                }
                let mut y = (lines.start * STRIDE).wrapping_sub(padding[0]);
                let mut next = inlined(
                    #[inline(always)]
                    || {
                        let (mut seen, offset) =
                            ([V::zero(); 3], (y as isize).wrapping_mul(pitch).wrapping_add(left));
                        if y < height {
                            seen = [
                                loads[0].at(input, offset),
                                loads[1].at(input, offset + 1),
                                loads[2].at(input, offset + 2),
                            ];
                        }
                        y = y.wrapping_add(1);
                        seen
                    },
                );
                // The sums of the next output line and, at a stride of one, of the one after it.
                let (mut near, mut far) = (taps(V::zero(), filter[0], next()), V::zero());
                if STRIDE == 1 {
                    let seen = next();
                    (near, far) = (taps(near, filter[1], seen), taps(far, filter[0], seen));
                }
                for line in 0..lines.len() {
                    if STRIDE == 2 {
                        near = taps(near, filter[1], next());
                    }
                    let seen = next();
                    taps(near, filter[2], seen)
                        .add(bias)
                        .store_first(to.at::<V::Lane>(line, 0).add(column), len);
                    let begun = taps(V::zero(), filter[0], seen);
                    (near, far) = if STRIDE == 1 {
                        (taps(far, filter[1], seen), begun)
                    } else {
                        (begun, far)
                    };
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn taps<V: Vector>(sum: V, weights: [V; 3], seen: [V; 3]) -> V {
    weights[2].mul_add(seen[2], weights[1].mul_add(seen[1], weights[0].mul_add(seen[0], sum)))
}
