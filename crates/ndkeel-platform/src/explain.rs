//! What a batch will do, for people and for tests.

use std::fmt;

use ndkeel_core::DeviceId;
use ndkeel_ops::Op;

use crate::Batch;
use crate::executor::{Route, Runner};

/// One planned job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobReport {
    /// Its wave, from zero.
    pub wave: usize,
    /// Its op, or each op of a fused chain.
    pub ops: Vec<Op>,
    /// The op with its operands.
    pub text: String,
    /// Where it runs.
    pub device: DeviceId,
    /// The name of the kernel or the helper.
    pub kernel: String,
    /// Whether a helper runs it.
    pub by_helper: bool,
    /// Whether it runs on the host because the device cannot.
    pub falls_back: bool,
    /// Whether it may run as the last step of a product, or on a device of a reduction or a norm.
    pub is_epilogue: bool,
    /// Each helper or device that was passed over, with its reason.
    pub declined: Vec<(String, String)>,
}

/// A batch's jobs, waves, fusions and bytes. It prints one line a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The jobs after planning, by wave.
    pub jobs: Vec<JobReport>,
    /// The number of jobs before planning.
    pub recorded: usize,
    /// How many were dropped because nothing uses their results.
    pub dropped: usize,
    /// The number of waves.
    pub waves: usize,
    /// The bytes that the intermediates share.
    pub arena_bytes: usize,
}

impl Explanation {
    pub(crate) fn of(batch: &Batch) -> Self {
        let (schedule, mut jobs) = (&batch.schedule, Vec::new());
        for n in 0..schedule.len() {
            let job = schedule.job(n);
            let step = batch.steps.get(batch.steps.partition_point(|step| step.jobs.end <= n));
            let compiled = step.and_then(|step| Some((step.compiled.as_ref()?, step.jobs.start)));
            let steps = job.chain().map(|chain| chain.steps().map(|step| step.op()).collect());
            let mut report = JobReport {
                wave: schedule.wave_of(n),
                ops: steps.unwrap_or_else(|| vec![job.op()]),
                text: job.to_string(),
                device: batch.executor.backend().context().device(),
                kernel: compiled
                    .map_or("built-in".into(), |(it, start)| it.program.kernel(n - start)),
                by_helper: false,
                falls_back: false,
                is_epilogue: false,
                declined: Vec::new(),
            };
            batch.routes.get(&n).into_iter().for_each(|route| report.follow(route));
            jobs.push(report);
        }
        (0..schedule.len())
            .filter_map(|n| schedule.epilogue(n))
            .for_each(|n| jobs[n].is_epilogue = true);
        Self {
            jobs,
            recorded: schedule.recorded(),
            dropped: schedule.dropped(),
            waves: schedule.waves().len(),
            arena_bytes: schedule.arena_bytes(),
        }
    }
}

impl JobReport {
    fn follow(&mut self, route: &Route) {
        self.declined.extend_from_slice(&route.declined);
        match &route.runner {
            Runner::Builtin => {}
            Runner::Helper(helper) => (self.kernel, self.by_helper) = (helper.name().into(), true),
            Runner::Host(route) => {
                (self.device, self.falls_back) = (DeviceId::CPU, true);
                self.follow(route);
            }
        }
    }
}

impl fmt::Display for JobReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { wave, device, text, kernel, .. } = self;
        let by = if self.by_helper { "helper" } else { "kernel" };
        write!(f, "wave {wave}  {device}  {text}  {by} {kernel}")?;
        f.write_str(if self.falls_back { "  (host fallback)" } else { "" })?;
        f.write_str(if self.is_epilogue { "  (last step of the job before)" } else { "" })?;
        self.declined.iter().try_for_each(|(who, why)| write!(f, "\n    {who} declined: {why}"))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, recorded, dropped, waves, arena_bytes } = self;
        let chains = jobs.iter().map(|job| job.ops.len()).filter(|&ops| ops > 1);
        write!(
            f,
            "jobs: {} (recorded {recorded}, dropped {dropped}, fused {} into {}); waves: {waves}; \
             intermediates: {arena_bytes} bytes",
            jobs.len(),
            chains.clone().sum::<usize>(),
            chains.count(),
        )?;
        jobs.iter().try_for_each(|job| write!(f, "\n{job}"))
    }
}
