//! What a call costs beyond its arithmetic: eagerly, recorded, at a free length, and in bulk.

use std::hint::black_box;

use anyhow::{Result, ensure};
use ndkeel::{DType::F32, Dim, Plan, Runtime, Tensor};

use super::{Rows, Targets};
use crate::race::{Side, timed};
use crate::session::OURS;

const LEN: usize = 64;
const LOOP: &str = "a Rust loop";
const ADD: &str = "an eager add";

/// The additions in one recording.
const RECORDED: usize = 1000;

const MANY: usize = 10_000;
const TENTH: &str = "a tenth as many";
const LINEAR: Targets = &[(TENTH, 1.0 / 15.0)];

type Call = fn(&Tensor, &Tensor, &Tensor) -> ndkeel::Result<Tensor>;

pub(super) fn add(rows: &mut Rows) {
    let add: Call = |a, b, _| a + b;
    let calls: [(&str, Targets, Call); 4] = [
        ("add", &[(LOOP, 1.0 / 7.0)], add),
        ("number", &[(ADD, 1.0 / 1.3)], |a, _, _| a * 1.5),
        ("broadcast", &[(ADD, 1.0 / 1.8)], |a, _, row| a + row),
        ("slice", &[(ADD, 1.0 / 0.8)], |a, _, _| a.at(2..6)),
    ];
    for (name, targets, call) in calls {
        let row = rows.custom(format_args!("overhead/{name}"), targets, move |session, row| {
            let peer =
                if row.targets[0].0 == LOOP { rust_loop() } else { eager(ADD, &session.rt, add)? };
            Ok(vec![eager(OURS, &session.rt, call)?, peer])
        });
        row.all_threads_only = true;
    }

    let row = rows.custom("overhead/record", &[(LOOP, 1.0 / 35.0)], |session, _| {
        let (rt, x) = (&session.rt, session.rt.ones([LEN], F32)?);
        let record =
            move || rt.record(|| (0..RECORDED).map(|_| &x + &x).collect::<Result<Vec<_>, _>>());
        let each = move |calls: u64| {
            let (plans, mut seconds) = (calls.div_ceil(RECORDED as u64), 0.0);
            for _ in 0..plans {
                let mut recorded = None;
                seconds += timed(|| Ok(record().map(|plan| recorded = Some(plan))?))?;
            }
            Ok(seconds * calls as f64 / (plans as usize * RECORDED) as f64)
        };
        Ok(vec![Side::new(OURS, each), rust_loop()])
    });
    row.all_threads_only = true;

    rows.custom("free_length", &[("a fixed length", 1.0 / 1.15)], |session, _| {
        const MOST: usize = 1 << 18;
        let (rt, n) = (&session.rt, session.rt.integer(0..=MOST)?);
        let x = rt.random_uniform([MOST], -1.0, 1.0, F32)?;
        let chain = |len: Dim| {
            rt.record(|| ((x.narrow(0, 0, len)? * 3.0)?.abs()? - 0.25)?.relu()?.square()? + 1.0)
        };
        let ((free, got), (fixed, want)) = (chain(Dim::from(&n))?, chain((MOST / 2).into())?);
        n.set(MOST / 2)?;
        free.launch().and_then(|()| fixed.launch())?;
        ensure!(got.to_vec::<f32>()? == want.to_vec::<f32>()?, "the two plans differ");
        // The length changes before each launch.
        let mut lengths = [MOST / 2 - 1, MOST / 2].into_iter().cycle();
        let launch = move || Ok(n.set(lengths.next().unwrap_or(0)).and_then(|()| free.launch())?);
        Ok(vec![
            Side::function(OURS, launch),
            Side::function("a fixed length", move || Ok(fixed.launch()?)),
        ])
    });

    for (name, side) in [("tensors", binding as Bulk), ("integers", setting)] {
        let row = rows.custom(format_args!("bind/{name}"), LINEAR, move |session, _| {
            Ok(vec![side(OURS, &session.rt, MANY)?, side(TENTH, &session.rt, MANY / 10)?])
        });
        row.all_threads_only = true;
    }
}

fn eager(name: &str, rt: &Runtime, call: Call) -> Result<Side<'static>> {
    let (a, b, row) =
        (rt.ones([8, LEN / 8], F32)?, rt.ones([8, LEN / 8], F32)?, rt.ones([LEN / 8], F32)?);
    Ok(Side::function(name, move || Ok(call(&a, &b, &row).map(black_box).map(drop)?)))
}

/// The same addition, collected into a new vector.
fn rust_loop() -> Side<'static> {
    let (a, b) = (vec![1f32; LEN], vec![1f32; LEN]);
    Side::function(LOOP, move || {
        black_box(black_box(&a).iter().zip(black_box(&b)).map(|(a, b)| a + b).collect::<Vec<_>>());
        Ok(())
    })
}

type Bulk = fn(&str, &Runtime, usize) -> Result<Side<'static>>;

/// Binds another tensor in the place of each of a plan's inputs, and launches it.
fn binding(name: &str, rt: &Runtime, count: usize) -> Result<Side<'static>> {
    let tensors = || (0..count).map(|_| rt.ones([16], F32)).collect::<Result<Vec<_>, _>>();
    let (inputs, others) = (tensors()?, tensors()?);
    let (plan, results) = rt.record(|| inputs.iter().map(Tensor::negative).collect())?;
    Ok(relaunching(name, plan, results, move |plan, turn| {
        let bound = inputs.iter().zip([&others, &inputs][turn % 2]);
        bound.into_iter().try_for_each(|(recorded, new)| plan.bind(recorded, new))
    }))
}

/// Changes each of a plan's integer parameters, and launches it.
fn setting(name: &str, rt: &Runtime, count: usize) -> Result<Side<'static>> {
    let (x, lengths) = (rt.ones([16], F32)?, (0..count).map(|_| rt.integer(1..=16)));
    let lengths = lengths.collect::<Result<Vec<_>, _>>()?;
    let (plan, results) =
        rt.record(|| lengths.iter().map(|n| x.narrow(0, 0, n)?.negative()).collect())?;
    Ok(relaunching(name, plan, results, move |_, turn| {
        lengths.iter().try_for_each(|n| n.set(8 + turn % 2))
    }))
}

fn relaunching(
    name: &str,
    plan: Plan,
    results: Vec<Tensor>,
    change: impl Fn(&Plan, usize) -> ndkeel::Result<()> + 'static,
) -> Side<'static> {
    let mut turns = 0..;
    Side::function(name, move || {
        change(&plan, turns.next().unwrap_or(0)).and_then(|()| plan.launch())?;
        ensure!(results[0].at(0)?.item::<f32>()? == -1.0, "the plan gives a wrong result");
        Ok(())
    })
}
