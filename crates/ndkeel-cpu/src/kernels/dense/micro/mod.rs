//! The inner loops, and the table through which the untyped code above reaches them.
//!
//! # Safety
//!
//! Every function here needs a processor with its vector's instruction set, which
//! [`Routines::new`] sees to, and matrices that are valid over the extents it is given.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod copy;
mod depthwise;
mod dot;
mod gather;
mod tile;
mod winograd;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndkeel_core::{DType, Element};

pub(super) use self::depthwise::{Convolve, Plane};
use self::gather::LoadAny;
pub(super) use self::gather::{Fold, Patches, PlaneReader, STENCIL_CHANNELS, StencilCall};
pub(super) use self::tile::{Ahead, Block, DEPTH_BLOCK, TILE_ROWS};
use self::winograd::Transforms;
use super::matrix::{Matrix, Panels};
use crate::simd::{Level, Native, Number, Simd, Stored, Vector, dispatch};

/// The inner loops for one type of sum on one instruction set.
pub(super) struct Routines {
    /// The type of the sums.
    pub dtype: DType,
    pub lanes: usize,
    /// The columns of a panel.
    pub panel: usize,
    one: fn() -> *const u8,
    native: Readers,
    /// For float16 and bfloat16.
    halves: Option<[Readers; 2]>,
    pub row_times_columns: unsafe fn(&Block),
    pub dots: unsafe fn(&Matrix, [usize; 2], *const u8, *mut u8),
    pub patches: unsafe fn(&Patches<'_>, PlaneReader),
    pub stencil: unsafe fn(&StencilCall<'_>, PlaneReader),
    /// For strides of one and of two.
    pub depthwise: Option<[Convolve; 2]>,
    pub winograd: Transforms,
}

/// The inner loops that read one stored type.
pub(super) struct Readers {
    pub multiply: unsafe fn(&Block),
    copy: unsafe fn(&Matrix, [usize; 2], &Panels),
    pub load_any: LoadAny,
}

impl Routines {
    /// The loops that sum operands of `dtype`: a float, int32 or int64.
    pub(super) fn new(level: Level, dtype: DType) -> &'static Self {
        dispatch!(level, Self::at(dtype))
    }

    fn at<S: Simd>(dtype: DType) -> &'static Self {
        match dtype {
            DType::I32 => &const { Self::of::<[i32; 4]>() },
            DType::I64 => &const { Self::of::<[i64; 1]>() },
            DType::F64 => &const { Self::of::<S::F64>() },
            _ => &const { Self::with_halves::<S::F32>() },
        }
    }

    const fn of<V: Vector>() -> Self {
        Self {
            dtype: V::Lane::DTYPE,
            lanes: V::LANES,
            panel: V::PANEL,
            one: || std::ptr::from_ref(V::Lane::ONE).cast(),
            native: Readers::of::<V, Native<V::Lane>>(),
            halves: None,
            row_times_columns: dot::row_times_columns::<V>,
            dots: dot::dots::<V>,
            patches: if const { V::Lane::DTYPE.is_float() } {
                gather::patches::<V>
            } else {
                |_, _| unreachable!()
            },
            stencil: if const { V::Lane::DTYPE.is_float() } {
                gather::stencil::<V>
            } else {
                |_, _| unreachable!()
            },
            depthwise: if const { gather::has_steps::<V>() } {
                Some([depthwise::plane::<V, 1>, depthwise::plane::<V, 2>])
            } else {
                None
            },
            winograd: Transforms::of::<V>(),
        }
    }

    const fn with_halves<V: Vector<Lane = f32>>() -> Self {
        let halves = [Readers::of::<V, f16>(), Readers::of::<V, bf16>()];
        Self { halves: Some(halves), ..Self::of::<V>() }
    }

    /// The loops that read `dtype`, which is the type of the sums or widens to it.
    #[inline]
    pub(super) fn reading(&self, dtype: DType) -> &Readers {
        match (dtype, &self.halves) {
            (DType::F16, Some([readers, _])) | (DType::BF16, Some([_, readers])) => readers,
            _ => &self.native,
        }
    }

    /// A matrix of ones, of any size.
    pub(super) fn ones(&self) -> Matrix {
        Matrix { start: (self.one)().cast_mut(), dtype: self.dtype, row: 0, column: 0 }
    }

    /// A matrix of zeros, of any size.
    pub(super) fn zeros(&self) -> Matrix {
        Matrix { start: std::ptr::from_ref(&0u64).cast_mut().cast(), ..self.ones() }
    }

    /// The panels that hold some columns.
    #[inline]
    pub(super) fn panels(&self, columns: usize) -> usize {
        (columns + self.panel - 1) >> self.panel.trailing_zeros()
    }

    /// Plain rows, seen as panels.
    #[inline]
    pub(super) fn side_by_side(&self, rows: Matrix) -> Panels {
        Panels { first: rows, step: self.panel }
    }

    /// Copies any matrix into panels of the type of the sums.
    #[inline]
    pub(super) unsafe fn pack(&self, from: Matrix, size: [usize; 2], to: Panels) {
        // An empty operand may have no memory at all.
        if size[0] > 0 && size[1] > 0 {
            (self.reading(from.dtype).copy)(&from, size, &to);
        }
    }

    /// Copies any matrix into contiguous rows of the type of the sums.
    #[inline]
    pub(super) unsafe fn read(&self, from: Matrix, size: [usize; 2], to: Matrix) {
        self.pack(from, size, self.side_by_side(to));
    }

    /// The matrix itself if it has contiguous rows of the type of the sums, or else its copy.
    #[inline]
    pub(super) unsafe fn as_rows(&self, from: Matrix, size: [usize; 2], spare: Matrix) -> Matrix {
        if from.has_rows_of(self.dtype) {
            return from;
        }
        self.read(from, size, spare);
        spare
    }

    /// Copies sums into any matrix, rounding if that is of half precision.
    pub(super) unsafe fn write(&self, from: Matrix, [rows, columns]: [usize; 2], to: Matrix) {
        match to.dtype {
            DType::F16 => narrow::<f16>(from, [rows, columns], to),
            DType::BF16 => narrow::<bf16>(from, [rows, columns], to),
            _ if to.column == 1 => self.read(from, [rows, columns], to),
            _ if to.row == 1 => self.read(from.transposed(), [columns, rows], to.transposed()),
            DType::F32 | DType::I32 => scatter::<u32>(from, [rows, columns], to),
            _ => scatter::<u64>(from, [rows, columns], to),
        }
    }
}

impl Readers {
    const fn of<V: Vector, S: Stored<V>>() -> Self {
        Self {
            multiply: tile::multiply::<V, S>,
            copy: copy::copy::<V, S>,
            load_any: gather::load_any::<V, S>,
        }
    }
}

/// Copies element by element between matrices whose elements have the size of `T`.
pub(super) unsafe fn scatter<T: Copy>(from: Matrix, [rows, columns]: [usize; 2], to: Matrix) {
    for row in 0..rows {
        for column in 0..columns {
            *to.element::<T>(row, column) = *from.element(row, column);
        }
    }
}

unsafe fn narrow<H: Copy + Default>(from: Matrix, [rows, columns]: [usize; 2], to: Matrix)
where
    [H]: HalfFloatSliceExt,
{
    const PIECE: usize = 64;
    let (mut wide, mut rounded) = ([0f32; PIECE], [H::default(); PIECE]);
    for row in 0..rows {
        for first in (0..columns).step_by(PIECE) {
            let len = PIECE.min(columns - first);
            let staged = Matrix::rows(wide.as_mut_ptr().cast(), from.dtype, 0);
            scatter::<f32>(from.at(row, first), [1, len], staged);
            rounded[..len].convert_from_f32_slice(&wide[..len]);
            let staged = Matrix::rows(rounded.as_mut_ptr().cast(), to.dtype, 0);
            scatter::<H>(staged, [1, len], to.at(row, first));
        }
    }
}
