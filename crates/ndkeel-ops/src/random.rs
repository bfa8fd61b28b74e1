//! The definition of random tensors, down to the bit, so that every device draws the same ones.
//!
//! Each random job has a [`Key`], which names an endless stream of 32-bit words: block `b` of four
//! words is Philox-4x32-10 of the counter (`b`, stream) under the seed. Element `i`, in row-major
//! order, is made from the [`words`](Distribution::words) words that start at `i` times that count.

use ndkeel_core::{DType, Scalar};

/// The name of one stream of random words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    seed: u64,
    stream: u64,
}

impl Key {
    /// The `stream`-th stream of a seed.
    pub const fn new(seed: u64, stream: u64) -> Self {
        Self { seed, stream }
    }

    /// The seed: Philox's key, low word first.
    pub const fn seed(self) -> u64 {
        self.seed
    }

    /// The stream: the upper half of Philox's counter, low word first.
    pub const fn stream(self) -> u64 {
        self.stream
    }

    /// The key that comes `draws` streams later.
    #[must_use]
    pub const fn advance(self, draws: u64) -> Self {
        Self::new(self.seed, self.stream.wrapping_add(draws))
    }

    /// The `index`-th block of four words.
    #[inline(always)]
    pub fn block(self, index: u64) -> [u32; 4] {
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let ([mut a, mut b], [mut c, mut d]) = (halves(index), halves(self.stream));
        let [mut k0, mut k1] = halves(self.seed);
        for _ in 0..10 {
            let [low0, high0] = halves(u64::from(a) * 0xD251_1F53);
            let [low1, high1] = halves(u64::from(c) * 0xCD9E_8D57);
            (a, b, c, d) = (high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0);
            (k0, k1) = (k0.wrapping_add(0x9E37_79B9), k1.wrapping_add(0xBB67_AE85));
        }
        [a, b, c, d]
    }
}

/// How random words become elements. [`sample`](Self::sample) is the definition.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// `min(low + u · span, top)`, rounded after each step, with `u` in `[0, 1)`.
    Uniform {
        /// The least value.
        low: f64,
        /// The width of the range.
        span: f64,
        /// The output dtype's greatest value below the end of the range.
        top: f64,
    },
    /// Box and Muller's cosine form.
    Normal {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        std: f64,
    },
    /// `low + ⌊r · count / 2¹²⁸⌋` for 128 random bits `r`, so any bias is below 2⁻⁶⁴.
    Integers {
        /// The least value.
        low: i64,
        /// The number of values.
        count: u64,
    },
    /// One when the word is below the threshold, else zero.
    Bernoulli {
        /// The chance, times 2³².
        threshold: u64,
    },
}

impl Distribution {
    /// How many words an element of `dtype` takes: 1, 2 or 4.
    #[inline]
    pub fn words(self, dtype: DType) -> usize {
        let real = if dtype == DType::F64 { 2 } else { 1 };
        match self {
            Self::Uniform { .. } => real,
            Self::Normal { .. } => 2 * real,
            Self::Integers { .. } => 4,
            Self::Bernoulli { .. } => 1,
        }
    }

    /// The `index`-th element of a tensor of `dtype`, before its conversion to that dtype.
    pub fn sample(self, dtype: DType, key: Key, index: u64) -> Scalar {
        let first = index * self.words(dtype) as u64;
        let words = &key.block(first / 4)[first as usize % 4..];
        let wide = |n: usize| u64::from(words[2 * n]) | u64::from(words[2 * n + 1]) << 32;
        let unit = |n: usize| match dtype {
            DType::F64 => (wide(n) >> 11) as f64 / (1u64 << 53) as f64,
            _ => f64::from(words[n] >> 8) / f64::from(1 << 24),
        };
        match self {
            Self::Uniform { low, span, top } if dtype == DType::F64 => {
                (low + unit(0) * span).min(top).into()
            }
            Self::Uniform { low, span, top } => {
                (low as f32 + unit(0) as f32 * span as f32).min(top as f32).into()
            }
            Self::Normal { mean, std } => {
                let radius = (-2.0 * (1.0 - unit(0)).ln()).sqrt();
                (mean + std * radius * (std::f64::consts::TAU * unit(1)).cos()).into()
            }
            Self::Integers { low, count } => {
                let times = |n| u128::from(wide(n)) * u128::from(count);
                low.wrapping_add(((times(1) + (times(0) >> 64)) >> 64) as i64).into()
            }
            Self::Bernoulli { threshold } => (u64::from(words[0]) < threshold).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that Salmon et al. publish for Philox-4x32-10.
    #[test]
    fn philox_gives_the_published_words() {
        assert_eq!(Key::new(0, 0).block(0), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        let pi = Key::new(0x299f31d0_a4093822, 0x03707344_13198a2e).block(0x85a308d3_243f6a88);
        assert_eq!(pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]);
    }
}
