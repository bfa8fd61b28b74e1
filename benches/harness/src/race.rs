//! Timing the sides of a row in turns, so that a machine whose speed drifts treats all alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// What one turn took.
#[derive(Clone, Default)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    /// Peak memory, where the side is a process of its own.
    pub(crate) bytes: Option<u64>,
    /// The version of the library that was timed, or nothing.
    pub(crate) version: String,
}

/// One contestant.
pub(crate) struct Side<'a> {
    pub(crate) name: String,
    /// Does the work so many times, and gives the total.
    pub(crate) turn: Box<dyn FnMut(u64) -> Result<Sample> + 'a>,
}

/// How long a row is measured.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// The fewest and the most turns of each side, after its warm-up.
    rounds: [usize; 2],
    /// A turn repeats the work until it lasts about this long.
    turn_seconds: f64,
    /// Slow rows get fewer rounds, so that they take about this long.
    row_seconds: f64,
}

impl Pace {
    pub(crate) fn new(quick: bool, sweep: bool) -> Self {
        let (rounds, turn_seconds, row_seconds) = match (quick, sweep) {
            (false, false) => ([2, 7], 0.02, 2.5),
            (true, false) => ([1, 3], 0.01, 1.0),
            (_, true) => ([1, 3], 0.005, 2.5),
        };
        Self { rounds, turn_seconds, row_seconds }
    }

    pub(crate) fn with_turns_of(self, turn_seconds: f64) -> Self {
        let row_seconds = self.row_seconds * (turn_seconds / self.turn_seconds).max(1.0);
        Self { turn_seconds, row_seconds, ..self }
    }
}

impl<'a> Side<'a> {
    /// A side that reports its own seconds for so many calls.
    pub(crate) fn new(name: &str, mut seconds: impl FnMut(u64) -> Result<f64> + 'a) -> Self {
        let turn = move |calls| Ok(Sample { seconds: seconds(calls)?, ..Sample::default() });
        Self { name: name.into(), turn: Box::new(turn) }
    }

    /// A side that is a function in this process.
    pub(crate) fn function(name: &str, mut call: impl FnMut() -> Result<()> + 'a) -> Self {
        Self::new(name, move |calls| timed(|| (0..calls).try_for_each(|_| call())))
    }

    /// The time of one call, from a turn of several.
    fn take_turn(&mut self, calls: u64) -> Result<Sample> {
        let total = (self.turn)(calls).with_context(|| self.name.clone())?;
        Ok(Sample { seconds: total.seconds / calls as f64, ..total })
    }

    /// Warms up, and finds how many calls fill a turn.
    fn calibrate(&mut self, turn_seconds: f64) -> Result<(u64, Sample)> {
        let mut calls = 1;
        loop {
            let sample = self.take_turn(calls)?;
            let filling = (turn_seconds / sample.seconds.max(1e-9)).ceil() as u64;
            if filling <= 8 * calls {
                return Ok((filling, sample));
            }
            calls = filling / 2;
        }
    }
}

/// The seconds that `work` takes.
pub(crate) fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Whether other programs want a core just now. Only Linux tells.
pub(crate) fn machine_is_busy() -> bool {
    let others_run = |_| {
        // Long enough for our own idle threads to stop spinning.
        std::thread::sleep(Duration::from_millis(1));
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        load.split([' ', '/']).nth(3).is_some_and(|running| running != "1")
    };
    (0..5).all(others_run)
}

/// Each side's median turn.
pub(crate) fn run(sides: &mut [Side<'_>], pace: Pace) -> Result<Vec<Sample>> {
    let start = Instant::now();
    let first = sides.iter_mut().map(|side| side.calibrate(pace.turn_seconds));
    let first = first.collect::<Result<Vec<_>>>()?;
    let [fewest, most] = pace.rounds;
    let rounds = ((pace.row_seconds / start.elapsed().as_secs_f64()) as usize).clamp(fewest, most);
    // Work that is too slow to repeat often is too long to need a warm-up, so the first turn counts.
    let warm_up =
        |first: &(u64, Sample)| if rounds < most { vec![first.1.clone()] } else { vec![] };
    let mut turns: Vec<_> = first.iter().map(warm_up).collect();
    for round in 0..rounds {
        // Rotate, so that no side always goes first.
        for n in (0..sides.len()).map(|n| (n + round) % first.len()) {
            turns[n].push(sides[n].take_turn(first[n].0)?);
        }
    }
    let median = |mut samples: Vec<Sample>| {
        samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        samples.swap_remove((samples.len() - 1) / 2)
    };
    Ok(turns.into_iter().map(median).collect())
}
