//! A job's operands as matrices. Axes are counted from the last, as broadcasting lines them up.

use super::matrix::Matrix;
use crate::memory::operand::Operand;

impl Operand<'_> {
    /// The extent of an axis, counted from 1 at the last. Missing axes broadcast.
    #[inline]
    pub(super) fn extent(&self, back: usize) -> usize {
        self.view.rank().checked_sub(back).map_or(1, |axis| self.shape()[axis])
    }

    /// The stride of an axis, counted from 1 at the last. It is zero where the operand broadcasts.
    #[inline]
    pub(super) fn stride(&self, back: usize) -> isize {
        if self.extent(back) == 1 { 0 } else { self.view.strides()[self.view.rank() - back] }
    }

    /// The matrix over two axes, counted from 1 at the last. Zero stands for an added axis.
    #[inline]
    pub(super) fn matrix(&self, rows: usize, columns: usize) -> Matrix {
        let stride = |back| if back == 0 { 0 } else { self.stride(back) };
        Matrix {
            start: self.start.0,
            dtype: self.dtype,
            row: stride(rows),
            column: stride(columns),
        }
    }

    /// The one stride with which the last `count` axes can be walked, if there is one.
    pub(super) fn merged_stride(&self, count: usize) -> Option<isize> {
        let mut long = (1..=count).filter(|&back| self.extent(back) > 1).peekable();
        let step = long.peek().map_or(1, |&back| self.stride(back));
        let next = |reach: isize, back| {
            (self.stride(back) == reach).then(|| reach.wrapping_mul(self.extent(back) as isize))
        };
        long.try_fold(step, next).map(|_| step)
    }
}
