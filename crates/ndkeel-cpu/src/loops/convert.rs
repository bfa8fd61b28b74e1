//! The loops that have no formula: conversions between dtypes, moves and selections.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, try_cast_slice, try_cast_slice_mut};
use half::{bf16, f16};
use ndkeel_core::DType;

use crate::simd::map::{Loop, Map, each_lane};
use crate::simd::{Level, Real, Simd, dispatch};

/// The loop that converts as `astype` does.
#[inline]
pub(crate) fn converter(level: Level, from: DType, to: DType) -> Loop {
    // Integers of one size have the same bits, whatever their signs.
    let same = from == to || from.is_integer() && to.is_integer() && from.size() == to.size();
    if same && from != DType::Bool {
        return mover(level, from.size());
    }
    dispatch!(level, from_any(from, to))
}

/// The loop that copies elements of `size` bytes.
#[inline]
pub(crate) fn mover(level: Level, size: usize) -> Loop {
    dispatch!(level, by_size(size, false))
}

/// The loop of `where` for elements of `size` bytes.
#[inline]
pub(crate) fn selector(level: Level, size: usize) -> Loop {
    dispatch!(level, by_size(size, true))
}

fn by_size<S: Simd>(size: usize, select: bool) -> Loop {
    fn of<S: Simd, T: Copy + Default + 'static>(select: bool) -> Loop {
        if select { Loop::of::<S, Select<T>>() } else { Loop::of::<S, Move<T>>() }
    }
    match size {
        1 => of::<S::Narrow, u8>(select),
        2 => of::<S::Narrow, u16>(select),
        4 => of::<S::Narrow, u32>(select),
        _ => of::<S::Narrow, u64>(select),
    }
}

struct Move<T>(PhantomData<T>);

impl<T: Copy + Default + 'static> Map for Move<T> {
    type First = T;
    type Rest = u8;
    type Out = T;
    const ARITY: usize = 1;

    #[inline(always)]
    fn lane(value: T, _: u8, _: u8) -> T {
        value
    }
}

struct Select<T>(PhantomData<T>);

impl<T: Copy + Default + 'static> Map for Select<T> {
    type First = u8;
    type Rest = T;
    type Out = T;
    const ARITY: usize = 3;

    #[inline(always)]
    fn lane(condition: u8, yes: T, no: T) -> T {
        std::hint::select_unpredictable(condition != 0, yes, no)
    }
}

fn from_any<S: Simd>(from: DType, to: DType) -> Loop {
    match from {
        DType::Bool => to_any::<S::Narrow, Truth>(to),
        DType::I8 => to_any::<S::Narrow, i8>(to),
        DType::I16 => to_any::<S::Narrow, i16>(to),
        DType::I32 => to_any::<S::Narrow, i32>(to),
        DType::I64 => to_any::<S::Narrow, i64>(to),
        DType::U8 => to_any::<S::Narrow, u8>(to),
        DType::U16 => to_any::<S::Narrow, u16>(to),
        DType::U32 => to_any::<S::Narrow, u32>(to),
        DType::U64 => to_any::<S::Narrow, u64>(to),
        DType::F16 => to_any::<S::Narrow, f16>(to),
        DType::BF16 => to_any::<S::Narrow, bf16>(to),
        DType::F32 => to_any::<S::Narrow, f32>(to),
        _ => to_any::<S::Narrow, f64>(to),
    }
}

fn to_any<S: Simd, A: Stored>(to: DType) -> Loop {
    // Wrapping is blind to the sign of the result. Saturation is not.
    fn int<S: Simd, A: Stored, Signed: Stored, Unsigned: Stored>(signed: bool) -> Loop {
        if const { A::DTYPE.is_float() } && signed {
            return Loop::of::<S, Convert<S, A, Signed>>();
        }
        Loop::of::<S, Convert<S, A, Unsigned>>()
    }
    match to {
        DType::Bool => Loop::of::<S, Convert<S, A, Truth>>(),
        DType::I8 | DType::U8 => int::<S, A, i8, u8>(to.is_signed()),
        DType::I16 | DType::U16 => int::<S, A, i16, u16>(to.is_signed()),
        DType::I32 | DType::U32 => int::<S, A, i32, u32>(to.is_signed()),
        DType::I64 | DType::U64 => int::<S, A, i64, u64>(to.is_signed()),
        DType::F16 => Loop::of::<S, Convert<S, A, f16>>(),
        DType::BF16 => Loop::of::<S, Convert<S, A, bf16>>(),
        DType::F32 => Loop::of::<S, Convert<S, A, f32>>(),
        _ => Loop::of::<S, Convert<S, A, f64>>(),
    }
}

struct Convert<S, A, B>(PhantomData<(S, A, B)>);

impl<S: Simd, A: Stored, B: Stored> Map for Convert<S, A, B> {
    type First = A;
    type Rest = u8;
    type Out = B;
    const ARITY: usize = 1;

    #[inline(always)]
    fn lane(value: A, _: u8, _: u8) -> B {
        value.to()
    }

    #[inline(always)]
    fn turn<const N: usize>(from: &[A; N], b: &[u8; N], c: &[u8; N]) -> [B; N] {
        let converted = if const { matches!((A::DTYPE, B::DTYPE), (DType::F16, DType::F32)) } {
            by_eights(from, S::widen_f16)
        } else if const { matches!((A::DTYPE, B::DTYPE), (DType::F32, DType::F16)) } {
            by_eights(from, S::round_f16)
        } else {
            None
        };
        match converted {
            Some(converted) => converted,
            None => each_lane::<Self, N>(from, b, c),
        }
    }
}

/// A turn by an instruction that converts eight elements, if there is one. `X` and `Y` are `A` and
/// `B` under their own names.
#[inline(always)]
fn by_eights<A: Pod, B: Pod, X: Pod, Y: Pod, const N: usize>(
    from: &[A; N],
    convert: impl Fn([X; 8]) -> Option<[Y; 8]>,
) -> Option<[B; N]> {
    let mut out = [B::zeroed(); N];
    let (to, from) = (try_cast_slice_mut(&mut out).ok()?, try_cast_slice(from).ok()?);
    for (to, &from) in to.iter_mut().zip(from) {
        *to = convert(from)?;
    }
    Some(out)
}

/// A bool as memory holds it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
struct Truth(u8);

/// An element that converts without branches, by way of the widest type of its kind.
trait Stored: Pod + Default + 'static {
    const DTYPE: DType;

    fn to<B: Stored>(self) -> B;
    fn from_signed(value: i64) -> Self;
    fn from_unsigned(value: u64) -> Self;
    fn from_real<T: Real>(value: T) -> Self;
}

macro_rules! stored {
    ($($type:ty: $dtype:expr, |$x:ident| $to:expr, $whole:expr, $real:expr;)*) => {$(
        impl Stored for $type {
            const DTYPE: DType = $dtype;

            #[inline(always)]
            fn to<B: Stored>(self) -> B {
                let $x = self;
                $to
            }

            #[inline(always)]
            fn from_signed($x: i64) -> Self {
                $whole
            }

            #[inline(always)]
            fn from_unsigned($x: u64) -> Self {
                $whole
            }

            #[inline(always)]
            fn from_real<T: Real>($x: T) -> Self {
                $real
            }
        }
    )*};
}

stored! {
    Truth: DType::Bool, |x| B::from_unsigned((x.0 != 0).into()), Self((x != 0).into()), Self((x != T::ZERO).into());
    i8: DType::I8, |x| B::from_signed(x.into()), x as _, x.saturate(-128, 127) as _;
    i16: DType::I16, |x| B::from_signed(x.into()), x as _, x.saturate(-32768, 32767) as _;
    i32: DType::I32, |x| B::from_signed(x.into()), x as _, saturate_word(x);
    i64: DType::I64, |x| B::from_signed(x), x as _, x.to_f64() as _;
    u8: DType::U8, |x| B::from_unsigned(x.into()), x as _, x.saturate(0, 255) as _;
    u16: DType::U16, |x| B::from_unsigned(x.into()), x as _, x.saturate(0, 65535) as _;
    u32: DType::U32, |x| B::from_unsigned(x.into()), x as _, x.to_f64() as _;
    u64: DType::U64, |x| B::from_unsigned(x), x as _, x.to_f64() as _;
    f16: DType::F16, |x| B::from_real(widen_half(x)), Self::from_real(x as f32), round_half(narrow(x));
    bf16: DType::BF16, |x| B::from_real(widen_brain(x)), Self::from_real(x as f64), round_brain(narrow(x));
    f32: DType::F32, |x| B::from_real(x), x as _, x.to_f64() as _;
    f64: DType::F64, |x| B::from_real(x), x as _, x.to_f64();
}

#[inline(always)]
fn saturate_word<T: Real>(value: T) -> i32 {
    const END: f64 = 2_147_483_648.0;
    let inside = value.saturate(i32::MIN, i32::MAX - if T::SINGLE { 127 } else { 0 });
    if value >= T::of(END) { i32::MAX } else { inside }
}

/// Narrows to the neighbour with an odd last bit when inexact, so that rounding again to half
/// precision gives what a single rounding would have.
#[inline(always)]
fn narrow<T: Real>(value: T) -> f32 {
    let (value, near) = (value.to_f64(), value.to_f64() as f32);
    let toward_zero = near.to_bits().wrapping_sub((f64::from(near).abs() > value.abs()).into());
    if T::SINGLE { near } else { f32::from_bits(toward_zero | u32::from(f64::from(near) != value)) }
}

#[inline(always)]
fn widen_brain(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
fn round_brain(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16)
}

/// What float32's exponent field exceeds float16's by, in place.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
fn widen_half(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let size = (bits & 0x7fff) << 13;
    let normal = size + if size >= 0x7c00 << 13 { 2 * REBIAS } else { REBIAS };
    let subnormal = ((bits & 0x3ff) as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(if size < 0x400 << 13 { subnormal } else { normal } | (bits & 0x8000) << 16)
}

#[inline(always)]
fn round_half(value: f32) -> f16 {
    let size = value.abs().at_most(65536.0);
    let bits = size.to_bits();
    let normal = bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
    // The last place of 0.5 is that of a subnormal float16, so the addition does the rounding.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let finite = if size < 1.0 / (1 << 14) as f32 { subnormal } else { normal };
    let size = if value.is_nan() { 0x7e00 } else { finite };
    f16::from_bits((size | value.to_bits() >> 16 & 0x8000) as u16)
}
