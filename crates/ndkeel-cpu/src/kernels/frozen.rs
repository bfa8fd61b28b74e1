//! A job's weight, if it is frozen, and the making of a packed form that takes its place in memory.

use std::ops::Range;

use ndkeel_core::Result;
use ndkeel_surface::{Array, Job};
use parking_lot::Mutex;

use super::lowering::Lowering;
use crate::memory::tiling::Running;
use crate::memory::weights::{Form, WeightCache};
use crate::pool::{ThreadPool, WORTH_SHARING};

/// The bytes that are packed before their source is given up, which is all that is held twice where
/// the source is read in order.
const BATCH: usize = 4 << 20;

/// The nanoseconds to pack a byte, most of which is the system's clearing of fresh pages.
const PACKING: f32 = 0.3;

/// Writes some units of a form, given their bytes.
pub(super) type Pack<'a> = &'a (dyn Fn(Running<'_>, Range<usize>, &mut [u8]) + Sync);

/// A frozen weight, and the cache for its forms.
#[derive(Clone, Copy)]
pub(super) struct Frozen<'a> {
    pub cache: &'a WeightCache,
    pub weight: Array<'a>,
    pub pool: &'a ThreadPool,
}

impl<'a> Frozen<'a> {
    /// The job's second input, if it may be packed.
    #[inline]
    pub(super) fn of(cx: &Lowering<'a>, job: &Job<'a>) -> Option<Self> {
        let weight = *job.inputs().get(1)?;
        // A part of a constant that moves between launches would be packed anew at each.
        let stays = || !cx.resizable || weight.bytes().len() == weight.block().len();
        let cache = cx.weights.filter(|_| weight.block().is_frozen() && stays())?;
        Some(Self { cache, weight, pool: cx.pool })
    }

    /// The weight's form named `tag`, unless memory is short. `key` has its layout and all else that
    /// matters.
    ///
    /// It is `count` units of `bytes`. With `in_order`, they come from one stretch of the source
    /// after another.
    pub(super) fn form<const N: usize>(
        self,
        tag: &[u8; 8],
        key: [usize; N],
        [count, bytes]: [usize; 2],
        in_order: bool,
        pack: Pack<'_>,
    ) -> Result<Option<Form>> {
        let offset = self.weight.view().offset() * self.weight.dtype().size();
        let batch = BATCH.div_ceil(bytes).next_multiple_of(self.pool.threads());
        let batch = if in_order { batch } else { count };
        let (source, span) = (self.weight.block(), self.weight.bytes());
        let fill = |running: Running<'_>, form: &mut [u8]| {
            for (first, to) in (0..).step_by(batch).zip(form.chunks_mut(batch * bytes)) {
                let units = first..count.min(first + batch);
                self.share(units.clone(), to, &|units, to| pack(running, units, to));
                let unread = (count - units.end) * (span.len() / count);
                source.release_pages(span.start..span.end - unread);
            }
        };
        self.cache.form(tag, (source, offset, key), count.saturating_mul(bytes), fill)
    }

    /// Has the threads pack some units, if they are enough to share.
    fn share(
        &self,
        units: Range<usize>,
        to: &mut [u8],
        pack: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
    ) {
        let (cost, threads) = ((to.len() as f32 * PACKING) as u64, self.pool.threads());
        let (each, bytes) = (units.len().div_ceil(threads), to.len() / units.len());
        let shares: Vec<_> = to.chunks_mut(each * bytes).map(Mutex::new).collect();
        let share = |_, number: usize| {
            if let Some(to) = shares.get(number) {
                let first = units.start + number * each;
                pack(first..units.end.min(first + each), &mut to.lock());
            }
        };
        let helped = cost >= WORTH_SHARING && threads > 1 && self.pool.wake(cost);
        if !(helped && self.pool.run(1, &share)) {
            (0..shares.len()).for_each(|number| share(0, number));
        }
    }
}
