//! Untyped matrices, so that everything above the inner loops is compiled once for all dtypes.
#![allow(unsafe_code)]

use ndkeel_core::{DType, Element, bf16, f16};

/// The address of a matrix's first element, and its steps in elements. It has no extents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub start: *mut u8,
    pub dtype: DType,
    /// From one row to the next.
    pub row: isize,
    /// From one column to the next.
    pub column: isize,
}

// SAFETY: it is only an address. Every use is unsafe, under the contract of `Kernel::run`.
unsafe impl Send for Matrix {}
// SAFETY: as for `Send`.
unsafe impl Sync for Matrix {}

impl Matrix {
    /// Contiguous rows that start `pitch` elements apart.
    pub(super) fn rows(start: *mut u8, dtype: DType, pitch: usize) -> Self {
        Self { start, dtype, row: pitch as isize, column: 1 }
    }

    /// A buffer as such rows.
    pub(super) fn of<T: Element>(buffer: &mut [T], pitch: usize) -> Self {
        Self::rows(buffer.as_mut_ptr().cast(), T::DTYPE, pitch)
    }

    /// The same matrix, `elements` further on in memory.
    #[inline(always)]
    pub(super) fn shifted(self, elements: isize) -> Self {
        let bytes = elements.wrapping_mul(self.dtype.size() as isize);
        Self { start: self.start.wrapping_offset(bytes), ..self }
    }

    /// What lies from this element down and to the right.
    #[inline(always)]
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        self.shifted(row as isize * self.row + column as isize * self.column)
    }

    #[inline(always)]
    pub(super) fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    /// The address of an element, whose size must be that of `T`.
    #[inline(always)]
    pub(super) fn element<T>(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.row + column as isize * self.column;
        self.start.cast::<T>().wrapping_offset(offset)
    }

    /// Its first element, which must be readable and a float. This is slow.
    pub(super) unsafe fn value(self) -> f64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                DType::F16 => self.start.cast::<f16>().read().into(),
                DType::BF16 => self.start.cast::<bf16>().read().into(),
                DType::F32 => self.start.cast::<f32>().read().into(),
                _ => self.start.cast::<f64>().read(),
            }
        }
    }

    /// Whether vectors of `dtype` can be loaded from its rows, and stored there.
    #[inline(always)]
    pub(super) fn has_rows_of(self, dtype: DType) -> bool {
        self.dtype == dtype && self.column == 1
    }
}

/// A matrix cut into panels of adjacent columns, each with contiguous rows. Plain rows are the
/// case in which the panels lie side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels {
    /// The first panel.
    pub first: Matrix,
    /// The elements from one panel to the next.
    pub step: usize,
}

impl Panels {
    /// The address of a column's first element, in panels `width` wide.
    #[inline(always)]
    pub(super) fn column<T>(self, column: usize, width: usize) -> *mut T {
        self.first.start.cast::<T>().wrapping_add(column / width * self.step + column % width)
    }

    /// What lies from a row down and from a panel on.
    #[inline(always)]
    pub(super) fn at(self, row: usize, panel: usize) -> Self {
        Self { first: self.first.at(row, 0).shifted((panel * self.step) as isize), ..self }
    }
}
