//! The microkernels of products and sliding windows, which count registers and addresses by hand.
//!
//! Each file has one loop, written once for any [`Vector`], and the safe method of [`Routines`] that
//! checks its tiles and calls it. Only the loops are generic, so all above them is compiled once.
//!
//! # Safety
//!
//! Every loop needs a processor with its vector's instruction set, which [`Routines::new`] sees to,
//! and matrices that are valid over the extents it is given, which its method sees to.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod copy;
mod depthwise;
mod dot;
mod gather;
mod panels;
mod patches;
mod scores;
mod stencil;
mod tile;
mod windows;
mod winograd;

use half::{bf16, f16};
use ndkeel_core::{DType, Element};

pub(crate) use self::panels::{Panels, PanelsMut};
pub(crate) use self::stencil::{Fold, Runs, STENCIL_CHANNELS};
pub(crate) use self::tile::{Addend, Ahead, DEPTH_BLOCK, TILE_ROWS};
pub(crate) use self::windows::Windows;
pub(crate) use self::winograd::POINTS;
use crate::memory::tile::Tile;
use crate::simd::{Level, Native, Number, Simd, Stored, Vector, dispatch};

/// The loops for one type of sum on one instruction set.
pub(crate) struct Routines {
    pub level: Level,
    /// The type of the sums.
    pub dtype: DType,
    pub lanes: usize,
    /// The columns of a panel.
    pub panel: usize,
    one: fn() -> Tile<'static>,
    native: Readers,
    /// For float16 and bfloat16.
    halves: Option<[Readers; 2]>,
    row_times_columns: unsafe fn(&tile::Block<'_>),
    dot: dot::Loop,
    floats: Option<FloatLoops>,
    /// For strides of one and of two.
    depthwise: Option<[depthwise::Loop; 2]>,
}

/// The loops that read one stored type.
struct Readers {
    multiply: unsafe fn(&tile::Block<'_>),
    scores: unsafe fn(&scores::Scores),
    copy: copy::Loop,
    load_any: gather::LoadAny,
}

/// The loops that integers have no use for.
struct FloatLoops {
    patches: patches::Loop,
    stencil: stencil::Loop,
    winograd: winograd::Transforms,
}

impl Routines {
    /// The loops that sum operands of `dtype`: a float, int32 or int64.
    pub(crate) fn new(level: Level, dtype: DType) -> &'static Self {
        dispatch!(level, Self::at(dtype))
    }

    fn at<S: Simd>(dtype: DType) -> &'static Self {
        match dtype {
            DType::I32 => &const { Self::of::<S, [i32; 4]>() },
            DType::I64 => &const { Self::of::<S, [i64; 1]>() },
            DType::F64 => &const { Self::of::<S, S::F64>() },
            _ => {
                &const {
                    let halves = [Readers::of::<S::F32, f16>(), Readers::of::<S::F32, bf16>()];
                    Self { halves: Some(halves), ..Self::of::<S, S::F32>() }
                }
            }
        }
    }

    const fn of<S: Simd, V: Vector>() -> Self {
        Self {
            level: Level::of::<S>(),
            dtype: V::Lane::DTYPE,
            lanes: V::LANES,
            panel: V::PANEL,
            one: || Tile::of(std::slice::from_ref(V::Lane::ONE), [1, 1]),
            native: Readers::of::<V, Native<V::Lane>>(),
            halves: None,
            row_times_columns: dot::row_times_columns::<V>,
            dot: dot::dot::<V>,
            floats: if V::Lane::DTYPE.is_float() {
                Some(FloatLoops {
                    patches: patches::patches::<V>,
                    stencil: stencil::stencil::<V>,
                    winograd: winograd::Transforms::of::<V>(),
                })
            } else {
                None
            },
            depthwise: if gather::has_steps::<V>() {
                Some([depthwise::plane::<V, 1>, depthwise::plane::<V, 2>])
            } else {
                None
            },
        }
    }

    #[inline]
    fn reading(&self, dtype: DType) -> &Readers {
        match (dtype, &self.halves) {
            _ if dtype == self.dtype => &self.native,
            (DType::F16, Some([readers, _])) | (DType::BF16, Some([_, readers])) => readers,
            _ => panic!("the dtype does not widen to that of the sums"),
        }
    }

    fn floats(&self) -> &FloatLoops {
        self.floats.as_ref().expect("only floats have windows")
    }

    /// Whether vectors of sums can be loaded from a tile's rows, and stored there.
    #[inline]
    pub(crate) fn can_load(&self, tile: Tile<'_>) -> bool {
        (tile.dtype() == self.dtype) & tile.has_rows()
    }

    pub(crate) fn ones(&self, shape: [usize; 2]) -> Tile<'static> {
        (self.one)().broadcast(shape)
    }

    /// The panels that hold some columns.
    #[inline]
    pub(crate) fn panels(&self, columns: usize) -> usize {
        (columns + self.panel - 1) >> self.panel.trailing_zeros()
    }

    /// The columns up to the end of a vector.
    #[inline]
    pub(crate) fn padded(&self, columns: usize) -> usize {
        (columns + self.lanes - 1) & !(self.lanes - 1)
    }
}

impl Readers {
    const fn of<V: Vector, S: Stored<V>>() -> Self {
        Self {
            multiply: tile::multiply::<V, S>,
            scores: scores::scores::<V, S>,
            copy: copy::copy::<V, S>,
            load_any: gather::load_any::<V, S>,
        }
    }
}
