//! Elementwise loops over contiguous memory: the only elementwise code that is compiled once for
//! each op, dtype and level.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::simd::cache::{self, LINE};
use crate::simd::{Fixed, Simd, multiversion};

/// The most elements in one turn of a loop: two AVX2 vectors of float32, or one of AVX-512.
pub(crate) const LANES: usize = 16;

/// The output, three inputs, a length of at least [`LANES`], and the mask of repeated inputs.
type LoopFn = unsafe fn(*mut u8, *const u8, *const u8, *const u8, usize, u8);

/// Beside the bits of repeated inputs, asks for the output to be written past the cache.
const STREAM: u8 = 1 << 3;

/// For each mode, what each input's index is masked with, and the mask of [`cache::store`].
static MASKS: [[usize; 4]; 16] = {
    let mut masks = [[0; 4]; 16];
    let mut entry = 0;
    while entry < 64 {
        let (mode, operand) = (entry / 4, entry % 4);
        masks[mode][operand] = match (mode >> operand & 1, operand) {
            (0, _) => cache::CACHED,
            (_, 3) => cache::STREAMED,
            _ => 0,
        };
        entry += 1;
    }
    masks
};

/// One element repeated for a whole turn, which a loop reads over and over.
pub(crate) type Splat = [u64; LANES];

/// Repeats the element of `size` bytes at `from`, which must be readable.
#[inline(always)]
pub(crate) unsafe fn splat(from: *const u8, size: usize) -> Splat {
    // SAFETY: the caller's promise.
    let word = unsafe {
        match size {
            4 => u64::from(*from.cast::<u32>()) * 0x1_0000_0001,
            8 => *from.cast::<u64>(),
            2 => u64::from(*from.cast::<u16>()) * 0x1_0001_0001_0001,
            _ => u64::from(*from) * 0x101_0101_0101_0101,
        }
    };
    [word; LANES]
}

/// A compiled loop of up to three inputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    run: LoopFn,
    /// The bytes in an element of each input, with zero for those that it lacks, and of the output.
    sizes: [u8; 4],
}

impl Loop {
    pub(crate) fn of<S: Simd, M: Map>() -> Self {
        let size = |input: usize, size: usize| if input < M::ARITY { size as u8 } else { 0 };
        let (first, rest) = (size_of::<M::First>(), size_of::<M::Rest>());
        let sizes = [size(0, first), size(1, rest), size(2, rest), size_of::<M::Out>() as u8];
        Self { run: run::<M>(Fixed::<S>(PhantomData)), sizes }
    }

    #[inline]
    pub(crate) fn sizes(&self) -> [usize; 4] {
        let [a, b, c, out] = self.sizes;
        [a.into(), b.into(), c.into(), out.into()]
    }

    /// Computes `len` elements. An input whose bit is set in `repeated` is a [`Splat`].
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

    /// [`call`](Self::call), with the whole lines of the output written past the cache. The output
    /// is no input, and [`cache::fence`] must follow.
    pub(crate) unsafe fn stream(
        &self,
        out: *mut u8,
        from: [*const u8; 3],
        len: usize,
        repeated: u8,
    ) {
        let sizes = self.sizes();
        let head = (out.addr().wrapping_neg() % LINE / sizes[3]).min(len);
        let tail = len - (len - head) % LINE;
        for (start, end, mode) in [(0, head, 0), (head, tail, STREAM), (tail, len, 0)] {
            let step = |n: usize| if repeated >> n & 1 == 0 { start * sizes[n] } else { 0 };
            let from = std::array::from_fn(|n| from[n].wrapping_add(step(n)));
            // SAFETY: the caller's promise. The streamed part is whole turns, so none overlaps.
            unsafe { self.call(out.add(start * sizes[3]), from, end - start, repeated | mode) };
        }
    }

    /// [`call`](Self::call) for slices, which it checks.
    #[inline]
    pub(crate) fn apply(&self, out: &mut [u8], from: [&[u8]; 3]) {
        let (sizes, len) = (self.sizes(), out.len() >> self.sizes[3].trailing_zeros());
        let fits = |bytes: &[u8], size: usize| {
            size == 0 || bytes.len() == len * size && bytes.as_ptr().addr() & (size - 1) == 0
        };
        assert!(fits(out, sizes[3]) && (0..3).all(|n| fits(from[n], sizes[n])));
        // SAFETY: that has been checked, and a `&mut` overlaps nothing.
        unsafe { self.call(out.as_mut_ptr(), from.map(<[u8]>::as_ptr), len, 0) }
    }

    /// Runs a short loop as one full turn over copies, which spares every loop a scalar twin.
    unsafe fn padded(&self, out: *mut u8, mut from: [*const u8; 3], len: usize, repeated: u8) {
        let mut room = [std::mem::MaybeUninit::<[u64; LANES]>::uninit(); 4];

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
pub(crate) trait Map: 'static {
    type First: Copy + Default;
    type Rest: Copy + Default;
    type Out: Copy + Default;
    const ARITY: usize;
    /// Whether it has a second loop with turns of twice the length. A long formula needs that many
    /// independent vectors to keep the processor busy.
    const DOUBLED: bool = false;
    /// Whether it is a cheap function of bools, which has a second loop with turns of a cache line.
    const ON_BOOLS: bool = false;

    fn lane(a: Self::First, b: Self::Rest, c: Self::Rest) -> Self::Out;

    /// One turn of the loop. Overridden where lanes are not independent or need intrinsics.
    #[inline(always)]
    fn turn<const N: usize>(
        a: &[Self::First; N],
        b: &[Self::Rest; N],
        c: &[Self::Rest; N],
    ) -> [Self::Out; N] {
        each_lane::<Self, N>(a, b, c)
    }
}

/// The result goes to a local array first, so the compiler need not fear that it overlaps an input.
#[inline(always)]
pub(crate) fn each_lane<M: Map + ?Sized, const N: usize>(
    a: &[M::First; N],
    b: &[M::Rest; N],
    c: &[M::Rest; N],
) -> [M::Out; N] {
    let mut out = [M::Out::default(); N];
    let mut lane = 0;
    while lane < N {
        out[lane] = M::lane(a[lane], b[lane], c[lane]);
        lane += 1;
    }
    out
}

multiversion! {
    /// Every [`LoopFn`]. Build time grows with the lanes in a turn, so a wide element has fewer, and
    /// the portable fallback has vectors only of 32-bit elements.
    unsafe fn run<S, M: Map>(out: *mut u8, a: *const u8, b: *const u8, c: *const u8, len: usize, repeated: u8) {
        let (out, from) = (out.cast(), [a, b, c]);
        // SAFETY: the contract of `Loop::call`.
        unsafe {
            if const { !S::VECTORS && size_of::<M::Out>() != 4 } {
                turns::<S, M, 1>(out, from, len, repeated);
            } else if const { !S::VECTORS } {
                turns::<S, M, { LANES / 4 }>(out, from, len, repeated);
            } else if const { size_of::<M::First>() == 8 || size_of::<M::Out>() == 8 } {
                turns::<S, M, { LANES / 2 }>(out, from, len, repeated);
            } else if const { M::ON_BOOLS } && len >= LINE {
                turns::<S, M, LINE>(out, from, len, repeated);
            } else if const { M::DOUBLED } && len >= 2 * LANES && repeated & 1 == 0 {
                turns::<S, M, { 2 * LANES }>(out, from, len, repeated);
            } else {
                turns::<S, M, LANES>(out, from, len, repeated);
            }
        }
    }
}

#[inline(always)]
unsafe fn turns<S: Simd, M: Map, const N: usize>(
    out: *mut M::Out,
    from: [*const u8; 3],
    len: usize,
    repeated: u8,
) {
    #[inline(always)]
    unsafe fn input<'a, T, const N: usize>(start: *const u8, at: usize) -> &'a [T; N] {
        // SAFETY: the caller keeps a whole turn from `at` within the input.
        unsafe { &*start.cast::<T>().add(at).cast() }
    }

    // A repeated input stays where it is. Its mask comes from a table so that the compiler does
    // not see two cases in it, and make a copy of the loop for each.
    let masks = &MASKS[usize::from(repeated & 0b1111)];
    let [first, second, third, store] = *masks;
    let unused = [M::Rest::default(); N];
    // The last turn may overlap the one before it. In place, it must still see the input, so it
    // comes first and waits in `last`. It shares the loop, so that the body is compiled once.
    let mut last = std::mem::MaybeUninit::<[M::Out; N]>::uninit();
    let (end, target) = (len - N, out.cast::<u8>().cast_const());
    let in_place = (from[0] == target)
        | (M::ARITY > 1) & (from[1] == target)
        | (M::ARITY > 2) & (from[2] == target);
    let early = in_place & !len.is_multiple_of(N);
    let (mut at, mut to, mut next, limit) =
        if early { (end, last.as_mut_ptr(), 0, end) } else { (0, out.cast(), N, len) };
    // SAFETY: the contract of `Loop::call`. No turn reaches past `len`, and no reference to an
    // input is used after a store.
    unsafe {
        loop {
            let b = if const { M::ARITY > 1 } { input(from[1], at & second) } else { &unused };
            let c = if const { M::ARITY > 2 } { input(from[2], at & third) } else { &unused };
            if const { M::DOUBLED } {
                cache::look_ahead(from[0].cast::<M::First>().wrapping_add(at & first), N);
            }
            cache::store::<S, _>(to, M::turn::<N>(input(from[0], at & first), b, c), store);
            if next >= limit {
                break;
            }
            at = if next < end { next } else { end };
            (to, next) = (out.add(at).cast(), next + N);
        }
        if early {
            *out.add(end).cast() = last.assume_init();
        }
    }
}
