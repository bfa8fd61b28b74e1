//! The checked view of strided memory, through which an op's own code is safe.
//!
//! A tile carries its dtype as a value rather than a type, so that the kernel which hands it out is
//! compiled once for all dtypes. Every method panics rather than reach outside it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use ndkeel_core::{DType, Element};

use crate::simd::Level;
use crate::simd::copy::{Streaming, Strided, copier};

/// A matrix to be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile<'a> {
    at: Strided,
    dtype: DType,
    shape: [usize; 2],
    life: PhantomData<&'a [u8]>,
}

/// A matrix to be written, in which no element comes twice.
#[derive(Debug)]
pub(crate) struct TileMut<'a>(Tile<'a>);

impl<'a> Tile<'a> {
    /// # Safety
    ///
    /// Every element is aligned and readable, and nothing writes it during `'a`.
    #[inline(always)]
    pub(crate) unsafe fn new(at: Strided, dtype: DType, shape: [usize; 2]) -> Self {
        // An empty operand has no address of its own, but its rows need one.
        let nowhere = Strided { start: std::ptr::dangling_mut::<u64>().cast(), down: 0, across: 1 };
        Self { at: if shape[1] == 0 { nowhere } else { at }, dtype, shape, life: PhantomData }
    }

    /// Rows one after another, from the start of a buffer.
    #[inline]
    pub(crate) fn in_bytes(buffer: &'a [u8], dtype: DType, shape: [usize; 2]) -> Self {
        let at = rows_in(std::ptr::from_ref(buffer).cast_mut(), dtype, shape);
        // SAFETY: that has been checked, and the buffer is borrowed.
        unsafe { Self::new(at, dtype, shape) }
    }

    #[inline]
    pub(crate) fn of<T: Element + Pod>(buffer: &'a [T], shape: [usize; 2]) -> Self {
        Self::in_bytes(cast_slice(buffer), T::DTYPE, shape)
    }

    #[inline]
    pub(crate) fn zeros(dtype: DType, shape: [usize; 2]) -> Self {
        Self::in_bytes(cast_slice(&[0u64]), dtype, [1, 1]).broadcast(shape)
    }

    #[inline]
    pub(crate) fn zeroed(self) -> Self {
        Self::zeros(self.dtype, self.shape)
    }

    #[inline(always)]
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// For an inner loop that keeps within the shape.
    #[inline(always)]
    pub(crate) fn strided(&self) -> Strided {
        self.at
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> [usize; 2] {
        self.shape
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.shape[0]
    }

    #[inline(always)]
    pub(crate) fn columns(&self) -> usize {
        self.shape[1]
    }

    /// The elements from one row to the next, and from one column to the next.
    #[inline(always)]
    pub(crate) fn steps(&self) -> [isize; 2] {
        [self.at.down, self.at.across]
    }

    /// Whether each row is contiguous, and so can be had as a slice.
    #[inline(always)]
    pub(crate) fn has_rows(&self) -> bool {
        (self.at.across == 1) | (self.columns() <= 1)
    }

    #[inline(always)]
    pub(crate) fn row<T: Pod>(&self, row: usize) -> &'a [T] {
        // SAFETY: the promise of `new`, for a row that `row_start` has checked.
        unsafe { from_raw_parts(self.row_start(row), self.columns()) }
    }

    /// A row, whatever its elements.
    #[inline]
    pub(crate) fn bytes(&self, row: usize) -> &'a [u8] {
        assert!(row < self.rows() && self.has_rows());
        // SAFETY: the promise of `new`.
        unsafe { from_raw_parts(self.address(row, 0), self.columns() * self.dtype.size()) }
    }

    #[inline(always)]
    pub(crate) fn get<T: Pod>(&self, row: usize, column: usize) -> T {
        // SAFETY: the promise of `new`, for an element that `element` has checked.
        unsafe { *self.element(row, column) }
    }

    /// An int32 or an int64 of the first row.
    #[inline]
    pub(crate) fn integer(&self, column: usize) -> i64 {
        if self.dtype.size() == 4 { self.get::<i32>(0, column).into() } else { self.get(0, column) }
    }

    /// A float of any dtype. This is slow.
    pub(crate) fn float(&self, row: usize, column: usize) -> f64 {
        match self.dtype {
            DType::F16 => self.get::<f16>(row, column).into(),
            DType::BF16 => self.get::<bf16>(row, column).into(),
            DType::F32 => self.get::<f32>(row, column).into(),
            _ => self.get(row, column),
        }
    }

    #[inline]
    pub(crate) fn some_rows(self, rows: Range<usize>) -> Self {
        self.part(rows, 0..self.columns())
    }

    #[inline]
    pub(crate) fn some_columns(self, columns: Range<usize>) -> Self {
        self.part(0..self.rows(), columns)
    }

    /// Repeats a lone row or column.
    #[inline]
    pub(crate) fn broadcast(self, shape: [usize; 2]) -> Self {
        assert!((0..2).all(|n| self.shape[n] == 1 || self.shape[n] == shape[n]));
        let [down, across] = [0, 1].map(|n| if self.shape[n] == 1 { 0 } else { self.steps()[n] });
        // SAFETY: they are its own elements.
        unsafe { Self::new(Strided { down, across, ..self.at }, self.dtype, shape) }
    }

    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows() && columns.end <= self.columns());
        let at = Strided { start: self.address(rows.start, columns.start), ..self.at };
        // SAFETY: they are some of its own elements.
        unsafe { Self::new(at, self.dtype, [rows.len(), columns.len()]) }
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        // SAFETY: they are its own elements.
        unsafe { Self::new(self.at.transposed(), self.dtype, [self.columns(), self.rows()]) }
    }

    /// The main diagonal, as a row.
    #[inline]
    pub(crate) fn diagonal(self) -> Self {
        let at = Strided { across: self.at.down + self.at.across, ..self.at };
        // SAFETY: they are some of its own elements.
        unsafe { Self::new(at, self.dtype, [1, self.rows().min(self.columns())]) }
    }

    /// Whether contiguous rows follow each other with no gap.
    #[inline]
    pub(crate) fn is_packed(&self) -> bool {
        self.has_rows() && (self.rows() == 1 || self.at.down == self.columns() as isize)
    }

    /// A packed tile as one row.
    #[inline]
    pub(crate) fn flat(self) -> Self {
        self.reshaped([1, self.rows() * self.columns()])
    }

    /// The first elements of a packed tile, in another shape.
    #[inline]
    pub(crate) fn reshaped(self, shape: [usize; 2]) -> Self {
        assert!(self.is_packed() && shape[0].strict_mul(shape[1]) <= self.rows() * self.columns());
        // SAFETY: they are its own elements.
        unsafe { Self::new(Strided::packed(self.at.start, shape[1]), self.dtype, shape) }
    }

    /// For a prefetch, or for another tile. It need not be within this one.
    #[inline(always)]
    pub(crate) fn address(&self, row: usize, column: usize) -> *mut u8 {
        let down = (row as isize).wrapping_mul(self.at.down);
        let offset = down.wrapping_add((column as isize).wrapping_mul(self.at.across));
        self.at.start.wrapping_offset(offset.wrapping_mul(self.dtype.size() as isize))
    }

    #[inline(always)]
    fn row_start<T: Pod>(&self, row: usize) -> *mut T {
        assert!((size_of::<T>() == self.dtype.size()) & self.has_rows() && row < self.rows());
        self.at.start.cast::<T>().wrapping_offset(row as isize * self.at.down)
    }

    #[inline(always)]
    fn element<T: Pod>(&self, row: usize, column: usize) -> *mut T {
        assert!(
            size_of::<T>() == self.dtype.size() && row < self.rows() && column < self.columns()
        );
        self.at.at(row, column)
    }
}

impl<'a> TileMut<'a> {
    /// # Safety
    ///
    /// As for [`Tile::new`]. Every element is also writable and in one place only, and nothing else
    /// uses it during `'a`.
    #[inline(always)]
    pub(crate) unsafe fn new(at: Strided, dtype: DType, shape: [usize; 2]) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Tile::new(at, dtype, shape) })
    }

    /// Rows one after another, from the start of a buffer.
    #[inline]
    pub(crate) fn in_bytes(buffer: &'a mut [u8], dtype: DType, shape: [usize; 2]) -> Self {
        // SAFETY: `rows_in` checks them, and the buffer is borrowed.
        unsafe { Self::new(rows_in(buffer, dtype, shape), dtype, shape) }
    }

    #[inline]
    pub(crate) fn of<T: Element + Pod>(buffer: &'a mut [T], shape: [usize; 2]) -> Self {
        Self::in_bytes(cast_slice_mut(buffer), T::DTYPE, shape)
    }

    /// The same for a kernel that knows only the size of an element.
    #[inline]
    pub(crate) fn packed(buffer: &'a mut [u8], size: usize, shape: [usize; 2]) -> Self {
        let unsigned = [DType::U8, DType::U16, DType::U32, DType::U64];
        Self::in_bytes(buffer, unsigned[size.trailing_zeros() as usize], shape)
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> Tile<'_> {
        self.0
    }

    #[inline(always)]
    pub(crate) fn into_view(self) -> Tile<'a> {
        self.0
    }

    /// The same tile, lent for a while.
    #[inline(always)]
    pub(crate) fn lend(&mut self) -> TileMut<'_> {
        TileMut(self.0)
    }

    #[inline(always)]
    pub(crate) fn row<T: Pod>(&mut self, row: usize) -> &mut [T] {
        let [row] = self.several(row);
        row
    }

    /// `N` rows from `first` on.
    #[inline(always)]
    pub(crate) fn several<T: Pod, const N: usize>(&mut self, first: usize) -> [&mut [T]; N] {
        // SAFETY: the promise of `new`, for different rows that `row_start` has checked.
        std::array::from_fn(|n| unsafe {
            from_raw_parts_mut(self.0.row_start(first + n), self.0.columns())
        })
    }

    /// A row, whatever its elements.
    #[inline]
    pub(crate) fn bytes(&mut self, row: usize) -> &mut [u8] {
        assert!(row < self.0.rows() && self.0.has_rows());
        // SAFETY: the promise of `new`.
        unsafe {
            from_raw_parts_mut(self.0.address(row, 0), self.0.columns() * self.0.dtype.size())
        }
    }

    #[inline(always)]
    pub(crate) fn at<T: Pod>(&mut self, row: usize, column: usize) -> &mut T {
        // SAFETY: the promise of `new`, for an element that `element` has checked.
        unsafe { &mut *self.0.element(row, column) }
    }

    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self(self.0.part(rows, columns))
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        Self(self.0.transposed())
    }

    #[inline]
    pub(crate) fn diagonal(self) -> Self {
        Self(self.0.diagonal())
    }

    #[inline]
    pub(crate) fn flat(self) -> Self {
        Self(self.0.flat())
    }

    #[inline]
    pub(crate) fn reshaped(self, shape: [usize; 2]) -> Self {
        Self(self.0.reshaped(shape))
    }

    #[inline]
    pub(crate) fn split_at_row(self, row: usize) -> (Self, Self) {
        (Self(self.0.some_rows(0..row)), Self(self.0.some_rows(row..self.0.rows())))
    }

    /// Copies a tile of the same size and shape.
    #[inline]
    pub(crate) fn copy_from(&mut self, level: Level, from: Tile<'_>) {
        let (Tile { at, shape: [rows, columns], .. }, size) = (self.0, self.0.dtype.size());
        assert!(from.dtype.size() == size && from.shape == [rows, columns]);
        if rows > 0 && columns > 0 {
            // SAFETY: both have that shape, and nothing else uses this one's elements.
            unsafe { copier(level, size)(&at, &from.at, rows, columns) };
        }
    }

    /// Copies contiguous rows past the cache. Nothing can read them before the fence.
    pub(crate) fn stream_from(mut self, streaming: &Streaming, from: Tile<'_>) {
        for row in 0..self.0.rows() {
            // SAFETY: the tile is given up, and the fence comes before its kernel returns.
            unsafe { streaming.copy(self.bytes(row), from.bytes(row)) };
        }
    }
}

/// Rows at the start of a buffer, which must be aligned and hold them.
#[inline]
fn rows_in(buffer: *mut [u8], dtype: DType, [rows, columns]: [usize; 2]) -> Strided {
    let bytes = rows.strict_mul(columns).strict_mul(dtype.size());
    assert!(bytes <= buffer.len() && (bytes == 0 || buffer.addr() & (dtype.size() - 1) == 0));
    Strided::packed(buffer.cast(), columns)
}

/// Tiles of one shape that lie at equal distances.
#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub(super) first: Tile<'a>,
    pub(super) step: isize,
    pub(super) len: usize,
}

impl<'a> Stack<'a> {
    #[inline(always)]
    pub(crate) fn layer(&self, n: usize) -> Tile<'a> {
        assert!(n < self.len);
        self.part(n..n + 1).first
    }

    #[inline(always)]
    pub(crate) fn part(self, layers: Range<usize>) -> Self {
        assert!(layers.end <= self.len);
        let Tile { at, dtype, .. } = self.first;
        let start =
            at.start.wrapping_offset(layers.start as isize * self.step * dtype.size() as isize);
        Self {
            first: Tile { at: Strided { start, ..at }, ..self.first },
            len: layers.len(),
            ..self
        }
    }

    /// The same row of each layer.
    #[inline]
    pub(crate) fn across(&self, row: usize) -> Tile<'a> {
        let Tile { at, dtype, shape: [_, columns], .. } = self.first.some_rows(row..row + 1);
        // SAFETY: they are some of its own elements.
        unsafe { Tile::new(Strided { down: self.step, ..at }, dtype, [self.len, columns]) }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The elements from one layer to the next.
    #[inline(always)]
    pub(crate) fn step(&self) -> isize {
        self.step
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_tile_gives_its_own_elements_and_nothing_else() {
        let mut values: [u16; 12] = std::array::from_fn(|n| n as u16);
        let all = TileMut::packed(cast_slice_mut(&mut values), 2, [3, 4]).into_view();
        let tile = all.part(1..3, 1..4);
        assert_eq!([tile.row::<u16>(0), tile.row(1)], [[5, 6, 7], [9, 10, 11]]);
        assert_eq!([tile.transposed().get::<u16>(2, 0), tile.diagonal().get(0, 1)], [7, 10]);
        let refused: [fn(Tile<'_>); 6] = [
            |tile| _ = tile.row::<u16>(2),
            |tile| _ = tile.row::<u32>(0),
            |tile| _ = tile.get::<u16>(0, 3),
            |tile| _ = tile.transposed().row::<u16>(0),
            |tile| _ = tile.part(0..1, 2..4),
            |tile| _ = tile.flat(),
        ];
        assert!(refused.iter().all(|misuse| catch_unwind(|| misuse(tile)).is_err()));
    }

    #[test]
    fn a_copy_follows_any_strides() {
        for (level, [rows, columns]) in
            Level::all().flat_map(|level| [[1, 1], [3, 5], [9, 11], [4, 33]].map(|it| (level, it)))
        {
            let (mut from, mut to): (Vec<u32>, _) =
                ((0..rows as u32 * columns as u32).collect(), vec![0u32; rows * columns]);
            let from = TileMut::packed(cast_slice_mut(&mut from), 4, [rows, columns]).into_view();
            let mut tile = TileMut::packed(cast_slice_mut(&mut to), 4, [columns, rows]);
            tile.copy_from(level, from.transposed());
            let expected = (0..to.len()).map(|n| (n % rows * columns + n / rows) as u32);
            assert!(to.iter().copied().eq(expected));
        }
    }
}
