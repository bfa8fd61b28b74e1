//! Instruction sets: which ones the machine has, and how one body is compiled for each.
//!
//! A default build targets the oldest processor of its architecture. Inner loops are therefore
//! written once, as plain Rust over fixed-size arrays, and [`multiversion!`] compiles them again
//! under each level's target features. Lowering picks the function pointer once for each job.

use std::{fmt, str::FromStr};

use ndkeel_core::{Error, Result, ensure, error};

/// The environment variable that forces a lower level.
const VARIABLE: &str = "NDKEEL_ISA";

/// A level of SIMD instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Isa {
    /// Only what the build's target guarantees.
    Portable,
    /// 128-bit vectors on AArch64.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL, as on Skylake servers and everything since.
    Avx512,
}

impl Isa {
    const ALL: [Self; 4] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// The levels that this machine can run, lowest first.
    pub fn available() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// The name that `NDKEEL_ISA` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq");
                wide && has!("avx512vl") && Self::Avx2.is_available()
            }
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => false,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            error!(Argument, "unknown instruction set {name:?}; the names are {names}")
        })
    }
}

/// An [`Isa`] that this machine is known to have. Holding one makes its instructions safe to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Level(Isa);

impl Level {
    /// The level asked for; failing that the one in `NDKEEL_ISA`; failing that the best.
    pub(crate) fn choose(asked: Option<Isa>) -> Result<Self> {
        let isa = match (asked, std::env::var_os(VARIABLE).filter(|name| !name.is_empty())) {
            (Some(isa), _) => isa,
            (None, Some(name)) => {
                name.to_string_lossy().parse().map_err(|error: Error| error.context(VARIABLE))?
            }
            (None, None) => Isa::available().last().unwrap_or(Isa::Portable),
        };
        ensure!(isa.is_available(), Unsupported, "this processor does not have {isa}");
        Ok(Self(isa))
    }

    /// Every level of this machine.
    #[cfg(test)]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Isa::available().map(Self)
    }

    #[inline]
    pub(crate) fn isa(self) -> Isa {
        self.0
    }
}

/// What a body knows, at compile time, of the level that it is being compiled for.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    const ISA: Isa;
    /// Whether `mul_add` is one instruction. Without it, `f32::mul_add` is a library call.
    const FMA: bool = !matches!(Self::ISA, Isa::Portable);
}

/// The [`Simd`] of each level.
pub(crate) mod simd {
    use super::{Isa, Simd};

    macro_rules! marker {
        ($($(#[$cfg:meta])? $name:ident)*) => {$(
            $(#[$cfg])?
            #[derive(Clone, Copy, Debug)]
            pub(crate) struct $name;

            $(#[$cfg])?
            impl Simd for $name {
                const ISA: Isa = Isa::$name;
            }
        )*};
    }

    marker! {
        Portable
        #[cfg(target_arch = "aarch64")] Neon
        #[cfg(target_arch = "x86_64")] Avx2
        #[cfg(target_arch = "x86_64")] Avx512
    }
}

/// Compiles a function once for each level.
///
/// `fn name<S, T: Bound; N: usize>(arguments) -> R { body }` defines
/// `fn name<T: Bound, const N: usize>(level: Level) -> fn(arguments) -> R`, and likewise for an
/// `unsafe fn`. The body sees `S`, a [`Simd`]. Only code inlined into it gets the level's
/// instructions, so what it calls must be `#[inline(always)]`.
///
/// After a leading `narrow`, AVX-512 machines use the AVX2 version. That saves build time on loops
/// that are rare or bound by memory.
macro_rules! multiversion {
    (narrow $($rest:tt)*) => { $crate::isa::multiversion!(@parse false $($rest)*); };
    (@parse $wide:tt $(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::isa::multiversion!(@define $wide [$(#[$meta])*] [$vis] [] $($rest)*);
    };
    (@parse $wide:tt $(#[$meta:meta])* $vis:vis unsafe fn $($rest:tt)*) => {
        $crate::isa::multiversion!(@define $wide [$(#[$meta])*] [$vis] [unsafe] $($rest)*);
    };
    (@define $wide:tt [$($meta:tt)*] [$($vis:tt)*] [$($unsafe:tt)?]
        $name:ident<$s:ident $(, $t:ident: $bound:path)* $(; $n:ident: $kind:ty)*>
        ($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    ) => {
        $($meta)*
        #[inline]
        #[allow(unsafe_code, clippy::type_complexity, clippy::too_many_arguments)]
        #[allow(clippy::extra_unused_type_parameters)]
        $($vis)* fn $name<$($t: $bound,)* $(const $n: $kind,)*>(
            level: $crate::isa::Level,
        ) -> $($unsafe)? fn($($type),*) $(-> $result)? {
            use $crate::isa::{Isa, Simd, simd};

            #[inline(always)]
            $($unsafe)? fn body<$s: Simd, $($t: $bound,)* $(const $n: $kind,)*>(
                $($argument: $type),*
            ) $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c")]
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe fn avx2<$($t: $bound,)* $(const $n: $kind,)*>(
                $($argument: $type),*
            ) $(-> $result)? {
                body::<simd::Avx2, $($t,)* $($n,)*>($($argument),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe fn avx512<$($t: $bound,)* $(const $n: $kind,)*>(
                $($argument: $type),*
            ) $(-> $result)? {
                body::<simd::Avx512, $($t,)* $($n,)*>($($argument),*)
            }

            let version: unsafe fn($($type),*) $(-> $result)? = match level.isa() {
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 if $wide => avx512::<$($t,)* $($n,)*>,
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 | Isa::Avx512 => avx2::<$($t,)* $($n,)*>,
                #[cfg(target_arch = "aarch64")]
                Isa::Neon => body::<simd::Neon, $($t,)* $($n,)*>,
                _ => body::<simd::Portable, $($t,)* $($n,)*>,
            };
            // SAFETY: the wrappers add one requirement to the body's own, the level's
            // instructions, and `level` proves that the machine has them.
            #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
            unsafe { std::mem::transmute(version) }
        }
    };
    ($($rest:tt)*) => { $crate::isa::multiversion!(@parse true $($rest)*); };
}
pub(crate) use multiversion;

#[cfg(test)]
mod tests {
    use super::*;

    multiversion! {
        fn compiled_for<S, T: Copy; N: usize>(values: &[T]) -> (Isa, usize) {
            (S::ISA, values.len() + N)
        }
    }

    #[test]
    fn each_level_gets_its_own_version() {
        for level in Level::all() {
            assert_eq!(compiled_for::<u8, 2>(level)(&[0]), (level.isa(), 3));
        }
    }

    #[test]
    fn a_level_that_the_machine_lacks_is_refused() {
        let missing = Isa::ALL.into_iter().find(|isa| !isa.is_available()).unwrap();
        assert!(Level::choose(Some(missing)).unwrap_err().to_string().contains(missing.name()));
        assert!("sse9".parse::<Isa>().unwrap_err().to_string().contains("avx2"));
    }
}
