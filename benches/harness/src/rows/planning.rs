//! Planning scales: ten times the jobs take at most fifteen times the time and memory. Each plan is
//! made in a process of its own, whose peak memory is then the plan's.

use std::process::{self, Command};

use anyhow::{Result, ensure};
use ndkeel::{DType::F32, Runtime};

use super::{Rows, Targets};
use crate::session::OURS;
use crate::{program, race};

const JOBS: usize = 1_000_000;
const TENTH: &str = "a tenth of the jobs";
const TARGETS: Targets = &[(TENTH, 1.0 / 15.0)];

/// The elements of one job.
const LEN: usize = 16;

pub(super) fn add(rows: &mut Rows) {
    for (name, shared) in [("independent", false), ("one_block", true)] {
        let row = rows.custom(format_args!("planning/{name}"), TARGETS, move |_, _| {
            let side = |name, jobs: usize| {
                let mut command = Command::new(std::env::current_exe()?);
                let blocks = if shared { 1 } else { jobs };
                command.args(["--plan", &jobs.to_string(), &blocks.to_string()]);
                anyhow::Ok(program::side(name, command))
            };
            Ok(vec![side(OURS, JOBS)?, side(TENTH, JOBS / 10)?])
        });
        (row.memory_targets, row.all_threads_only) = (TARGETS, true);
    }
}

/// Records and plans `jobs` additions: each into a block of its own, or all into windows of one
/// block, in a scattered order and each overlapping its neighbours.
pub(crate) fn plan(jobs: usize, blocks: usize) -> Result<()> {
    /// A prime that divides no job count, so that its multiples visit every window.
    const SCATTER: usize = 7919;
    let rt = Runtime::cpu()?;
    let ones = rt.ones([LEN], F32)?;
    let all = rt.zeros([if blocks == 1 { (jobs + 1) * LEN / 2 } else { 0 }], F32)?;
    let job = |n: usize| match blocks {
        1 => {
            let window = all.narrow(0, n * SCATTER % jobs * LEN / 2, LEN)?;
            window.in_place().add(&ones).map(|_| None)
        }
        _ => ones.add(&ones).map(Some),
    };

    let (before, mut recorded) = (program::peak_memory(process::id()), None);
    let seconds = race::timed(|| {
        let results = || (0..jobs).filter_map(|n| job(n).transpose()).collect();
        recorded = Some(rt.record::<Vec<_>>(results)?);
        Ok(())
    })?;
    eprintln!("time: {seconds}");
    if let Some((before, after)) = before.zip(program::peak_memory(process::id())) {
        eprintln!("memory: {}", after - before);
    }

    let (plan, results) = recorded.expect("it was recorded");
    plan.launch()?;
    let middle = match results.last() {
        Some(result) => result.clone(),
        None => all.narrow(0, LEN / 2, (jobs - 1) * LEN / 2)?,
    };
    ensure!(middle.equal(2.0)?.all(..)?.item::<bool>()?, "the plan gives a wrong result");
    // Freeing a million jobs one by one would only make the row slower.
    process::exit(0)
}
