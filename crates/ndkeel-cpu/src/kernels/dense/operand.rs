//! A job's operands as matrices. Axes are counted from the last, as broadcasting lines them up.

use ndkeel_core::DType;

use crate::memory::operand::Operand;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Running, Source};

/// What a kernel keeps of an input's matrices, which differ only in where they start.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub source: Source,
    pub steps: [isize; 2],
    pub shape: [usize; 2],
}

impl Matrix {
    /// The one over two axes, counted from 1 at the last. Zero stands for an added axis.
    #[inline]
    pub(super) fn of(input: &Input<'_>, rows: usize, columns: usize) -> Self {
        let (steps, shape) = ([rows, columns].map(|it| input.stride(it)), [rows, columns]);
        Self { source: input.source(), steps, shape: shape.map(|it| input.extent(it)) }
    }

    #[inline]
    pub(super) fn dtype(&self) -> DType {
        self.source.dtype()
    }

    #[inline]
    pub(super) fn transposed(self) -> Self {
        let Self { steps: [down, across], shape: [rows, columns], .. } = self;
        Self { steps: [across, down], shape: [columns, rows], ..self }
    }

    /// Whether each row is contiguous, and of this dtype.
    #[inline]
    pub(super) fn has_rows_of(&self, dtype: DType) -> bool {
        self.dtype() == dtype && (self.steps[1] == 1 || self.shape[1] <= 1)
    }

    #[inline(always)]
    pub(super) fn at<'a>(&self, running: Running<'a>, offset: isize) -> Tile<'a> {
        self.source.tile(running, offset, self.steps, self.shape)
    }
}

impl Operand<'_> {
    /// The extent of an axis, counted from 1 at the last. Missing axes broadcast.
    #[inline]
    pub(super) fn extent(&self, back: usize) -> usize {
        self.shape().get(self.view.rank().wrapping_sub(back)).copied().unwrap_or(1)
    }

    /// The stride of an axis, counted from 1 at the last. It is zero where the operand broadcasts.
    #[inline]
    pub(super) fn stride(&self, back: usize) -> isize {
        if self.extent(back) == 1 { 0 } else { self.view.strides()[self.view.rank() - back] }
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
