//! The two ways from a [`Level`](super::Level) to code that is compiled for it.

/// Lets a closure be `#[inline(always)]`, which it may be only where it is an argument.
#[inline(always)]
pub(crate) fn inlined<F>(closure: F) -> F {
    closure
}

/// Calls a function that is generic over a [`Simd`](super::Simd) for the one that a level proves.
macro_rules! dispatch {
    ($level:expr, $($path:ident)::+ ($($argument:expr),*)) => {
        match $level.isa() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                $($path)::+::<$crate::simd::avx512::Avx512>($($argument),*)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                $($path)::+::<$crate::simd::avx2::Avx2>($($argument),*)
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon => {
                $($path)::+::<$crate::simd::neon::Neon>($($argument),*)
            }
            _ => $($path)::+::<$crate::simd::portable::Portable>($($argument),*),
        }
    };
}
pub(crate) use dispatch;

/// Compiles a function once for each level.
///
/// `fn name<S, T: Bound; N: usize>(arguments) -> R { body }` defines
/// `fn name<T: Bound, const N: usize>(level: Level) -> fn(arguments) -> R`, and likewise for an
/// `unsafe fn`. The body sees `S`, a `Simd`. Only code inlined into it gets the level's
/// instructions, so what it calls must be `#[inline(always)]`.
///
/// After a leading `narrow`, AVX-512 machines use the AVX2 version. That saves build time on loops
/// that are rare or bound by memory.
macro_rules! multiversion {
    (narrow $($rest:tt)*) => { $crate::simd::multiversion!(@parse false $($rest)*); };
    (@parse $wide:tt $(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::simd::multiversion!(@define $wide [$(#[$meta])*] [$vis] [] $($rest)*);
    };
    (@parse $wide:tt $(#[$meta:meta])* $vis:vis unsafe fn $($rest:tt)*) => {
        $crate::simd::multiversion!(@define $wide [$(#[$meta])*] [$vis] [unsafe] $($rest)*);
    };
    (@define $wide:tt [$($meta:tt)*] [$($vis:tt)*] [$($unsafe:tt)?]
        $name:ident<$s:ident $(, $t:ident: $bound:path)* $(; $n:ident: $kind:ty)*>
        ($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    ) => {
        $($meta)*
        #[inline]
        #[allow(unsafe_code, clippy::type_complexity, clippy::too_many_arguments)]
        #[allow(clippy::extra_unused_type_parameters, clippy::collapsible_if)]
        $($vis)* fn $name<$($t: $bound,)* $(const $n: $kind,)*>(
            level: impl $crate::simd::Target,
        ) -> $($unsafe)? fn($($type),*) $(-> $result)? {
            use $crate::simd::{self, Isa, Simd, Target};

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
                body::<simd::avx2::Avx2, $($t,)* $($n,)*>($($argument),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe fn avx512<$($t: $bound,)* $(const $n: $kind,)*>(
                $($argument: $type),*
            ) $(-> $result)? {
                body::<simd::avx512::Avx512, $($t,)* $($n,)*>($($argument),*)
            }

            // A version behind a constant that is false is never compiled.
            #[inline(always)]
            fn pick<L: Target, $($t: $bound,)* $(const $n: $kind,)*>(
                level: L,
            ) -> unsafe fn($($type),*) $(-> $result)? {
                #[cfg(target_arch = "x86_64")]
                if const { $wide && matches!(L::FIXED, None | Some(Isa::Avx512)) } {
                    if level.isa() == Isa::Avx512 {
                        return avx512::<$($t,)* $($n,)*>;
                    }
                }
                #[cfg(target_arch = "x86_64")]
                if const { matches!((L::FIXED, $wide), (None | Some(Isa::Avx2), _) | (Some(Isa::Avx512), false)) } {
                    if level.isa() >= Isa::Avx2 {
                        return avx2::<$($t,)* $($n,)*>;
                    }
                }
                #[cfg(target_arch = "aarch64")]
                if const { matches!(L::FIXED, None | Some(Isa::Neon)) } {
                    if level.isa() == Isa::Neon {
                        return body::<simd::neon::Neon, $($t,)* $($n,)*>;
                    }
                }
                if const { matches!(L::FIXED, None | Some(Isa::Portable)) } {
                    body::<simd::portable::Portable, $($t,)* $($n,)*>
                } else {
                    unreachable!("a fixed target has had its version")
                }
            }

            let version = pick::<_, $($t,)* $($n,)*>(level);
            // SAFETY: the wrappers add one requirement to the body's own, the level's
            // instructions, and `level` proves that the machine has them.
            #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
            unsafe { std::mem::transmute(version) }
        }
    };
    ($($rest:tt)*) => { $crate::simd::multiversion!(@parse true $($rest)*); };
}
pub(crate) use multiversion;

#[cfg(test)]
mod tests {
    use crate::simd::Isa;
    use crate::simd::Level;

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
}
