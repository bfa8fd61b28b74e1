//! A register of float32 whose methods are safe, for kernels that index slices.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::target::Simd;
use super::vector::Vector;

/// Whoever has an `S` may use its instructions.
#[derive(Clone, Copy)]
pub(crate) struct Floats<S: Simd>(S::F32);

impl<S: Simd> Floats<S> {
    pub(crate) const LANES: usize = S::F32::LANES;

    #[inline(always)]
    pub(crate) fn splat(value: f32) -> Self {
        // SAFETY: `S` stands for its instructions.
        Self(unsafe { S::F32::splat(value) })
    }

    #[inline(always)]
    pub(crate) fn add(self, other: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { self.0.add(other.0) })
    }

    /// `self · factor + addend`.
    #[inline(always)]
    pub(crate) fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { self.0.mul_add(factor.0, addend.0) })
    }

    #[inline(always)]
    pub(crate) fn sum(self) -> f32 {
        // SAFETY: as in `splat`.
        unsafe { self.0.sum() }
    }

    #[inline(always)]
    pub(crate) fn load(from: &[f32]) -> Self {
        // SAFETY: the slice has every lane.
        Self(unsafe { S::F32::load(from[..Self::LANES].as_ptr()) })
    }

    #[inline(always)]
    pub(crate) fn store(self, to: &mut [f32]) {
        // SAFETY: the slice has every lane.
        unsafe { self.0.store(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Loads each lane that has an element, and zeroes the others.
    #[inline(always)]
    pub(crate) fn gather<'a>(element: impl Fn(usize) -> Option<&'a AtomicU32>) -> Self {
        let lane = |lane| element(lane).map_or(0.0, |it| f32::from_bits(it.load(Relaxed)));
        // SAFETY: as in `splat`.
        Self(unsafe { S::F32::from_fn(lane) })
    }

    /// Stores each lane that has an element.
    #[inline(always)]
    pub(crate) fn scatter<'a>(self, element: impl Fn(usize) -> Option<&'a AtomicU32>) {
        // SAFETY: as in `splat`.
        for (lane, value) in unsafe { self.0.lanes() }[..Self::LANES].iter().enumerate() {
            element(lane).inspect(|it| it.store(value.to_bits(), Relaxed));
        }
    }

    /// [`gather`](Self::gather) from the start of a slice, in one instruction if there is one.
    #[inline(always)]
    pub(crate) fn load_shared(from: &[AtomicU32]) -> Self {
        // SAFETY: the slice has that many elements.
        let whole = unsafe { S::F32::load_shared(from.as_ptr().cast(), from.len()) };
        match whole {
            Some(vector) => Self(vector),
            None => Self::gather(|lane| from.get(lane)),
        }
    }

    /// [`scatter`](Self::scatter) to the start of a slice, in one instruction if there is one.
    #[inline(always)]
    pub(crate) fn store_shared(self, to: &[AtomicU32]) {
        // SAFETY: the slice has that many elements, and atomics may be written through a `&`.
        if !unsafe { self.0.store_shared(to.as_ptr().cast_mut().cast(), to.len()) } {
            self.scatter(|lane| to.get(lane));
        }
    }
}
