//! A root block's state in one atomic word, so that one compare-and-swap checks it and borrows it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sync::AtomicU64;

// Two counters of 28 bits. Each stops at its top bit, which only leaked guards can reach.
const READER: u64 = 1;
const READERS: u64 = VIEWER - READER;
const VIEWER: u64 = 1 << 28;
const VIEWERS: u64 = WRITER - VIEWER;
const COUNTER_FULL: u64 = VIEWER >> 1 | WRITER >> 1;

const WRITER: u64 = 1 << 56;
const VIEWER_MUT: u64 = 1 << 57;
/// Threads are queued: newcomers must join them, and a release must wake them.
const QUEUED: u64 = 1 << 58;
const INITIALIZED: u64 = 1 << 59;
const FROZEN: u64 = 1 << 60;
const FREED: u64 = 1 << 61;

/// A way of holding a root. Launches end by themselves and are waited for; views are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Read,
    Write,
    View,
    ViewMut,
}

impl Hold {
    #[inline]
    pub(super) fn is_exclusive(self) -> bool {
        matches!(self, Self::Write | Self::ViewMut)
    }

    #[inline]
    fn unit(self) -> u64 {
        match self {
            Self::Read => READER,
            Self::Write => WRITER,
            Self::View => VIEWER,
            Self::ViewMut => VIEWER_MUT,
        }
    }

    #[inline]
    fn blocked_by(self) -> u64 {
        let always = WRITER | VIEWER_MUT | FREED | COUNTER_FULL;
        if self.is_exclusive() { always | READERS | VIEWERS | FROZEN } else { always }
    }
}

/// Why a hold was not granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Freed,
    Frozen,
    Viewed,
    /// A launch holds the root, or others are queued for it.
    Wait,
}

pub(crate) struct State(AtomicU64);

impl State {
    #[inline]
    pub(crate) fn new(initialized: bool) -> Self {
        Self(AtomicU64::new(if initialized { INITIALIZED } else { 0 }))
    }

    #[inline]
    pub(crate) fn is_initialized(&self) -> bool {
        self.0.load(Acquire) & (INITIALIZED | FREED) == INITIALIZED
    }

    #[inline]
    pub(crate) fn is_frozen(&self) -> bool {
        self.0.load(Acquire) & FROZEN != 0
    }

    #[inline]
    pub(crate) fn is_freed(&self) -> bool {
        self.0.load(Acquire) & FREED != 0
    }

    /// The caller holds the root exclusively.
    pub(crate) fn mark_initialized(&self) {
        self.0.fetch_or(INITIALIZED, AcqRel);
    }

    /// As [`mark_initialized`](Self::mark_initialized), for a new root that nobody else has seen.
    #[inline]
    pub(crate) fn mark_first_written(&self) {
        self.0.store(INITIALIZED, Release);
    }

    /// The caller holds the root, so that nobody is writing it.
    pub(crate) fn mark_frozen(&self) {
        self.0.fetch_or(FROZEN, AcqRel);
    }

    /// The caller holds the root exclusively.
    pub(crate) fn mark_freed(&self) {
        self.0.fetch_or(FREED, AcqRel);
    }

    pub(super) fn set_queued(&self, queued: bool) {
        match queued {
            true => self.0.fetch_or(QUEUED, AcqRel),
            false => self.0.fetch_and(!QUEUED, AcqRel),
        };
    }

    /// Takes a hold if that needs no wait. Only the head of the queue may `pass_queue`.
    #[inline]
    pub(super) fn try_hold(&self, hold: Hold, pass_queue: bool) -> Result<(), Refusal> {
        let blocked_by = hold.blocked_by() | if pass_queue { 0 } else { QUEUED };
        let take = |word: u64| (word & blocked_by == 0).then(|| word + hold.unit());
        match self.0.fetch_update(AcqRel, Acquire, take).map_err(|word| word & blocked_by) {
            Ok(_) => Ok(()),
            Err(cause) if cause & FREED != 0 => Err(Refusal::Freed),
            Err(cause) if cause & FROZEN != 0 => Err(Refusal::Frozen),
            Err(cause) if cause & (VIEWERS | VIEWER_MUT) != 0 => Err(Refusal::Viewed),
            Err(_) => Err(Refusal::Wait),
        }
    }

    /// Ends a hold, marking the root initialised in the same step if it was `written`, which needs
    /// an exclusive hold. Returns whether anybody is queued.
    #[inline]
    pub(super) fn release(&self, hold: Hold, written: bool) -> bool {
        let gained = if written { !self.0.load(Acquire) & INITIALIZED } else { 0 };
        self.0.fetch_add(gained.wrapping_sub(hold.unit()), AcqRel) & QUEUED != 0
    }
}
