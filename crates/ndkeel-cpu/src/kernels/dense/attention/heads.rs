//! What every kernel of attention shares: its heads, and which keys each query sees.

use std::ops::Range;

use ndkeel_core::DType;

use super::softmax::Softmax;
use crate::kernels::dense::operand::Matrix;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Running, Target};
use crate::memory::walk::{Axis, Walk};
use crate::micro::Routines;
use crate::simd::Real;

pub(super) struct Heads<T> {
    pub routines: &'static Routines,
    pub softmax: Softmax<T>,
    /// Steps the query, key, value and mask.
    pub batch: Walk<4>,
    /// The query, key and value.
    pub matrices: [Matrix; 3],
    mask: Option<Matrix>,
    /// The queries and the keys of a head.
    pub tokens: [usize; 2],
    /// Of a key and of a value.
    pub widths: [usize; 2],
    causal: bool,
    /// The most keys that a query sees.
    pub window: usize,
    pub scale: f64,
}

/// One head's matrices, each with a row for each token.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub query: Tile<'a>,
    pub key: Tile<'a>,
    pub value: Tile<'a>,
    mask: Option<Tile<'a>>,
}

impl Head<'_> {
    /// The queries and the keys.
    #[inline]
    pub(super) fn tokens(&self) -> [usize; 2] {
        [self.query.rows(), self.key.rows()]
    }

    /// Some of its tokens, as both queries and keys.
    pub(super) fn segment(&self, tokens: Range<usize>) -> Self {
        let [query, key, value] =
            [self.query, self.key, self.value].map(|side| side.some_rows(tokens.clone()));
        Self { query, key, value, mask: None }
    }

    /// Applies any mask to scores that have a row for each key.
    pub(super) fn apply_mask<T: Real>(
        &self,
        (scores, pitch): (&mut [T], usize),
        keys: Range<usize>,
        queries: Range<usize>,
    ) {
        let Some(mask) = self.mask.map(|mask| mask.part(queries, keys)) else { return };
        for key in 0..mask.columns() {
            let scores = &mut scores[key * pitch..][..mask.rows()];
            let each = scores.iter_mut().enumerate();
            if mask.dtype() == T::DTYPE {
                each.for_each(|(query, score)| *score = *score + mask.get(query, key));
            } else if mask.dtype() != DType::Bool {
                each.for_each(|(query, score)| *score = *score + T::of(mask.float(query, key)));
            } else if mask.steps()[0] != 0 {
                for (query, score) in each {
                    *score = [-T::INFINITY, *score][usize::from(mask.get::<u8>(query, key) != 0)];
                }
            } else if mask.get::<u8>(0, key) == 0 {
                scores.fill(-T::INFINITY);
            }
        }
    }
}

impl<T: Real> Heads<T> {
    pub(super) fn new(
        routines: &'static Routines,
        [query, key, value]: [Input<'_>; 3],
        mask: Option<Input<'_>>,
        out: &Target<'_>,
        (causal, window, scale): (bool, Option<usize>, f64),
    ) -> Self {
        let mut batch = Walk::default();
        for back in (3..=out.view.rank()).rev() {
            let operands = [Some(query), Some(key), Some(value), mask];
            let steps = operands.map(|side| side.map_or(0, |side| side.stride(back)));
            // Each head of the keys serves a group of neighbouring heads.
            let groups = key.extent(back).max(value.extent(back));
            let (size, [query, key, value, mask]) = (out.extent(back) / groups, steps);
            let [next_query, next_mask] = [query, mask].map(|step| step * size as isize);
            batch.push(Axis { extent: groups, steps: [next_query, key, value, next_mask] });
            batch.push(Axis { extent: size, steps: [query, 0, 0, mask] });
        }
        let tokens = [query.extent(2), key.extent(2)];
        Self {
            routines,
            softmax: Softmax::new(routines.level),
            batch,
            matrices: [query, key, value].map(|side| Matrix::of(&side, 2, 1)),
            mask: mask.map(|mask| Matrix { shape: tokens, ..Matrix::of(&mask, 2, 1) }),
            tokens,
            widths: [key.extent(1), value.extent(1)],
            causal,
            window: window.unwrap_or(usize::MAX),
            scale,
        }
    }

    #[inline]
    pub(super) fn head<'a>(&self, running: Running<'a>, index: usize) -> Head<'a> {
        let offsets = self.batch.offsets(index);
        let [query, key, value] = [0, 1, 2].map(|n| self.matrices[n].at(running, offsets[n]));
        Head { query, key, value, mask: self.mask.map(|mask| mask.at(running, offsets[3])) }
    }

    /// About the nanoseconds that a head of these tokens takes.
    pub(super) fn cost(&self, tokens: [usize; 2]) -> f32 {
        /// An exponential costs about as much as this many terms.
        const EXPONENTIAL: usize = 16;
        let depth = self.widths[0] + self.widths[1] + EXPONENTIAL;
        100.0 + self.routines.cost([tokens[0], self.visible(tokens, tokens[0] / 2).len(), depth])
    }

    /// The keys that the causal rule and the window let a query see.
    pub(super) fn visible(&self, [queries, keys]: [usize; 2], query: usize) -> Range<usize> {
        let end = if self.causal { (query + 1 + keys).saturating_sub(queries) } else { keys };
        end.saturating_sub(self.window)..end
    }
}

/// Where maxima start. It is finite, so that a hidden score's distance below it is never NaN.
pub(super) fn lowest<T: Real>() -> T {
    T::either(f32::MIN.into(), f64::MIN)
}

/// What turns weights that add up to `total` into shares. With nothing to attend to, that is 0.
pub(super) fn share<T: Real>(total: T) -> T {
    if total == T::ZERO { T::ZERO } else { T::ONE / total }
}
