//! One measured row, as the JSON holds it.

use std::collections::BTreeMap;
use std::{env, fmt, fs};

use serde::{Deserialize, Serialize};

use crate::race::{self, Pace, Sample};
use crate::rows::{Row, Targets};
use crate::session::{COPY, OURS, Session};

type ByPeer<T> = BTreeMap<String, T>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub(super) name: String,
    pub(super) device: String,
    pub(super) threads: usize,
    pub(super) ours_seconds: f64,
    pub(super) peers: ByPeer<f64>,
    /// The least that each peer's time over ours should be.
    pub(super) targets: ByPeer<f64>,
    /// The time to copy the input, which is no peer's but a yardstick.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) copy_seconds: Option<f64>,
    /// Each side's peak memory.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) bytes: ByPeer<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) memory_targets: ByPeer<f64>,
    pub(super) versions: ByPeer<String>,
    pub(super) hardware: String,
    /// Whether other programs were running as the row ended, which makes its times worthless.
    pub(super) disturbed: bool,
}

/// A peer's time or memory over ours, and the least that it should be.
#[derive(Clone, Copy)]
pub(super) struct Ratio<'a> {
    pub(super) peer: &'a str,
    pub(super) value: f64,
    pub(super) target: f64,
}

impl Record {
    /// Times the sides of a row.
    pub(crate) fn measure(session: &Session, row: &Row, pace: Pace) -> anyhow::Result<Self> {
        session.reset();
        let mut sides = (row.sides)(session, row)?;
        sides.retain(|side| side.name == OURS || session.wants(&side.name));
        let samples = race::run(&mut sides, pace)?;
        let samples = sides.into_iter().map(|side| side.name).zip(samples);
        let by_peer = |targets: Targets| targets.iter().map(|it| (it.0.into(), it.1)).collect();
        let mut record = Self {
            name: row.name.clone(),
            device: session.rt.device().to_string(),
            threads: session.threads,
            targets: by_peer(row.targets),
            memory_targets: by_peer(row.memory_targets),
            hardware: hardware(session),
            disturbed: race::machine_is_busy(),
            ..Self::default()
        };
        for (side, Sample { seconds, bytes, version }) in samples {
            record.bytes.extend(bytes.map(|bytes| (side.clone(), bytes)));
            record.versions.extend((!version.is_empty()).then(|| (side.clone(), version)));
            match &*side {
                OURS => record.ours_seconds = seconds,
                COPY => record.copy_seconds = Some(seconds),
                _ => drop(record.peers.insert(side, seconds)),
            }
        }
        Ok(record)
    }

    /// The ratio of times to each peer.
    pub(super) fn ratios(&self) -> impl Iterator<Item = Ratio<'_>> {
        self.peers.iter().map(|(peer, seconds)| self.ratio(peer, *seconds))
    }

    pub(super) fn copy_ratio(&self) -> Option<Ratio<'_>> {
        self.copy_seconds.map(|seconds| self.ratio(COPY, seconds))
    }

    pub(super) fn memory_ratios(&self) -> impl Iterator<Item = Ratio<'_>> {
        self.memory_targets.iter().filter_map(|(peer, &target)| {
            let value = *self.bytes.get(peer)? as f64 / *self.bytes.get(OURS)? as f64;
            Some(Ratio { peer, value, target })
        })
    }

    /// The ratio to the fastest peer.
    pub(super) fn closest(&self) -> Option<Ratio<'_>> {
        self.ratios().min_by(|a, b| a.value.total_cmp(&b.value))
    }

    /// Whether it meets its targets.
    pub(super) fn holds(&self) -> bool {
        let fast = self.ratios().all(Ratio::holds) || self.copy_ratio().is_some_and(Ratio::holds);
        fast && self.memory_ratios().all(Ratio::holds)
    }

    /// Whether any peer that it has a target against was run.
    pub(super) fn is_judged(&self) -> bool {
        self.ratios().chain(self.copy_ratio()).any(|ratio| ratio.target > 0.0)
    }

    fn ratio<'a>(&self, peer: &'a str, seconds: f64) -> Ratio<'a> {
        let target = self.targets.get(peer).copied().unwrap_or_default();
        Ratio { peer, value: seconds / self.ours_seconds, target }
    }
}

impl Ratio<'_> {
    pub(super) fn holds(self) -> bool {
        self.value >= self.target
    }
}

fn hardware(session: &Session) -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(env::consts::ARCH, |it| it.1);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // The record has the thread count already.
    let description = session.rt.description();
    let device = description.split(&format!(", {} thread", session.threads)).next();
    format!("{model}, {cores} cores, {}, {}", env::consts::OS, device.unwrap_or_default())
}

/// Three significant digits.
pub(super) fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

pub(super) fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (unit, name) = units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1e-9, "ns"));
    format!("{} {name}", figure(seconds / unit))
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.holds() { "" } else { "MISS" };
        let (name, threads, time) = (&self.name, self.threads, duration(self.ours_seconds));
        write!(f, "{name:34} {threads:2} thr {time:>8} {verdict:4}")?;
        let times = self.ratios().chain(self.copy_ratio()).map(|ratio| (ratio, ""));
        for (ratio, what) in times.chain(self.memory_ratios().map(|ratio| (ratio, " memory"))) {
            write!(f, "  {}{what} {}×", ratio.peer, figure(ratio.value))?;
            if !ratio.holds() {
                write!(f, " (<{:.2})", ratio.target)?;
            }
        }
        if self.disturbed {
            write!(f, "  (machine busy)")?;
        }
        self.bytes.get(OURS).map_or(Ok(()), |bytes| write!(f, "  peak {} MiB", bytes >> 20))
    }
}
