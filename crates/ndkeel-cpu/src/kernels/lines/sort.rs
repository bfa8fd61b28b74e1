//! Sorting, the order that sorts, and the first few of that order.
//!
//! Every element becomes an integer key that is ordered as the op asks. For positions, the key
//! carries its position in its low bits, which makes keys distinct and any sort of them stable.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use ndkeel_core::{DType, Element};

use super::driver::{LineOp, LineTile, Lines};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::loops::sort::Key;
use crate::memory::scratch::Scratch;
use crate::memory::tiling::{Input, Target};
use crate::simd::{Level, multiversion};

/// The fewest candidates that a search for the first few gathers before it drops the worst.
const CANDIDATES: usize = 64;

/// What a sort job asks for.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) axis: usize,
    pub(crate) descending: bool,
    pub(crate) positions: bool,
}

pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    request: Request,
    slot: &mut Slot,
) {
    // Positions past 32 bits need the wider pairs.
    let long = request.positions && u32::try_from(x.shape()[request.axis]).is_err();
    match x.dtype {
        DType::F16 | DType::BF16 | DType::F32 if !long => of::<f32>(level, out, x, request, slot),
        DType::F16 | DType::BF16 | DType::F32 | DType::F64 => {
            of::<f64>(level, out, x, request, slot)
        }
        DType::U64 => of::<u64>(level, out, x, request, slot),
        dtype if long || matches!(dtype, DType::U32 | DType::I64) => {
            of::<i64>(level, out, x, request, slot)
        }
        _ => of::<i32>(level, out, x, request, slot),
    }
}

fn of<T: Ranked>(level: Level, out: Target<'_>, x: &Input<'_>, request: Request, slot: &mut Slot) {
    let Request { axis, descending, positions } = request;
    let lines = Lines::new(
        level,
        out,
        x,
        axis,
        [T::DTYPE, if positions { DType::I64 } else { T::DTYPE }],
        None,
    );
    let kept = if positions {
        lines.len.min((2 * lines.out_len).max(CANDIDATES) + LANES)
    } else {
        lines.len
    };
    let flip = if descending { !T::Key::zeroed() } else { T::Key::zeroed() };
    lines.with(Sort::<T> { level, flip, positions, kept }, slot);
}

/// An element with a key. NaN ranks above everything, and the two zeros rank alike.
trait Ranked: Element + Pod {
    type Key: Key;
    /// A key with a position below it.
    type Pair: Key;

    fn key(self) -> Self::Key;
    fn from_key(key: Self::Key) -> Self;
    fn pair(key: Self::Key, position: usize) -> Self::Pair;
    fn split(pair: Self::Pair) -> (Self::Key, i64);
}

macro_rules! ranked {
    ($($type:ty: $key:ty, $half:ty, $pair:ty, |$x:ident| $encode:expr, $decode:expr;)*) => {$(
        impl Ranked for $type {
            type Key = $key;
            type Pair = $pair;

            #[inline(always)]
            fn key(self) -> $key {
                let $x = self;
                $encode
            }

            #[inline(always)]
            fn from_key($x: $key) -> Self {
                $decode
            }

            #[inline(always)]
            fn pair(key: $key, position: usize) -> $pair {
                <$pair>::from(key) << <$key>::BITS | position as $pair
            }

            #[inline(always)]
            fn split(pair: $pair) -> ($key, i64) {
                ((pair >> <$key>::BITS) as $key, pair as $half as i64)
            }
        }
    )*};
}

// Adding zero turns −0 into 0. A negative float's other bits then count backwards.
ranked! {
    i32: i32, u32, i64, |x| x, x;
    i64: i64, u64, i128, |x| x, x;
    u64: i64, u64, i128, |x| x as i64 ^ i64::MIN, (x ^ i64::MIN) as u64;
    f32: i32, u32, i64, |x| select_unpredictable(x.is_nan(), i32::MAX, mirror32((x + 0.0).to_bits() as i32)), f32::from_bits(mirror32(x) as u32);
    f64: i64, u64, i128, |x| select_unpredictable(x.is_nan(), i64::MAX, mirror64((x + 0.0).to_bits() as i64)), f64::from_bits(mirror64(x) as u64);
}

#[inline(always)]
fn mirror32(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

#[inline(always)]
fn mirror64(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

#[derive(Clone, Copy)]
struct Sort<T: Ranked> {
    level: Level,
    /// All ones to reverse the order.
    flip: T::Key,
    positions: bool,
    /// The keys that it holds at a time.
    kept: usize,
}

impl<T: Ranked> Sort<T> {
    #[inline(always)]
    fn key(&self, value: T) -> T::Key {
        value.key() ^ self.flip
    }
}

impl<T: Ranked> LineOp for Sort<T> {
    fn room(&self, _: usize) -> usize {
        // The sort needs as many keys again to spare.
        let keys = 2 * self.kept;
        if self.positions { Scratch::room::<T::Pair>(keys) } else { Scratch::room::<T::Key>(keys) }
    }

    fn cost(&self, len: f32) -> f32 {
        let kept = self.kept as f32;
        0.2 * len + 0.4 * kept * (kept + 2.0).log2()
    }

    fn run(&self, tile: &mut LineTile<'_>, mut scratch: Scratch<'_>) {
        for line in 0..tile.input.rows() {
            let (x, mut scratch) = (tile.input.row::<T>(line), scratch.rest());
            if self.positions {
                positions::<T>(self.level)(
                    self,
                    x,
                    scratch.take(2 * self.kept),
                    tile.output.row(line),
                );
            } else {
                values::<T>(self.level)(
                    self,
                    x,
                    scratch.take(2 * self.kept),
                    tile.output.row(line),
                );
            }
        }
    }
}

multiversion! { narrow
    fn values<S, T: Ranked>(sort: &Sort<T>, x: &[T], keys: &mut [T::Key], out: &mut [T]) {
        let (keys, spare) = keys.split_at_mut(sort.kept);
        let restored = |value: T| T::from_key(value.key());
        let changed = |value: &T| bytemuck::bytes_of(value) != bytemuck::bytes_of(&restored(*value));
        let mut lossy = false;
        for (key, value) in keys.iter_mut().zip(x) {
            *key = sort.key(*value);
            lossy |= changed(value);
        }
        Key::sort::<S>(keys, spare);
        for (out, &key) in out.iter_mut().zip(&*keys) {
            *out = T::from_key(key ^ sort.flip);
        }
        // Zeros of both signs share a key, and so do all NaNs. Put them back in their first order.
        if lossy {
            let nan = T::from_scalar(f64::NAN.into());
            for shared in [T::zeroed(), nan].map(|value| sort.key(value)) {
                let run = out.iter_mut().skip(keys.partition_point(|&key| key < shared));
                let originals = x.iter().filter(|&&value| sort.key(value) == shared);
                run.zip(originals).for_each(|(out, &value)| *out = value);
            }
        }
    }
}

multiversion! { narrow
    fn positions<S, T: Ranked>(sort: &Sort<T>, x: &[T], pairs: &mut [T::Pair], out: &mut [i64]) {
        let (pairs, spare) = pairs.split_at_mut(sort.kept);
        for (position, (pair, &value)) in pairs.iter_mut().zip(x).enumerate() {
            *pair = T::pair(sort.key(value), position);
        }
        // Past those, only an element that beats the worst of the best so far can matter. Most
        // turns hold none, which one vector comparison tells.
        let (mut held, mut position) = (pairs.len(), pairs.len());
        while position < x.len() {
            let bar = T::split(*pairs[..held].select_nth_unstable(out.len() - 1).1).0;
            held = out.len();
            while position < x.len() && held + LANES <= pairs.len() {
                position += skip_turns(sort, &x[position..], bar);
                for (position, &value) in (position..).zip(&x[position..x.len().min(position + LANES)]) {
                    pairs[held] = T::pair(sort.key(value), position);
                    held += usize::from(sort.key(value) < bar);
                }
                position += LANES;
            }
        }
        Key::sort::<S>(&mut pairs[..held], spare);
        for (out, &pair) in out.iter_mut().zip(&*pairs) {
            *out = T::split(pair).1;
        }
    }
}

/// The length of the whole turns at the start of `x` that hold no key below `bar`.
#[inline(always)]
fn skip_turns<T: Ranked>(sort: &Sort<T>, x: &[T], bar: T::Key) -> usize {
    let mut skipped = 0;
    for turn in x.as_chunks::<LANES>().0 {
        let mut found = 0;
        for &value in turn {
            found |= u32::from(sort.key(value) < bar);
        }
        if found != 0 {
            break;
        }
        skipped += LANES;
    }
    skipped
}
