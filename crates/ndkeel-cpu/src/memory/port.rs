//! Lets a kernel that computes on contiguous rows of one dtype read and write any operand.
#![allow(unsafe_code)]

use ndkeel_core::DType;

use crate::loops::copy::{Copier, Strided, copier};
use crate::loops::{LANES, Loop, converter};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::scratch::Scratch;
use crate::simd::Level;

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
    fn matrix(&self, offset: isize) -> Strided {
        let start = self.start.at(offset * isize::from(self.size));
        Strided { start, down: self.down, across: self.across }
    }

    /// Where the kernel finds, or is to put, the tile at `offset`, and the pitch of its rows.
    #[inline]
    pub(crate) fn place(
        &self,
        staging: Staging,
        offset: isize,
        columns: usize,
    ) -> (*mut u8, isize) {
        match self.is_direct() {
            true => (self.matrix(offset).start, self.down),
            false => (staging.tile, columns as isize),
        }
    }

    /// Fetches the tile at `offset`.
    ///
    /// # Safety
    ///
    /// The tile lies within the operand, which is readable, and `staging` is this port's and is
    /// large enough. Nothing writes either while the result lives.
    #[inline]
    pub(crate) unsafe fn load<'a>(
        &self,
        staging: Staging,
        offset: isize,
        rows: usize,
        columns: usize,
    ) -> Rows<'a> {
        let (start, pitch) = self.place(staging, offset, columns);
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_direct() && columns > 0 {
                self.transfer(staging, offset, rows, columns, true);
            }
            Rows::new(start, pitch, self.inner_size.into(), [rows, columns])
        }
    }

    /// Has `fill` compute the tile at `offset`, and delivers it.
    ///
    /// # Safety
    ///
    /// As for [`store`](Self::store).
    #[inline]
    pub(crate) unsafe fn write(
        &self,
        staging: Staging,
        offset: isize,
        [rows, columns]: [usize; 2],
        fill: impl FnOnce(RowsMut<'_>),
    ) {
        let (start, pitch) = self.place(staging, offset, columns);
        // SAFETY: the caller's promise, and an output does not overlap itself.
        unsafe {
            fill(RowsMut::new(start, pitch, self.inner_size.into(), [rows, columns]));
            self.store(staging, offset, rows, columns);
        }
    }

    /// Delivers the tile that the kernel has put in its [`place`](Self::place).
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
            let copy = |tile| match (inward, Strided::packed(tile, columns)) {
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
