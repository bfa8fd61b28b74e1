//! One register of each instruction set, for kernels whose speed rests on counting registers, or that
//! move data in ways that the compiler does not find: masked, transposing and shared loads.
//!
//! Whatever an instruction set does not override works lane by lane.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use half::{bf16, f16};

use super::number::Number;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A register of numbers.
///
/// # Safety
///
/// Every method needs a processor with the vector's instruction set, and pointers that are valid
/// for the lanes it touches. Methods are fast only inside [`Vector::enter`].
pub(crate) trait Vector: Copy {
    type Lane: Number;
    /// A choice of lanes.
    type Mask: Copy;
    const LANES: usize;
    /// The vectors across a panel: as many as leave room for six rows of sums in the registers.
    const ACROSS: usize;
    /// The columns of a panel.
    const PANEL: usize = Self::LANES * Self::ACROSS;

    /// Whether it earns loops for special cases. Each costs build time, and none changes a bit.
    const TUNED: bool = true;

    /// Runs `work`, which must be marked `#[inline(always)]`, with the instruction set enabled.
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;
    unsafe fn splat(value: Self::Lane) -> Self;
    unsafe fn load(from: *const Self::Lane) -> Self;
    unsafe fn store(self, to: *mut Self::Lane);
    unsafe fn add(self, other: Self) -> Self;
    /// `self · factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The lanes whose bit is set.
    unsafe fn mask(bits: u32) -> Self::Mask;
    /// Loads the chosen lanes and zeroes the others, whose addresses may be invalid.
    unsafe fn load_masked(from: *const Self::Lane, mask: Self::Mask) -> Self;
    /// The chosen lanes of `self`, and the others of `other`.
    unsafe fn select(self, mask: Self::Mask, other: Self) -> Self;

    /// The vector whose lane `i` is `lane(i)`.
    #[inline(always)]
    unsafe fn from_fn(lane: impl Fn(usize) -> Self::Lane) -> Self {
        let mut lanes = [Self::Lane::default(); MAX_LANES];
        for (index, slot) in lanes[..Self::LANES].iter_mut().enumerate() {
            *slot = lane(index);
        }
        Self::load(lanes.as_ptr())
    }

    #[inline(always)]
    unsafe fn lanes(self) -> [Self::Lane; MAX_LANES] {
        let mut lanes = [Self::Lane::default(); MAX_LANES];
        self.store(lanes.as_mut_ptr());
        lanes
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        Self::splat(Self::Lane::default())
    }

    /// Stores the first `count` lanes.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut Self::Lane, count: usize) {
        if count == Self::LANES {
            return self.store(to);
        }
        // Moves of fixed sizes: AVX2's masked store takes a dozen cycles on AMD's processors.
        let (lanes, mut done) = (self.lanes(), 0);
        for size in [8, 4, 2, 1] {
            if size < Self::LANES && count & size != 0 {
                to.add(done).copy_from_nonoverlapping(lanes.as_ptr().add(done), size);
                done += size;
            }
        }
    }

    /// Loads the first `count` lanes, or all if that is more, and zeroes the others. Threads may race
    /// in it as with relaxed atomics, so it gives `None` where no instruction allows that.
    #[inline(always)]
    unsafe fn load_shared(_from: *const Self::Lane, _count: usize) -> Option<Self> {
        None
    }

    /// The same for a store. It says whether it was made.
    #[inline(always)]
    unsafe fn store_shared(self, _to: *mut Self::Lane, _count: usize) -> bool {
        false
    }

    /// The sum of the lanes, by adding halves.
    #[inline(always)]
    unsafe fn sum(self) -> Self::Lane {
        let (mut lanes, mut half) = (self.lanes(), Self::LANES / 2);
        while half > 0 {
            for lane in 0..half {
                lanes[lane] = lanes[lane].plus(lanes[lane + half]);
            }
            half /= 2;
        }
        lanes[0]
    }

    /// The greater of each pair, or NaN if either is.
    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        let (left, right) = (self.lanes(), other.lanes());
        Self::from_fn(|lane| left[lane].greater(right[lane]))
    }

    /// Every second lane of `self` followed by `next`.
    #[inline(always)]
    unsafe fn evens(self, next: Self) -> Self {
        let halves = [self.lanes(), next.lanes()];
        Self::from_fn(|lane| halves[2 * lane / Self::LANES][2 * lane % Self::LANES])
    }

    /// The sums of neighbouring lanes, of `self` followed by `next`.
    #[inline(always)]
    unsafe fn pair_sums(self, next: Self) -> Self {
        let halves = [self.lanes(), next.lanes()];
        let lane = |index: usize| halves[index / Self::LANES][index % Self::LANES];
        Self::from_fn(|index| lane(2 * index).plus(lane(2 * index + 1)))
    }

    /// The lanes of `self` and `other` in turn, which fill two vectors.
    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let both = [self.lanes(), other.lanes()];
        let lane = |index: usize| both[index % 2][index / 2];
        [Self::from_fn(lane), Self::from_fn(|index| lane(Self::LANES + index))]
    }

    /// Four neighbours from each of `LANES` rows: lane `i` of vector `j` is `from[i · stride + j]`.
    #[inline(always)]
    unsafe fn load_transposed(from: *const Self::Lane, stride: isize) -> [Self; 4] {
        let mut columns = [Self::zero(); 4];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = Self::from_fn(|lane| *from.offset(lane as isize * stride).add(index));
        }
        columns
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        Self::from_fn(|lane| Number::from_f64((*from.add(lane)).to_f64()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        Self::from_fn(|lane| Number::from_f64((*from.add(lane)).to_f64()))
    }
}

/// A type that loads into the lanes of `V`: the lane's own, or half precision.
pub(crate) trait Stored<V: Vector>: Copy {
    /// Whether it is the lane's own type.
    const NATIVE: bool = false;

    fn widen(self) -> V::Lane;

    /// # Safety
    ///
    /// As for [`Vector::load`].
    unsafe fn load(from: *const Self) -> V;
}

/// A number stored as it is summed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Native<T>(T);

impl<V: Vector> Stored<V> for Native<V::Lane> {
    const NATIVE: bool = true;

    #[inline(always)]
    fn widen(self) -> V::Lane {
        self.0
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load(from.cast())
    }
}

impl<V: Vector<Lane = f32>> Stored<V> for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load_f16(from)
    }
}

impl<V: Vector<Lane = f32>> Stored<V> for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load_bf16(from)
    }
}

/// The mask bits of the first `count` lanes.
#[inline(always)]
pub(crate) fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

/// Defines methods of [`Vector`] that are one expression each, always inlined.
macro_rules! methods {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name $parameters $(-> $result)? {
            $body
        }
    )*};
}
pub(super) use methods;
