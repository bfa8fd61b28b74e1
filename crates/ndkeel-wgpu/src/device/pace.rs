//! How much work goes in one submission.
//!
//! Windows resets a GPU that takes two seconds over one, and other systems have such watchdogs too.
//! So times are estimated for a slow integrated GPU, and divided by how much faster this device has
//! shown itself to be.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use crate::lower::Effort;

/// The nanoseconds that a submission should take. The rest of the two seconds is for error.
pub(super) const BUDGET: f64 = 100e6;
/// The slow GPU moves 4 GB or does 16 billion multiply-adds in a second.
const ACCESS: f64 = 1.0;
/// What any GPU takes, however idle: for one lane's access, and for a dispatch.
const LATENCY: f64 = 100.0;
const DISPATCH: f64 = 5e3;
/// Beyond this, longer submissions would save nothing.
const FASTEST: u32 = 256;

/// Estimates in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// On the slow GPU.
    pub(super) work: f64,
    /// The part of that which does not depend on data, and so says how fast a device is.
    certain: f64,
    /// On any GPU.
    least: f64,
}

impl Cost {
    /// Adds workgroups that run beside those so far.
    pub(super) fn add(&mut self, effort: Effort, groups: u32) {
        let work = Self::of_one(effort) * f64::from(groups);
        self.work += work;
        self.certain += if effort.is_bound { 0.0 } else { work };
        self.least = self.least.max(DISPATCH + LATENCY * effort.accesses as f64);
    }

    /// The work of one workgroup.
    pub(super) fn of_one(effort: Effort) -> f64 {
        ACCESS * effort.lanes as f64 * effort.accesses as f64
    }
}

#[derive(Default)]
pub(super) struct Pace {
    /// How many times faster than the slow GPU the device is at least. Zero until it is known.
    speed: Arc<AtomicU32>,
    /// The estimated time of the open submission, and its certain work.
    time: f64,
    certain: f64,
}

impl Pace {
    /// Counts a dispatch toward the open submission, unless that is too full for it.
    pub(super) fn admit(&mut self, cost: Cost) -> bool {
        let time = (cost.work / f64::from(self.speed.load(Relaxed).max(1))).max(cost.least);
        let fits = self.time == 0.0 || self.time + time <= BUDGET;
        if fits {
            (self.time, self.certain) = (self.time + time, self.certain + cost.certain);
        }
        fits
    }

    /// Closes the submission, and gives what to call once it is done if that would tell anything.
    /// Waiting behind others, or a late call, only makes the device look slower than it is.
    pub(super) fn close(&mut self) -> Option<impl FnOnce() + Send + use<>> {
        let (certain, speed, start) = (self.certain, self.speed.clone(), Instant::now());
        (self.time, self.certain) = (0.0, 0.0);
        (certain >= BUDGET / 4.0).then_some(move || {
            let shown = certain / start.elapsed().as_nanos() as f64;
            speed.fetch_max((shown as u32).min(FASTEST), Relaxed);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certain_work_shows_that_a_device_is_faster() {
        for is_bound in [true, false] {
            let (mut pace, mut cost) = (Pace::default(), Cost::default());
            cost.add(Effort { lanes: 256, accesses: 1024, is_bound }, 1 << 20);
            assert!(pace.admit(cost) && !pace.admit(cost));
            pace.close().into_iter().for_each(|done| done());
            assert_eq!(pace.speed.load(Relaxed) > 1, !is_bound);
        }
    }
}
