//! Checked views of a tile of an operand, through which an op's own code is safe.
//!
//! The kernel that cuts a job into parts vouches once for each tile. Everything that it calls gets
//! slices. The views carry the size of their elements rather than a type, so that such a kernel is
//! compiled once for all dtypes.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;

/// Rows that are each contiguous, to be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows<'a> {
    start: *mut u8,
    /// The elements from one row to the next.
    pitch: isize,
    /// The bytes in an element.
    size: usize,
    rows: usize,
    columns: usize,
    life: PhantomData<&'a [u8]>,
}

/// Rows that are each contiguous and do not overlap, to be written.
#[derive(Debug)]
pub(crate) struct RowsMut<'a>(Rows<'a>);

impl<'a> Rows<'a> {
    /// # Safety
    ///
    /// Every element is aligned to its `size` and readable, and nothing writes it during `'a`.
    #[inline]
    pub(crate) unsafe fn new(
        start: *mut u8,
        pitch: isize,
        size: usize,
        [rows, columns]: [usize; 2],
    ) -> Self {
        // An empty operand has no address of its own.
        let nowhere = (std::ptr::dangling_mut::<u64>().cast(), 0);
        let (start, pitch) = if columns == 0 { nowhere } else { (start, pitch) };
        Self { start, pitch, size, rows, columns, life: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// It panics if there is no such row, or if `T` is not of the elements' size.
    #[inline(always)]
    pub(crate) fn row<T: Pod>(&self, row: usize) -> &'a [T] {
        // SAFETY: the promise of `new`, for a row that `start` has checked.
        unsafe { from_raw_parts(self.start(row), self.columns) }
    }

    #[inline(always)]
    fn start<T: Pod>(&self, row: usize) -> *mut T {
        assert!(size_of::<T>() == self.size && row < self.rows);
        self.start.cast::<T>().wrapping_offset(row as isize * self.pitch)
    }
}

impl RowsMut<'_> {
    /// # Safety
    ///
    /// Every element is aligned to its `size`, writable and in one row only, and nothing else uses
    /// it while this lives.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, pitch: isize, size: usize, shape: [usize; 2]) -> Self {
        // SAFETY: the caller's promise, and the inner view is never handed out.
        Self(unsafe { Rows::new(start, pitch, size, shape) })
    }

    /// As [`Rows::row`].
    #[inline(always)]
    pub(crate) fn row<T: Pod>(&mut self, row: usize) -> &mut [T] {
        let [row] = self.several(row);
        row
    }

    /// The bytes of a row, whatever its elements.
    #[inline]
    pub(crate) fn bytes(&mut self, row: usize) -> &mut [u8] {
        let Rows { start, pitch, size, rows, columns, .. } = self.0;
        assert!(row < rows);
        let start = start.wrapping_offset(row as isize * pitch * size as isize);
        // SAFETY: the promise of `new`.
        unsafe { from_raw_parts_mut(start, columns * size) }
    }

    /// `N` rows from `first` on.
    #[inline(always)]
    pub(crate) fn several<T: Pod, const N: usize>(&mut self, first: usize) -> [&mut [T]; N] {
        // SAFETY: the promise of `new`, for different rows that `start` has checked.
        std::array::from_fn(|n| unsafe {
            from_raw_parts_mut(self.0.start(first + n), self.0.columns)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_view_gives_its_own_rows_and_nothing_else() {
        let values = [0u16, 1, 2, 3, 4, 5];
        // SAFETY: the rows are 3..5 and 0..2 of `values`.
        let rows = unsafe { Rows::new(values.as_ptr().add(3).cast_mut().cast(), -3, 2, [2, 2]) };
        assert_eq!([rows.row::<u16>(0), rows.row(1)], [[3, 4], [0, 1]]);
        assert!(catch_unwind(|| rows.row::<u16>(2)).is_err());
        assert!(catch_unwind(|| rows.row::<u32>(0)).is_err());
    }
}
