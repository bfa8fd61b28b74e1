//! What the device is asked to show the first time that a kernel depends on it: whether its
//! cooperative matrices are right, and which tiles are fastest.
//!
//! Timings vary, so they choose only among tiles that give the same bits.

use std::sync::OnceLock;
use std::time::Duration;

use ndkeel_core::{DType, ErrorKind, Result};

use crate::kernels::tiles_of;
use crate::lower::{Matrices, Tuned, Tuner, Untuned};
use crate::trial::{Bench, Trial};

/// The rows, columns and terms of the check: more than a small tile, and no multiple of anything.
const CHECKED: [usize; 3] = [75, 69, 93];
/// Timings take the first of these sides at which a product lasts long enough, or else the last.
const SIDES: [usize; 3] = [512, 1024, 2048];
const TERMS: usize = 1024;
const LONG_ENOUGH: Duration = Duration::from_millis(20);
/// The least of this many runs counts.
const RUNS: usize = 3;
/// A later tile has to take at most this share of the time of the best so far, so that noise seldom decides.
const MARGIN: f64 = 0.97;

/// The answers so far.
#[derive(Default)]
pub(crate) struct Tuning {
    matrices_are_right: OnceLock<bool>,
    /// By [`Tuned`].
    tiles: [OnceLock<usize>; 2],
}

/// Finds the answers that are missing.
pub(crate) struct DeviceTuner<'a> {
    pub(crate) tuning: &'a Tuning,
    pub(crate) bench: Bench<'a>,
}

impl Tuner for DeviceTuner<'_> {
    fn matrices(&self) -> Result<Option<Matrices>> {
        let Some(matrices) = self.bench.gpu.driver.matrices else { return Ok(None) };
        if self.tuning.matrices_are_right.get().is_none() {
            self.judge(self.check(matrices, Trial::expected))?;
        }
        Ok(Some(matrices).filter(|_| !self.has_wrong_matrices()))
    }

    fn has_wrong_matrices(&self) -> bool {
        self.tuning.matrices_are_right.get() == Some(&false)
    }

    fn tile(&self, product: Tuned) -> usize {
        *self.tuning.tiles[product as usize].get_or_init(|| {
            let (disk, tiles) = (&self.bench.gpu.driver.disk, tiles_of(product));
            let file = format!("{product:?}-tile").to_lowercase();
            let kept =
                disk.read(&file).and_then(|it| tiles.iter().position(|tile| tile.as_bytes() == it));
            kept.unwrap_or_else(|| match self.fastest(product, tiles.len()) {
                Ok(number) => {
                    disk.write(&file, tiles[number].as_bytes());
                    number
                }
                // Memory may be short, and any tile is right.
                Err(error) => {
                    tracing::warn!(%error, "cannot time the tiles");
                    0
                }
            })
        })
    }
}

impl<'a> DeviceTuner<'a> {
    /// Whether products come out as `expected` with each way of loading a matrix, on the usual large
    /// tile and on the smallest.
    fn check(&self, matrices: Matrices, expected: fn(&Trial<'a>) -> Vec<u8>) -> Result<bool> {
        for (transposed, tile) in [(false, 0), (true, tiles_of(Tuned::Cooperative).len() - 1)] {
            let trial = Trial::new(self.bench, (DType::F16, 1.0), CHECKED, transposed)?;
            trial.run(Untuned { matrices: Some(matrices), tile: Some(tile) })?;
            if trial.sample()? != expected(&trial) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A shader that the driver refuses is as good as wrong. Any other error leaves the question open.
    fn judge(&self, outcome: Result<bool>) -> Result<()> {
        let driver = &self.bench.gpu.driver;
        let why = match outcome {
            Ok(true) => None,
            Ok(false) => Some("a product came out wrong".to_owned()),
            Err(refusal) if refusal.kind() == ErrorKind::Shader => Some(refusal.to_string()),
            Err(error) => return Err(error),
        };
        if self.tuning.matrices_are_right.set(why.is_none()).is_ok()
            && let Some(why) = why
        {
            driver.counters.add(|counters| &counters.failed_checks, 1);
            tracing::warn!(adapter = %driver.adapter, why, "cooperative matrices are not used");
        }
        driver.healthy()
    }

    fn fastest(&self, product: Tuned, count: usize) -> Result<usize> {
        let _span = tracing::debug_span!("tune", ?product).entered();
        let (dtype, matrices) = match product {
            Tuned::Plain => (DType::F32, None),
            Tuned::Cooperative => (DType::F16, self.bench.gpu.driver.matrices),
        };
        let time = |trial: &Trial<'_>, tile| {
            let mut runs = (0..RUNS).map(|_| trial.run(Untuned { matrices, tile: Some(tile) }));
            runs.try_fold(Duration::MAX, |least, run| run.map(|run| run.min(least)))
        };
        let mut sides = SIDES.into_iter().peekable();
        let (trial, mut best) = loop {
            let side = sides.next().expect("the last one ends the search");
            // Thirds are rounded, so that the order of a sum shows in its bits.
            let trial =
                Trial::new(self.bench, (dtype, 1.0 / 3.0), [side, side, side.min(TERMS)], false)?;
            let first = time(&trial, 0)?;
            if first >= LONG_ENOUGH || sides.peek().is_none() {
                break (trial, (0, first));
            }
        };
        let bits = trial.sample()?;
        for tile in 1..count {
            let spent = time(&trial, tile)?;
            let agrees = trial.sample()? == bits;
            tracing::debug!(tile, ?spent, best = ?best.1, agrees, "timed");
            if agrees && spent <= best.1.mul_f64(MARGIN) {
                best = (tile, spent);
            }
        }
        Ok(best.0)
    }
}

#[cfg(test)]
mod tests {
    use ndkeel_core::error;

    use super::*;
    use crate::jobs::Jobs;
    use crate::options::Options;

    #[test]
    fn matrices_that_are_wrong_or_refused_are_given_up_and_counted() -> Result<()> {
        for is_refused in [true, false] {
            let opened = Jobs::new(Options::new());
            let Some(jobs) = ndkeel_testkit::present("gpu", opened) else { return Ok(()) };
            let (tuner, driver) = (jobs.tuner(), &jobs.gpu.driver);
            let outcome = if is_refused {
                Err(error!(Shader, "no such instruction"))
            } else {
                let offered = driver.matrices.ok_or("the adapter has no cooperative matrices");
                let Some(matrices) = ndkeel_testkit::present("matrices", offered) else { continue };
                assert!(tuner.check(matrices, Trial::expected)?);
                tuner.check(matrices, |trial| trial.expected().into_iter().rev().collect())
            };
            assert!(tuner.judge(Err(error!(Argument, "not about the matrices"))).is_err());
            assert!(!tuner.has_wrong_matrices());
            tuner.judge(outcome)?;
            assert!(tuner.has_wrong_matrices() && tuner.matrices()?.is_none());
            assert!(driver.counters.by_name().contains(&("failed_checks", 1)));
        }
        Ok(())
    }
}
