//! The fetching of a job's operands before it starts. A small job is over before the hardware has
//! found them, and would mostly wait for memory.

use std::ptr::without_provenance;

use ndkeel_surface::Job;

use crate::simd::cache::{LINE, prefetch};

/// The bytes that can be asked for at once. With more, the requests hold up those of the running job.
pub(crate) const FIRST_BYTES: usize = 384;

/// Beyond this, the hardware has long found an operand.
const MOST_BYTES: usize = 16 << 10;

/// The addresses and lengths of a job's first few operands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prefetch([usize; 3], [u16; 3]);

impl Prefetch {
    pub(crate) const NOTHING: &Self = &Self([0; 3], [0; 3]);

    pub(crate) fn of(job: &Job<'_>) -> Self {
        let mut made = Self::default();
        for (n, array) in job.arrays().take(3).enumerate() {
            let start = array.block().host_ptr().map_or(0, |start| start.as_ptr().addr());
            let bytes = array.bytes();
            (made.0[n], made.1[n]) = (start + bytes.start, bytes.len().min(MOST_BYTES) as u16);
        }
        made
    }

    #[inline(always)]
    pub(crate) fn fetch_first(&self) {
        for (start, len) in self.0.into_iter().zip(self.1) {
            prefetch(without_provenance(start), 0..FIRST_BYTES.min(len.into()));
        }
    }

    /// Cuts the rest into `count` shares, for a kernel to ask for between stretches of its arithmetic.
    #[inline]
    pub(crate) fn shares(&self, count: usize) -> impl Fn(usize) {
        let each = self.1.map(|len| {
            let lines = usize::from(len).saturating_sub(FIRST_BYTES).div_ceil(LINE);
            (lines as u32).div_ceil(count as u32) as usize * LINE
        });
        move |share| {
            for ((start, len), each) in self.0.into_iter().zip(self.1).zip(each) {
                let first = FIRST_BYTES + share * each;
                prefetch(without_provenance(start), first..(first + each).min(len.into()));
            }
        }
    }
}
