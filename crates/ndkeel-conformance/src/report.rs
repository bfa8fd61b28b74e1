//! The outcome of a check, in a form fit for a bug report.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ndkeel::platform::HelperStats;
use ndkeel::{DType, Op};

/// One broken kernel fails many cases, and the first few say all that there is to say.
const LISTED_FOR_AN_OP: usize = 3;

/// One case that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The op under test, unless the case was a program of many.
    pub op: Option<Op>,
    /// The case's name, such as `sum float16 #3`.
    pub case: String,
    /// What was called, and what was wrong.
    pub message: String,
}

/// What [`check`](crate::check) found. It prints the device, the failures, the host fallbacks and the
/// helpers, and last a line `N passed, N failed`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    pub(crate) device: String,
    pub(crate) seed: u64,
    pub(crate) passed: usize,
    pub(crate) failures: Vec<Failure>,
    pub(crate) fallbacks: u64,
    /// The cases in which a job ran on the host.
    pub(crate) fell_back: BTreeMap<DType, BTreeSet<&'static str>>,
    pub(crate) helpers: Vec<HelperStats>,
}

impl Report {
    /// Whether no case failed. A check that finds nothing to run has a failure that says so.
    pub fn is_ok(&self) -> bool {
        self.failures.is_empty()
    }

    /// The number of cases that passed.
    pub fn passed(&self) -> usize {
        self.passed
    }

    /// Every case that failed, in the order in which they ran.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// The number of jobs that ran on the host, and so say nothing about the device.
    pub fn fallbacks(&self) -> u64 {
        self.fallbacks
    }

    /// How often each helper for a checked op ran, declined and failed during the check.
    pub fn helpers(&self) -> &[HelperStats] {
        &self.helpers
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FAIL {}\n    {}", self.case, self.message.replace('\n', "\n    "))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use std::env::consts::{ARCH, OS};
        writeln!(f, "ndkeel {} on {ARCH} {OS}, seed {}", env!("CARGO_PKG_VERSION"), self.seed)?;
        writeln!(f, "{}", self.device)?;
        let mut counts = BTreeMap::new();
        for failure in &self.failures {
            let count = counts.entry(failure.op).or_insert(0);
            *count += 1;
            if *count <= LISTED_FOR_AN_OP {
                writeln!(f, "{failure}")?;
            }
        }
        for (op, count) in counts.into_iter().filter(|it| it.1 > LISTED_FOR_AN_OP) {
            let what = op.map_or("programs", Op::name);
            writeln!(f, "and {} more failures of {what}", count - LISTED_FOR_AN_OP)?;
        }
        for HelperStats { name, op, ran, declined, failed, .. } in &self.helpers {
            writeln!(f, "helper {name} for {op}: ran {ran}, declined {declined}, failed {failed}")?;
        }
        writeln!(f, "host fallbacks: {}", self.fallbacks)?;
        for (dtype, ops) in &self.fell_back {
            writeln!(f, "    {dtype}: {}", Vec::from_iter(ops.iter().copied()).join(", "))?;
        }
        write!(f, "{} passed, {} failed", self.passed, self.failures.len())
    }
}
