//! Ops without inputs, whose elements depend only on their positions: ranges and random numbers.

use std::f64::consts::TAU;
use std::num::Wrapping;
use std::ops::{AddAssign, Range};

use ndkeel_core::{DType, Result};
use ndkeel_ops::random::{Distribution, Key};

use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::math;
use crate::memory::port::Port;
use crate::memory::scratch::Scratch;
use crate::memory::tile::TileMut;
use crate::memory::tiling::{ACROSS, Target, Tiling};
use crate::simd::{Level, Real, Simd, multiversion};

/// The elements in a part.
const TILE: usize = 512;

/// The words that a tile may take: four for each element, and a block more if it starts within one.
const WORDS: usize = 4 * TILE + 4;

/// What the elements are.
#[derive(Clone, Copy)]
pub(crate) enum Values {
    Count { start: i64, step: i64 },
    Ramp { start: f64, step: f64, last: f64 },
    Random(Distribution, Key),
}

pub(crate) fn lower(level: Level, out: Target<'_>, source: Values, slot: &mut Slot) {
    let fits = |start: i64, step: i64, place: usize| {
        i32::try_from(i128::from(start) + i128::from(step) * place as i128).is_ok()
    };
    let dtype = match source {
        // Vectors convert int32, and few of them int64.
        Values::Count { start, step }
            if out.dtype != DType::I64
                && fits(start, step, 0)
                && fits(start, step, out.view.len()) =>
        {
            DType::I32
        }
        Values::Count { .. } | Values::Random(Distribution::Integers { .. }, _) => DType::I64,
        Values::Ramp { .. } => DType::F64,
        Values::Random(Distribution::Bernoulli { .. }, _) => DType::U8,
        Values::Random(..) if out.dtype == DType::F64 => DType::F64,
        Values::Random(..) => DType::F32,
    };
    let (stored, len) = (out.dtype, out.view.len());
    let mut tiling = Tiling::new(out, [None; 2], |_| [0]);
    let output = Port::writing(level, stored, dtype, tiling.pop(ACROSS).step_of_a_row(0));
    tiling.cut(ACROSS, TILE);
    slot.put(Generate { level, source, dtype: stored, output, tiling, len });
}

struct Generate {
    level: Level,
    source: Values,
    dtype: DType,
    output: Port,
    tiling: Tiling<1>,
    len: usize,
}

impl Kernel for Generate {
    fn reseed(&mut self, key: Key) {
        if let Values::Random(_, own) = &mut self.source {
            *own = key;
        }
    }

    fn needs(&self) -> Needs {
        Needs { scratch: self.output.room(TILE) + Scratch::room::<u32>(WORDS), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let each = match self.source {
            Values::Random(distribution, _) => distribution.words(self.dtype) as f32,
            _ => 0.4,
        };
        Phase { parts: self.tiling.parts().len(), cost: each * self.len as f32 }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (mut staging, words) = (self.output.stage(&mut scratch, TILE), scratch.take(WORDS));
        for (out, at) in self.tiling.tiles(&mut parts) {
            let first = at.outer * self.tiling.axis(ACROSS).extent + at.corner[1];
            let elements = first..first + at.shape[1];
            self.output
                .write(&mut staging, out, |out| fill(self.level)(self, out, elements, words));
        }
        Ok(())
    }
}

multiversion! {
    fn fill<S>(job: &Generate, out: TileMut<'_>, elements: Range<usize>, words: &mut [u32]) {
        let (len, mut out) = (elements.len(), out);
        let (distribution, key) = match job.source {
            Values::Count { start, step } => {
                let first = start.wrapping_add((elements.start as i64).wrapping_mul(step));
                return match out.view().dtype().size() {
                    4 => count(out.row(0), Wrapping(first as i32), Wrapping(step as i32)),
                    _ => count(out.row(0), Wrapping(first), Wrapping(step)),
                };
            }
            Values::Ramp { start, step, last } => {
                let out = out.row::<f64>(0);
                for (at, out) in out.iter_mut().enumerate() {
                    *out = start + (elements.start as f64 + f64::from(at as i32)) * step;
                }
                if elements.end == job.len {
                    out[len - 1] = last;
                }
                return;
            }
            Values::Random(distribution, key) => (distribution, key),
        };

        let each = distribution.words(job.dtype);
        let (first, skipped) = (elements.start * each / 4, elements.start * each % 4);
        let blocks = &mut words.as_chunks_mut::<4>().0[..(skipped + len * each).div_ceil(4)];
        for (index, block) in blocks.iter_mut().enumerate() {
            *block = key.block((first + index) as u64);
        }
        let words = &words[skipped..];
        match distribution {
            Distribution::Bernoulli { threshold } => {
                for (out, &word) in out.row::<u8>(0).iter_mut().zip(words) {
                    *out = (u64::from(word) < threshold).into();
                }
            }
            Distribution::Integers { low, count } => {
                for (out, words) in out.row::<i64>(0).iter_mut().zip(words.as_chunks::<4>().0) {
                    let times = |n| u128::from(wide(words, n)) * u128::from(count);
                    *out = low.wrapping_add(((times(1) + (times(0) >> 64)) >> 64) as i64);
                }
            }
            _ if job.dtype == DType::F64 => reals::<S, f64>(distribution, out.row::<f64>(0), words),
            _ => reals::<S, f32>(distribution, out.row::<f32>(0), words),
        }
    }
}

#[inline(always)]
fn count<T: Copy + AddAssign>(out: &mut [T], mut value: T, step: T) {
    for out in out {
        *out = value;
        value += step;
    }
}

/// The `n`-th pair of words as one.
#[inline(always)]
fn wide(words: &[u32], n: usize) -> u64 {
    u64::from(words[2 * n]) | u64::from(words[2 * n + 1]) << 32
}

/// The `n`-th number in `[0, 1)` that some words hold.
#[inline(always)]
fn unit<T: Real>(words: &[u32], n: usize) -> T {
    match T::SINGLE {
        true => T::of(((words[n] >> 8) as i32 as f32 / (1 << 24) as f32).into()),
        false => T::of((wide(words, n) >> 11) as f64 / (1u64 << 53) as f64),
    }
}

#[inline(always)]
fn reals<S: Simd, T: Real>(distribution: Distribution, out: &mut [T], words: &[u32]) {
    let each = size_of::<T>() / size_of::<u32>();
    match distribution {
        Distribution::Uniform { low, span, top } => {
            for (out, words) in out.iter_mut().zip(words.chunks_exact(each)) {
                *out = (T::of(low) + unit::<T>(words, 0) * T::of(span)).at_most(T::of(top));
            }
        }
        Distribution::Normal { mean, std } => {
            for (out, words) in out.iter_mut().zip(words.chunks_exact(2 * each)) {
                let radius = (T::of(-2.0) * math::log::<S, T>(T::ONE - unit(words, 0))).sqrt();
                // cos 2πu as the sine of a small angle, which keeps its precision near the zeros.
                let turns = (unit::<T>(words, 1) - T::of(0.5)).abs() - T::of(0.25);
                *out = T::of(mean) + T::of(std) * radius * math::sin::<S, T>(T::of(TAU) * turns);
            }
        }
        _ => unreachable!("`supports` lists the distributions"),
    }
}
