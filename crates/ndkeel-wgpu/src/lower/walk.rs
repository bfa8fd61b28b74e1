//! Axes that several operands step through together, reduced to as few as possible, since a kernel
//! pays a division for each but the last.

use smallvec::SmallVec;

/// There is always at least one axis. Axis 0 is the innermost.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    operands: usize,
    /// For each axis its extent, and then each operand's stride in bytes.
    rows: SmallVec<[isize; 16]>,
}

impl Walk {
    /// The axes of `shape` in row-major order, where `stride(operand, axis)` is in bytes.
    pub(crate) fn new(
        shape: &[usize],
        operands: usize,
        stride: impl Fn(usize, usize) -> isize,
    ) -> Self {
        Self::over((0..shape.len()).rev(), shape, operands, &stride)
    }

    /// The same axes in the order in which operand 0 lies in memory, for work that needs no order.
    pub(crate) fn unordered(
        shape: &[usize],
        operands: usize,
        stride: impl Fn(usize, usize) -> isize,
    ) -> Self {
        let mut axes: SmallVec<[usize; 8]> = (0..shape.len()).rev().collect();
        axes.sort_by_key(|&axis| stride(0, axis).unsigned_abs());
        Self::over(axes.into_iter(), shape, operands, &stride)
    }

    fn over(
        innermost_first: impl Iterator<Item = usize>,
        shape: &[usize],
        operands: usize,
        stride: &dyn Fn(usize, usize) -> isize,
    ) -> Self {
        let mut walk = Self { operands, rows: SmallVec::new() };
        for axis in innermost_first.filter(|&axis| shape[axis] != 1) {
            let continues = |&last: &usize| {
                let extent = walk.extent(last) as isize;
                (0..operands)
                    .all(|k| walk.stride(k, last).checked_mul(extent) == Some(stride(k, axis)))
            };
            match walk.rank().checked_sub(1).filter(continues) {
                Some(last) => walk.rows[last * (operands + 1)] *= shape[axis] as isize,
                None => {
                    walk.rows.push(shape[axis] as isize);
                    walk.rows.extend((0..operands).map(|k| stride(k, axis)));
                }
            }
        }
        if walk.rows.is_empty() {
            walk.rows.resize(operands + 1, 0);
            walk.rows[0] = 1;
        }
        walk
    }

    pub(crate) fn rank(&self) -> usize {
        self.rows.len() / self.pitch()
    }

    /// The number of positions.
    pub(crate) fn len(&self) -> usize {
        (0..self.rank()).map(|axis| self.extent(axis)).product()
    }

    pub(crate) fn extent(&self, axis: usize) -> usize {
        self.rows[axis * self.pitch()] as usize
    }

    /// In bytes.
    pub(crate) fn stride(&self, operand: usize, axis: usize) -> isize {
        self.rows[axis * self.pitch() + 1 + operand]
    }

    /// Makes one axis take `extent` steps, each `factor` times as long as before.
    pub(crate) fn restep(&mut self, axis: usize, extent: usize, factor: usize) {
        let pitch = self.pitch();
        let row = &mut self.rows[axis * pitch..][..pitch];
        row[0] = extent as isize;
        row[1..].iter_mut().for_each(|stride| *stride *= factor as isize);
    }

    pub(super) fn pitch(&self) -> usize {
        self.operands + 1
    }

    pub(super) fn words(&self) -> impl Iterator<Item = u32> {
        self.rows.iter().map(|&value| value as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_the_axes_that_every_operand_steps_through_evenly() {
        let strides = [[48, 48, 16, 4], [0, 0, 0, 4]];
        let walk = Walk::new(&[2, 1, 3, 4], 2, |operand, axis| strides[operand][axis]);
        assert_eq!(walk.words().collect::<Vec<_>>(), [4, 4, 4, 6, 16, 0]);
        assert_eq!(Walk::unordered(&[2, 3], 1, |_, axis| [4, 8][axis]).rank(), 1);
        assert_eq!(Walk::new(&[], 1, |_, _| 0).len(), 1);
    }
}
