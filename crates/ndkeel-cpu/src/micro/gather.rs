//! Loads of what a sliding window sees, for a vector of output pixels at a time.

use std::mem::MaybeUninit;

use super::Routines;
use super::windows::{TapLoad, Windows};
use crate::memory::tile::Tile;
use crate::simd::{Stored, Vector, first_lanes};

/// Stands for a step between lanes that no vector load can follow.
pub(super) const ANY_STEP: usize = 0;

/// Loads a run's lanes, which lie `step` apart from an address, for any step and stored type.
pub(super) type LoadAny = unsafe fn(*const u8, isize, u32, *mut u8);

pub(super) unsafe fn load_any<V: Vector, S: Stored<V>>(
    first: *const u8,
    step: isize,
    mut lanes: u32,
    to: *mut u8,
) {
    let (first, to) = (first.cast::<S>(), to.cast::<V::Lane>());
    V::enter(
        #[inline(always)]
        move || {
            if step == 1 && S::NATIVE {
                return V::load_masked(first.cast(), V::mask(lanes)).store(to);
            } else if step == 1 && lanes == first_lanes(V::LANES) {
                return S::load(first).store(to);
            }
            V::zero().store(to);
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                *to.add(lane) = (*first.wrapping_offset(step.wrapping_mul(lane as isize))).widen();
                lanes &= lanes - 1;
            }
        },
    );
}

/// How to read an image's planes.
#[derive(Clone, Copy)]
pub(super) struct PlaneReader {
    pub load_any: LoadAny,
    /// The bytes in an element.
    pub size: isize,
    /// The elements between neighbouring lanes.
    pub step: isize,
}

impl PlaneReader {
    /// For planes like this one. It checks that they are what the windows slide over.
    #[inline]
    pub(super) fn new(routines: &Routines, windows: &Windows, plane: Tile<'_>) -> Self {
        assert!(plane.shape() == windows.input);
        assert!(plane.steps() == windows.input_steps || plane.columns() == 0);
        let (load_any, size) = (routines.reading(plane.dtype()).load_any, plane.dtype().size());
        Self { load_any, size: size as isize, step: windows.lane_step() }
    }

    /// The step for which `V` has loops of its own, or [`ANY_STEP`].
    #[inline(always)]
    pub(super) fn tuned_step<V: Vector>(self) -> isize {
        if self.size == size_of::<V::Lane>() as isize { self.step } else { 0 }
    }

    #[inline(always)]
    fn size<V: Vector, const STEP: usize>(self) -> isize {
        if STEP == ANY_STEP { self.size } else { size_of::<V::Lane>() as isize }
    }
}

/// Only float32 has loops for the common steps.
pub(super) const fn has_steps<V: Vector>() -> bool {
    V::TUNED && size_of::<V::Lane>() == 4
}

/// A run's lanes, made ready to load from many places.
#[derive(Clone, Copy)]
pub(super) struct Load<V: Vector, const STEP: usize> {
    source: PlaneReader,
    lanes: u32,
    masks: [V::Mask; 2],
}

impl<V: Vector, const STEP: usize> Load<V, STEP> {
    #[inline(always)]
    pub(super) unsafe fn new(run: TapLoad, source: PlaneReader) -> Self {
        let bits = if STEP == 2 { run.spread } else { run.lanes.into() };
        Self { source, lanes: run.lanes.into(), masks: [V::mask(bits), V::mask(bits >> V::LANES)] }
    }

    /// The lanes that start `offset` elements into a plane, and zero in the others.
    #[inline(always)]
    pub(super) unsafe fn at(self, plane: *const u8, offset: isize) -> V {
        let first = plane.wrapping_offset(offset.wrapping_mul(self.source.size::<V, STEP>()));
        let lanes = first.cast::<V::Lane>();
        match STEP {
            1 => V::load_masked(lanes, self.masks[0]),
            2 => V::load_masked(lanes, self.masks[0])
                .evens(V::load_masked(lanes.wrapping_add(V::LANES), self.masks[1])),
            _ => {
                let mut vector = MaybeUninit::<V>::uninit();
                (self.source.load_any)(
                    first,
                    self.source.step,
                    self.lanes,
                    vector.as_mut_ptr().cast(),
                );
                vector.assume_init()
            }
        }
    }
}
