//! Lets a kernel that computes on contiguous rows of one dtype read and write any operand.
#![allow(unsafe_code)]

use ndkeel_core::DType;

use crate::loops::copy::{Copier, Matrix, copier};
use crate::loops::{LANES, Loop, converter};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::Scratch;
use crate::simd::Level;

/// Rows that are each contiguous. The pitch is in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub(crate) start: *mut u8,
    pub(crate) pitch: isize,
}

impl Rows {
    #[inline(always)]
    pub(crate) fn row<T>(self, row: usize) -> *mut T {
        self.start.cast::<T>().wrapping_offset(row as isize * self.pitch)
    }
}

/// The two tiles through which a [`Port`] brings an operand that it cannot use in place.
#[derive(Clone, Copy)]
pub(crate) struct Staging {
    /// In the operand's dtype.
    raw: *mut u8,
    /// In the kernel's dtype.
    tile: *mut u8,
}

impl Staging {
    /// Enough for a port that is direct.
    pub(crate) const NONE: Self = Self { raw: std::ptr::null_mut(), tile: std::ptr::null_mut() };
}

/// An operand, seen as tiles of rows and columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    start: Ptr,
    down: isize,
    across: isize,
    copy: Copier,
    convert: Option<Loop>,
    /// The bytes in an element of the operand.
    size: u8,
    /// The bytes in an element as the kernel has it.
    inner_size: u8,
}

impl Port {
    /// For reading `operand` as `dtype`, given its steps down and across a tile.
    #[inline]
    pub(crate) fn reader(
        level: Level,
        operand: &Operand<'_>,
        dtype: DType,
        steps: [isize; 2],
    ) -> Self {
        let convert = differ(operand.dtype, dtype).then(|| converter(level, operand.dtype, dtype));
        Self::new(level, operand, dtype, steps, convert)
    }

    /// For writing values of `dtype` to `operand`, given its steps down and across a tile.
    #[inline]
    pub(crate) fn writer(
        level: Level,
        operand: &Operand<'_>,
        dtype: DType,
        steps: [isize; 2],
    ) -> Self {
        let convert = differ(operand.dtype, dtype).then(|| converter(level, dtype, operand.dtype));
        Self::new(level, operand, dtype, steps, convert)
    }

    #[inline]
    fn new(
        level: Level,
        operand: &Operand<'_>,
        dtype: DType,
        [down, across]: [isize; 2],
        convert: Option<Loop>,
    ) -> Self {
        let (size, inner_size) = (operand.dtype.size(), dtype.size() as u8);
        let copy = copier(level, size);
        Self { start: operand.start, down, across, copy, convert, size: size as u8, inner_size }
    }

    /// Whether the kernel works on the operand's own memory.
    #[inline]
    pub(crate) fn is_direct(&self) -> bool {
        self.across == 1 && self.convert.is_none()
    }

    /// The bytes of each tile of a [`Staging`].
    #[inline]
    fn tiles(&self, elements: usize) -> [usize; 2] {
        let sizes = [(self.convert.is_some(), self.size), (!self.is_direct(), self.inner_size)];
        let bytes = |(needed, size): (bool, u8)| {
            elements.saturating_mul(usize::from(needed) * usize::from(size))
        };
        [bytes(sizes[0]), bytes(sizes[1])]
    }

    /// The scratch bytes that [`stage`](Self::stage) takes.
    #[inline]
    pub(crate) fn room(&self, elements: usize) -> usize {
        let [raw, tile] = self.tiles(elements);
        Scratch::room::<u8>(raw).saturating_add(Scratch::room::<u8>(tile))
    }

    /// Sets memory aside for tiles of up to `elements`.
    #[inline]
    pub(crate) fn stage(&self, scratch: &mut Scratch<'_>, elements: usize) -> Staging {
        if self.is_direct() {
            return Staging::NONE;
        }
        let [raw, tile] = self.tiles(elements);
        Staging { raw: scratch.take(raw).as_mut_ptr(), tile: scratch.take(tile).as_mut_ptr() }
    }

    #[inline]
    fn matrix(&self, offset: isize) -> Matrix {
        let start = self.start.at(offset * isize::from(self.size));
        Matrix { start, down: self.down, across: self.across }
    }

    /// Where the kernel finds, or is to put, the tile at `offset`.
    #[inline]
    pub(crate) fn rows(&self, staging: Staging, offset: isize, columns: usize) -> Rows {
        match self.is_direct() {
            true => Rows { start: self.matrix(offset).start, pitch: self.down },
            false => Rows { start: staging.tile, pitch: columns as isize },
        }
    }

    /// Fetches the tile at `offset`.
    ///
    /// # Safety
    ///
    /// The tile lies within the operand, which is readable, and `staging` is this port's and is
    /// large enough.
    #[inline]
    pub(crate) unsafe fn load(
        &self,
        staging: Staging,
        offset: isize,
        rows: usize,
        columns: usize,
    ) -> Rows {
        if !self.is_direct() && columns > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.transfer(staging, offset, rows, columns, true) };
        }
        self.rows(staging, offset, columns)
    }

    /// Delivers the tile that the kernel has put in [`rows`](Self::rows).
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load), and the tile is the caller's to write.
    #[inline]
    pub(crate) unsafe fn store(
        &self,
        staging: Staging,
        offset: isize,
        rows: usize,
        columns: usize,
    ) {
        if !self.is_direct() {
            // SAFETY: the caller's promise.
            unsafe { self.transfer(staging, offset, rows, columns, false) };
        }
    }

    unsafe fn transfer(
        &self,
        staging: Staging,
        offset: isize,
        rows: usize,
        columns: usize,
        inward: bool,
    ) {
        let outer = self.matrix(offset);
        // SAFETY: all three are valid for `rows` by `columns`, and the tiles overlap nothing.
        unsafe {
            let copy = |tile| match (inward, Matrix::packed(tile, columns)) {
                (true, tile) => (self.copy)(&tile, &outer, rows, columns),
                (false, tile) => (self.copy)(&outer, &tile, rows, columns),
            };
            let Some(converter) = self.convert else { return copy(staging.tile) };
            let convert = |raw: *mut u8, tile: *mut u8, len| match inward {
                true => converter.unary(tile, raw, len),
                false => converter.unary(raw, tile, len),
            };
            if self.across == 1 && (rows == 1 || self.down == columns as isize) {
                convert(outer.start, staging.tile, rows * columns);
            } else if self.across == 1 && columns >= LANES {
                for row in 0..rows {
                    let raw = outer.start.offset(row as isize * self.down * isize::from(self.size));
                    convert(
                        raw,
                        staging.tile.add(row * columns * usize::from(self.inner_size)),
                        columns,
                    );
                }
            } else if inward {
                copy(staging.raw);
                convert(staging.raw, staging.tile, rows * columns);
            } else {
                convert(staging.raw, staging.tile, rows * columns);
                copy(staging.raw);
            }
        }
    }
}

/// Whether converting changes any bits.
#[inline]
fn differ(a: DType, b: DType) -> bool {
    a != b && !(a.is_integer() && b.is_integer() && a.size() == b.size())
}
