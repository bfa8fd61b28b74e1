//! The left operand of a quantised product, rounded to bytes that share a scale in runs of 32.
//!
//! Each row is rounded by itself, so no other row can change its result.

use bytemuck::{Pod, Zeroable};

use crate::simd::multiversion;

/// The activations that share a scale.
pub(super) const RUN: usize = 32;

/// The words of four bytes that hold them.
pub(super) const WORDS: usize = RUN / 4;

/// Adding this rounds a small float to an integer, which is then the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Activations {
    pub words: [u32; WORDS],
    /// For each group of weights that they meet: their sum times minus the offset of its codes.
    pub starts: [i32; 2],
    /// For each such group, their sum, which multiplies its minimum.
    pub sums: [f32; 2],
    /// It is not finite if any of them was not.
    pub scale: f32,
}

/// What activations have to know of the weights.
#[derive(Clone, Copy)]
pub(super) struct Meeting {
    /// Whether each half meets a group of its own.
    pub halved: bool,
    /// What has been added to each code.
    pub offset: i32,
}

/// Rounds a row into every `step`-th of some runs.
pub(super) type Round = fn(&[f32], Meeting, &mut [Activations], usize);

multiversion! {
    pub(super) fn round<S>(row: &[f32], meeting: Meeting, rounded: &mut [Activations], step: usize) {
        let _ = S::ISA;
        for (n, values) in row.as_chunks::<RUN>().0.iter().enumerate() {
            // As integers, the sizes are in order and NaN is above them all.
            let mut largest = 0;
            for x in values {
                largest = i32::max(largest, x.abs().to_bits() as i32);
            }
            let largest = f32::from_bits(largest as u32);
            let inverse = 127.0 / largest;
            let inverse = if inverse.is_finite() { inverse } else { 0.0 };
            let run = &mut rounded[n * step];
            let mut bytes = [0; RUN];
            for (n, byte) in bytes.iter_mut().enumerate() {
                let whole = (values[n] * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
                *byte = (whole as i32).clamp(-128, 127) as i8;
            }
            run.words = bytemuck::cast(bytes);
            let [low, high] = bytemuck::cast(bytes);
            let sums = [sum_of_bytes(low), sum_of_bytes(high)];
            let sums = if meeting.halved { sums } else { [sums[0] + sums[1], 0] };
            run.starts = [-meeting.offset * sums[0], -meeting.offset * sums[1]];
            run.sums = [sums[0] as f32, sums[1] as f32];
            run.scale = largest * (1.0 / 127.0);
        }
    }
}

/// The sum of sixteen signed bytes, four lanes at a time. The compiler would take them out one by one.
#[inline(always)]
fn sum_of_bytes(words: [u64; 2]) -> i32 {
    const EACH_LANE: u64 = 0x0001_0001_0001_0001;
    let pairs = |word: u64| {
        let unsigned = word ^ (EACH_LANE * 0x8080);
        (unsigned & (EACH_LANE * 0xff)) + (unsigned >> 8 & (EACH_LANE * 0xff))
    };
    ((pairs(words[0]) + pairs(words[1])).wrapping_mul(EACH_LANE) >> 48) as i32 - 16 * 128
}
