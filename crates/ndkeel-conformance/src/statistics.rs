//! The distributions of the random ops, whose bits the table checks.

use ndkeel::DType::{self, Bool, F32, I32};
use ndkeel::{Op, Result, Runtime, Tensor};

use crate::device::download;
use crate::suite::{Outcome, Suite};

const SAMPLES: usize = 40_000;
/// Right numbers stray this many standard errors less than once in a hundred million times.
const SIGMAS: f64 = 6.0;

/// The op and dtype, a call, points at which to test, and the chance of being at most a point.
type Law = (Op, DType, fn(&Runtime) -> Result<Tensor>, &'static [f64], fn(f64) -> f64);

const LAWS: &[Law] = &[
    (
        Op::RANDOM_UNIFORM,
        F32,
        |rt| rt.random_uniform([SAMPLES], -1.0, 3.0, F32),
        &[-1.0, -0.9, 0.0, 1.0, 2.0, 2.9, 3.0],
        |x| (x + 1.0) / 4.0,
    ),
    (
        Op::RANDOM_NORMAL,
        F32,
        |rt| rt.random_normal([SAMPLES], 1.0, 2.0, F32),
        &[-4.0, -1.0, 0.0, 1.0, 2.0, 3.0, 6.0],
        |x| libm::erfc((1.0 - x) / 8f64.sqrt()) / 2.0,
    ),
    (
        // A third of int32's range is where the remainder of a 32-bit word is most biased.
        Op::RANDOM_INTEGERS,
        I32,
        |rt| rt.random_integers([SAMPLES], -1_500_000_000, 1_500_000_000, I32),
        &[-1.5e9, -1e9, -2e8, 0.0, 1e9, 1.5e9],
        |x| (x + 1.5e9) / 3e9,
    ),
    (Op::RANDOM_BERNOULLI, Bool, |rt| rt.random_bernoulli([SAMPLES], 0.3, Bool), &[0.0], |_| 0.7),
];

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options) = (suite.rt, suite.options);
    for &(op, dtype, call, points, law) in LAWS.iter().filter(|it| options.covers(it.0, it.1)) {
        suite.case((Some(op), dtype), "follows its law, afresh each time", |mut dice| {
            rt.seed(dice.word());
            let values =
                |x: &Tensor| download(x).map(|x| x.data.iter().map(|x| x.value()).collect());
            let mut draws: Vec<Vec<f64>> = vec![values(&call(rt)?)?, values(&call(rt)?)?];
            let (plan, results) = rt.record(|| Ok([call(rt)?, call(rt)?]))?;
            for _ in 0..2 {
                plan.launch()?;
                draws.extend([values(&results[0])?, values(&results[1])?]);
            }
            let (middle, half) = (points[points.len() / 2], law(points[points.len() / 2]));
            for (n, draw) in draws.iter().enumerate() {
                for &point in points {
                    let below = draw.iter().map(|&x| x <= point);
                    share(&format!("draw {n} is at most {point}"), below, law(point))?;
                }
                let earlier = draws[..n].iter().map(|other| &other[..]);
                for other in earlier.chain([&draw[1..]]) {
                    let both = draw.iter().zip(other).map(|(&a, &b)| a <= middle && b <= middle);
                    share(&format!("draw {n} and another are both low"), both, half * half)?;
                }
            }
            Ok(())
        });
    }
}

fn share(what: &str, events: impl ExactSizeIterator<Item = bool>, chance: f64) -> Outcome {
    let total = events.len() as f64;
    let count = events.filter(|&happened| happened).count() as f64;
    // The second term covers overlapping pairs and a rare hit on the very edge of the range.
    let room = SIGMAS * (total * chance * (1.0 - chance)).sqrt() * 1.3 + 2.0;
    if (count - total * chance).abs() <= room {
        return Ok(());
    }
    Err(format!("{what} {count} times in {total}, want {:.0} ± {room:.0}", total * chance).into())
}
