//! One device and thread count: it sets up the sides of a row, and checks that they agree.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bench_protocol::Request;
use ndkeel::Runtime;

use crate::ours::Ours;
use crate::race::{Sample, Side};
use crate::work::{Mode, Work};
use crate::{peers, worker::Worker};

/// The name of ndkeel's side.
pub(crate) const OURS: &str = "ndkeel";

/// The side that only copies the first input, as a yardstick.
pub(crate) const COPY: &str = "copy";

/// How far two results may differ, as a share of an element's size plus the mean size. It allows
/// for float32 sums of millions of terms in any order.
const TOLERANCE: f64 = 1e-3;

/// Which worker runs a peer. OpenBLAS has its own, so that the Rust peers need no Python.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Host {
    Python,
    Native,
    OpenBlas,
    Burn { fused: bool },
}

impl Host {
    fn of(peer: &str) -> Self {
        match peer.split('-').next() {
            Some("pytorch" | "numpy" | "cuda") => Self::Python,
            Some("burn") => Self::Burn { fused: peer == "burn-fused" },
            Some("openblas") => Self::OpenBlas,
            _ => Self::Native,
        }
    }
}

pub(crate) struct Session {
    pub(crate) rt: Runtime,
    pub(crate) threads: usize,
    /// The peers to leave out, by how their names start.
    without: Vec<String>,
    workers: RefCell<HashMap<Host, Rc<RefCell<Worker>>>>,
}

impl Session {
    pub(crate) fn new(device: &str, threads: usize, without: Vec<String>) -> Result<Self> {
        let rt = Runtime::builder().device(device).threads(threads).strict(true).build()?;
        Ok(Self { rt, threads, without, workers: RefCell::default() })
    }

    pub(crate) fn wants(&self, peer: &str) -> bool {
        !self.without.iter().any(|start| peer.starts_with(start))
    }

    /// Makes sure that a row inherits nothing from the last one.
    pub(crate) fn reset(&self) {
        self.rt.constants().clear();
        self.rt.context().trim();
        self.workers.borrow_mut().retain(|_, worker| worker.borrow_mut().is_alive());
    }

    /// ndkeel and each of `peers` on the same work. Every side's first call must give what ndkeel
    /// gives op by op.
    pub(crate) fn sides(&self, mut work: Work, peers: &[&str]) -> Result<Vec<Side<'_>>> {
        let mut ours = Ours::reference(&self.rt, &mut work)?;
        let expected = ours.samples()?;
        if work.mode != Mode::Eager {
            ours = Ours::new(&self.rt, &work, work.mode)?;
            ours.call()?;
            agree(&expected, &ours.samples()?.concat(), work.slack).context("the plan")?;
        }
        let mut sides = vec![ours.side(OURS)];
        let mut loaded = Vec::new();
        for &peer in peers.iter().filter(|peer| self.wants(peer)) {
            let (host, name) = (Host::of(peer), peer.to_owned());
            let worker = self.worker(host)?;
            let ask = move |request, payload: &[u8]| worker.borrow_mut().ask(&request, payload);
            if !loaded.contains(&host) {
                ask(Request::Load(work.program.clone()), &work.payload).context(name.clone())?;
                loaded.push(host);
            }
            let (reply, found) = ask(Request::Prepare(name.clone()), &[]).context(name.clone())?;
            if !peer.ends_with(COPY) {
                let found = bytemuck::pod_collect_to_vec(&found);
                agree(&expected, &found, work.slack).context(name.clone())?;
            }
            let turn = move |calls| {
                let seconds = ask(Request::Time(name.clone(), calls), &[])?.0.seconds;
                Ok(Sample { seconds, bytes: None, version: reply.version.clone() })
            };
            sides.push(Side { name: peer.into(), turn: Box::new(turn) });
        }
        Ok(sides)
    }

    fn worker(&self, host: Host) -> Result<Rc<RefCell<Worker>>> {
        Ok(match self.workers.borrow_mut().entry(host) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let command = match host {
                    Host::Python => peers::python_worker(self.threads)?,
                    Host::Burn { fused } => peers::burn_worker(fused)?,
                    _ => peers::native_worker(self.threads, host == Host::OpenBlas)?,
                };
                entry.insert(Rc::new(Worker::start(command)?.into())).clone()
            }
        })
    }
}

/// Fails unless `found` is the results of `expected`, one after another.
pub(crate) fn agree(expected: &[Vec<f64>], mut found: &[f64], slack: f64) -> Result<()> {
    let len: usize = expected.iter().map(Vec::len).sum();
    ensure!(len > 0, "the row compares nothing");
    ensure!(found.len() == len, "it gives {} elements, not {len}", found.len());
    for (n, result) in expected.iter().enumerate() {
        let finite = result.iter().filter(|x| x.is_finite());
        let mean = finite.map(|x| x.abs()).sum::<f64>() / result.len() as f64;
        // Only a lone element has no neighbours from which to take a size.
        let slack = if result.len() == 1 || slack.is_infinite() { slack } else { 0.0 };
        for (&ours, &theirs) in result.iter().zip(found) {
            let near = (ours - theirs).abs() <= TOLERANCE * (ours.abs() + mean) + slack;
            let fine = near && ours.is_finite() || ours == theirs;
            ensure!(fine, "result {n} has {theirs} where ndkeel has {ours}");
        }
        found = &found[result.len()..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_results_of_equal_length_agree() {
        let expected = [vec![1.0, 0.0], vec![f64::INFINITY]];
        assert!(agree(&expected, &[1.0001, 1e-5, f64::INFINITY], 0.0).is_ok());
        for wrong in [
            &[1.01, 0.0, f64::INFINITY][..],
            &[f64::NAN, 0.0, f64::INFINITY],
            &[1.0, 0.0, 1e30],
            &[1.0, 0.0],
        ] {
            assert!(agree(&expected, wrong, 0.0).is_err(), "{wrong:?}");
        }
        assert!(agree(&[], &[], 0.0).is_err());
    }
}
