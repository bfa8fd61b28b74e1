//! Elementwise loops over contiguous memory: the only elementwise code that is compiled once for
//! each op, dtype and level.
#![allow(unsafe_code)]

#[cfg(test)]
mod accuracy;
mod convert;
mod float;
mod formulas;
mod int;

use std::marker::PhantomData;

pub(crate) use convert::{converter, mover, selector};
pub(crate) use formulas::{formula, weight};

use crate::isa::{Simd, simd};

/// The elements in one turn of a loop: two AVX2 vectors of float32, or one of AVX-512.
pub(crate) const LANES: usize = 16;

/// The output, three inputs, a length of at least [`LANES`], and the mask of repeated inputs.
type Run = unsafe fn(*mut u8, *const u8, *const u8, *const u8, usize, u8);

/// A compiled loop of up to three inputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    run: Run,
    /// The bytes in an element of each input, with zero for those that it lacks, and of the output.
    sizes: [u8; 4],
}

impl Loop {
    fn of<S: Target, M: Map>() -> Self {
        let size = |input: usize, size: usize| if input < M::ARITY { size as u8 } else { 0 };
        let (first, rest) = (size_of::<M::First>(), size_of::<M::Rest>());
        let sizes = [size(0, first), size(1, rest), size(2, rest), size_of::<M::Out>() as u8];
        Self { run: S::entry::<M>(), sizes }
    }

    #[inline]
    pub(crate) fn sizes(&self) -> [usize; 4] {
        self.sizes.map(usize::from)
    }

    /// Computes `len` elements. An input whose bit is set in `repeated` is a single element.
    ///
    /// # Safety
    ///
    /// Each pointer that the loop uses is aligned and valid for its elements. The output is
    /// disjoint from each input, or is exactly an input with elements of the same size.
    #[inline(always)]
    pub(crate) unsafe fn call(&self, out: *mut u8, from: [*const u8; 3], len: usize, repeated: u8) {
        // SAFETY: the caller's promise, and each branch has a length that it can take.
        unsafe {
            if len >= LANES {
                (self.run)(out, from[0], from[1], from[2], len, repeated);
            } else if len > 0 {
                self.padded(out, from, len, repeated);
            }
        }
    }

    /// [`call`](Self::call) for a loop of one input.
    #[inline(always)]
    pub(crate) unsafe fn unary(&self, out: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.call(out, [from; 3], len, 0) }
    }

    /// Runs a short loop as one full turn over copies, which spares every loop a scalar twin.
    unsafe fn padded(&self, out: *mut u8, mut from: [*const u8; 3], len: usize, repeated: u8) {
        let mut room = [std::mem::MaybeUninit::<[u64; LANES]>::uninit(); 4];
        let repeated = if len == 1 { 0b111 } else { repeated };
        // SAFETY: each buffer holds a full turn of the widest element, and is filled before use.
        unsafe {
            for (input, (from, room)) in from.iter_mut().zip(&mut room).enumerate() {
                if self.sizes[input] > 0 && repeated >> input & 1 == 0 {
                    let copy = room.write([0; LANES]).as_mut_ptr().cast::<u8>();
                    copy.copy_from_nonoverlapping(*from, len * usize::from(self.sizes[input]));
                    *from = copy;
                }
            }
            let result = room[3].as_mut_ptr().cast();
            (self.run)(result, from[0], from[1], from[2], LANES, repeated);
            out.copy_from_nonoverlapping(result, len * usize::from(self.sizes[3]));
        }
    }
}

/// The function of one lane that a loop is compiled around.
trait Map: 'static {
    type First: Copy + Default;
    type Rest: Copy + Default;
    type Out: Copy + Default;
    const ARITY: usize;

    fn lane(a: Self::First, b: Self::Rest, c: Self::Rest) -> Self::Out;

    /// One turn of the loop. Overridden where lanes are not independent or need intrinsics.
    #[inline(always)]
    fn turn(
        a: &[Self::First; LANES],
        b: &[Self::Rest; LANES],
        c: &[Self::Rest; LANES],
    ) -> [Self::Out; LANES] {
        each_lane::<Self>(a, b, c)
    }
}

/// The result goes to a local array first, so the compiler need not fear that it overlaps an input.
#[inline(always)]
fn each_lane<M: Map + ?Sized>(
    a: &[M::First; LANES],
    b: &[M::Rest; LANES],
    c: &[M::Rest; LANES],
) -> [M::Out; LANES] {
    let mut out = [M::Out::default(); LANES];
    let mut lane = 0;
    while lane < LANES {
        out[lane] = M::lane(a[lane], b[lane], c[lane]);
        lane += 1;
    }
    out
}

/// One input of a running loop. A repeated one stays on a turn's worth of copies.
struct Feed<'a, T> {
    start: *const T,
    mask: usize,
    copies: PhantomData<&'a T>,
}

impl<'a, T: Copy> Feed<'a, T> {
    #[inline(always)]
    unsafe fn new(from: *const u8, used: bool, repeated: bool, copies: &'a mut [T; LANES]) -> Self {
        if used && !repeated {
            return Self { start: from.cast(), mask: usize::MAX, copies: PhantomData };
        }
        if used {
            // SAFETY: a repeated input has one element.
            *copies = [unsafe { *from.cast() }; LANES];
        }
        Self { start: copies.as_ptr(), mask: 0, copies: PhantomData }
    }

    #[inline(always)]
    unsafe fn at(&self, index: usize) -> &[T; LANES] {
        // SAFETY: the caller keeps a whole turn from `index` within the input.
        unsafe { &*self.start.add(index & self.mask).cast() }
    }
}

/// The body of every [`Run`].
#[inline(always)]
unsafe fn run<M: Map>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    c: *const u8,
    len: usize,
    mask: u8,
) {
    let out = out.cast::<M::Out>();
    let mut first = [M::First::default(); LANES];
    let [mut second, mut third] = [[M::Rest::default(); LANES]; 2];
    // SAFETY: the contract of `Loop::call`. No turn reaches past `len`, and no reference to an
    // input lives across a store.
    unsafe {
        let a = Feed::new(a, true, mask & 1 != 0, &mut first);
        let b = Feed::new(b, M::ARITY > 1, mask & 2 != 0, &mut second);
        let c = Feed::new(c, M::ARITY > 2, mask & 4 != 0, &mut third);
        // The last turn may overlap the one before it. It reads first, so that in place it still
        // sees the input.
        let end = len - LANES;
        let last = M::turn(a.at(end), b.at(end), c.at(end));
        let mut index = 0;
        while index < end {
            let turn = M::turn(a.at(index), b.at(index), c.at(index));
            *out.add(index).cast() = turn;
            index += LANES;
        }
        *out.add(end).cast() = last;
    }
}

/// A level that loops can be compiled for. The lanes of a formula differ in type from level to
/// level, which is why this is not [`multiversion!`](crate::isa::multiversion).
trait Target: Simd {
    /// The level for loops that gain too little from the widest vectors to be built twice.
    type Narrow: Target;

    fn entry<M: Map>() -> Run;
}

macro_rules! target {
    ($level:ident, $narrow:ident $(, $features:literal)?) => {
        impl Target for simd::$level {
            type Narrow = simd::$narrow;

            fn entry<M: Map>() -> Run {
                $(#[target_feature(enable = $features)])?
                unsafe fn entry<M: Map>(
                    out: *mut u8, a: *const u8, b: *const u8, c: *const u8, len: usize, mask: u8,
                ) {
                    // SAFETY: the contract of `Loop::call`.
                    unsafe { run::<M>(out, a, b, c, len, mask) }
                }
                entry::<M>
            }
        }
    };
}

target!(Portable, Portable);
#[cfg(target_arch = "aarch64")]
target!(Neon, Neon);
#[cfg(target_arch = "x86_64")]
target!(Avx2, Avx2, "avx2,fma,f16c");
#[cfg(target_arch = "x86_64")]
target!(Avx512, Avx2, "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl");

/// Calls a function that is generic over a [`Target`] for the one that a level proves.
macro_rules! at_level {
    ($level:expr, $function:ident($($argument:expr),*)) => {
        match $level.isa() {
            #[cfg(target_arch = "x86_64")]
            crate::Isa::Avx512 => $function::<crate::isa::simd::Avx512>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            crate::Isa::Avx2 => $function::<crate::isa::simd::Avx2>($($argument),*),
            #[cfg(target_arch = "aarch64")]
            crate::Isa::Neon => $function::<crate::isa::simd::Neon>($($argument),*),
            _ => $function::<crate::isa::simd::Portable>($($argument),*),
        }
    };
}
use at_level;
