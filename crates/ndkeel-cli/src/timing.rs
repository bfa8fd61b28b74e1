//! Timing work on a device: the fastest of several runs, each waited for.

use std::time::{Duration, Instant};

use ndkeel::{Result, Runtime};

/// Long enough for a processor or a GPU to raise its clock, short enough not to be waited for.
const ENOUGH: Duration = Duration::from_millis(250);

/// Slow work still gets this many runs, unless it has used up [`PATIENCE`].
const LEAST_RUNS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(3);

/// More runs than this find no better time, and only swell a trace.
const MOST_RUNS: usize = 2000;

/// The seconds that the fastest run took. The caller has made a first run, which compiles.
pub(crate) fn fastest(runtime: &Runtime, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    runtime.synchronize()?;
    let (began, mut best) = (Instant::now(), Duration::MAX);
    for runs in 1..=MOST_RUNS {
        let start = Instant::now();
        run()?;
        runtime.synchronize()?;
        best = best.min(start.elapsed());
        if began.elapsed() > if runs < LEAST_RUNS { PATIENCE } else { ENOUGH } {
            break;
        }
    }
    Ok(best.as_secs_f64())
}
