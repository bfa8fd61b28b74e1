//! The leading axes along which an op repeats, walked for several operands at once.

use smallvec::SmallVec;

/// Axes with their extents and each of `N` operands' strides, outermost first. Axes that step as
/// one are merged, so those of real programs fit inline.
#[derive(Clone, Debug, Default)]
pub(super) struct Batch<const N: usize>(SmallVec<[(usize, [isize; N]); 4]>);

impl<const N: usize> Batch<N> {
    /// Adds an axis inside the others.
    #[inline]
    pub(super) fn push(&mut self, extent: usize, strides: [isize; N]) {
        match self.0.last_mut() {
            _ if extent == 1 => {}
            Some(last) if last.1 == strides.map(|stride| stride.wrapping_mul(extent as isize)) => {
                *last = (last.0 * extent, strides);
            }
            _ => self.0.push((extent, strides)),
        }
    }

    /// Removes the innermost axis if `wanted` says so of its strides.
    pub(super) fn pop_if(
        &mut self,
        wanted: impl Fn([isize; N]) -> bool,
    ) -> Option<(usize, [isize; N])> {
        self.0.last().is_some_and(|axis| wanted(axis.1)).then(|| self.0.pop())?
    }

    /// Exchanges two operands.
    pub(super) fn swap(&mut self, first: usize, second: usize) {
        self.0.iter_mut().for_each(|axis| axis.1.swap(first, second));
    }

    /// Whether an operand is the same at every index.
    pub(super) fn is_still(&self, operand: usize) -> bool {
        self.0.iter().all(|axis| axis.1[operand] == 0)
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    /// Each operand's offset at an index, counted in row-major order.
    #[inline]
    pub(super) fn offsets(&self, mut index: usize) -> [isize; N] {
        let mut offsets = [0; N];
        for &(extent, strides) in self.0.iter().rev() {
            let along;
            (index, along) =
                if index < extent { (0, index) } else { (index / extent, index % extent) };
            for (offset, stride) in offsets.iter_mut().zip(strides) {
                *offset += along as isize * stride;
            }
        }
        offsets
    }
}
