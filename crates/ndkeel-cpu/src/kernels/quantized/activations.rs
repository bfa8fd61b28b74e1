//! The left operand of a quantised product, rounded to bytes that share a scale in runs of 32.
//!
//! Each row is rounded by itself, so no other row can change its result.

use bytemuck::{Pod, Zeroable};

use crate::simd::multiversion;

/// The activations that share a scale.
pub(super) const RUN: usize = 32;

/// Adding this rounds a small float to an integer, which is then the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Activations {
    /// Each half's bytes.
    pub words: [[u32; 4]; 2],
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
            let largest = f32::from_bits(values.iter().fold(0, |most, x| most.max(x.abs().to_bits())));
            let inverse = 127.0 / largest;
            let inverse = if inverse.is_finite() { inverse } else { 0.0 };
            let run = &mut rounded[n * step];
            let mut sums = [0; 2];
            for half in 0..2 {
                let mut bytes = [0i8; RUN / 2];
                for (byte, x) in bytes.iter_mut().zip(&values[half * RUN / 2..]) {
                    let whole = (x * inverse + ROUNDER).to_bits() as i8;
                    (*byte, sums[half]) = (whole, sums[half] + i32::from(whole));
                }
                run.words[half] = bytemuck::cast(bytes);
            }
            let sums = if meeting.halved { sums } else { [sums[0] + sums[1], 0] };
            run.starts = [-meeting.offset * sums[0], -meeting.offset * sums[1]];
            run.sums = [sums[0] as f32, sums[1] as f32];
            run.scale = largest * (1.0 / 127.0);
        }
    }
}
