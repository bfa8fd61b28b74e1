//! The SIMD layer: the only code that names an instruction set or uses its intrinsics.
//!
//! A default build targets the oldest processor of its architecture. So a kernel is written once,
//! generic over [`Simd`], and compiled again for each level. Lowering picks the version once for
//! each job, by a [`Level`], which proves that the processor has its instructions.
//!
//! | A kernel that | Is written with | And gets its versions from |
//! |---|---|---|
//! | The compiler can vectorise | Safe loops over slices, arrays and [`Real`] | [`multiversion!`] |
//! | Has to count registers | [`Vector`], or the safe [`Floats`] | [`dispatch!`] |
//! | Multiplies bytes | [`Dot`] | [`with_dot`] |
//!
//! Each instruction set has one file, which implements those traits. [`map`], [`fold`] and
//! [`copy`] are the loops over memory that all levels share.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod cache;
pub(crate) mod copy;
mod dot;
mod floats;
pub(crate) mod fold;
mod isa;
pub(crate) mod map;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod number;
pub(crate) mod portable;
mod real;
mod target;
mod vector;
mod versions;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::avx2::Register;
pub(crate) use self::dot::{Dot, WithDot, with_dot};
pub(crate) use self::floats::Floats;
pub use self::isa::Isa;
pub(crate) use self::isa::Level;
#[cfg(target_arch = "aarch64")]
pub(crate) use self::neon::Register;
pub(crate) use self::number::Number;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) use self::portable::Register;
pub(crate) use self::real::Real;
pub(crate) use self::target::{Fixed, Simd, SortKey, Sorter, Target};
pub(crate) use self::vector::{MAX_LANES, Native, Stored, Vector, first_lanes};
pub(crate) use self::versions::{dispatch, inlined, multiversion};
