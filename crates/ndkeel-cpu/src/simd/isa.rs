//! The instruction sets, and which ones the machine has.

use std::{fmt, str::FromStr};

use ndkeel_core::{Error, Result, ensure, error};

use super::target::Simd;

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
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt"),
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

impl Default for Level {
    fn default() -> Self {
        Self(Isa::Portable)
    }
}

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

    /// Whoever has an `S` may use its instructions.
    pub(crate) const fn of<S: Simd>() -> Self {
        Self(S::ISA)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_that_the_machine_lacks_is_refused() {
        let missing = Isa::ALL.into_iter().find(|isa| !isa.is_available()).unwrap();
        assert!(Level::choose(Some(missing)).unwrap_err().to_string().contains(missing.name()));
        assert!("sse9".parse::<Isa>().unwrap_err().to_string().contains("avx2"));
    }
}
