use std::collections::HashSet;

use ndkeel_surface::{Planner, Schedule};
use proptest::prelude::*;

use super::*;

fn texts(schedule: &Schedule) -> Vec<String> {
    (0..schedule.len()).map(|n| schedule.job(n).to_string().replace("float32", "")).collect()
}

#[test]
fn disjoint_rows_and_columns_share_a_wave() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[300, 200]));
    for axis in [0, 1, 0] {
        for n in 0..x.1.shape()[axis] {
            let line = part(&x, axis as i64, n, 1);
            push(&mut surface, Op::EXP, &line, &[&line])?;
        }
    }
    let schedule = Planner::new().plan(surface)?;
    assert_eq!(schedule.waves().map(|wave| wave.len()).collect::<Vec<_>>(), [300, 200, 300]);
    Ok(())
}

#[test]
fn branches_fuse_and_unused_results_go() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[8]));
    let (a, b) = (call(&mut surface, Op::EXP, &[&x]), call(&mut surface, Op::SIN, &[&x]));
    call(&mut surface, Op::TAN, &[&a]);
    let _sum = call(&mut surface, Op::ADD, &[&a, &b]);
    drop(a);
    let schedule = Planner::new().fuse(8).plan(surface)?;
    assert_eq!(texts(&schedule), ["fused[sin, exp, add]([8]) -> [8], [8]"]);
    assert_eq!((schedule.dropped(), schedule.arena_bytes()), (1, 0));
    Ok(())
}

#[test]
fn small_jobs_that_would_spare_no_memory_stay_as_they_are() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[2, 2]));
    let shared = call(&mut surface, Op::MATMUL, &[&x, &x]);
    let first = call(&mut surface, Op::ADD, &[&x, &shared]);
    let _second = call(&mut surface, Op::MULTIPLY, &[&first, &shared]);
    drop(shared);
    assert_eq!(Planner::new().fuse(8).plan(surface)?.len(), 3);
    Ok(())
}

#[test]
fn a_job_kept_apart_is_not_fused() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[8]));
    let ops = [Op::EXP, Op::SIN, Op::COS, Op::TAN];
    let _result = ops.iter().fold(x, |x, &op| call(&mut surface, op, &[&x]));
    let schedule = Planner::new().fuse(8).keep_apart(&[1]).plan(surface)?;
    let want = ["exp([8]) -> [8]", "sin([8]) -> [8]", "fused[cos, tan]([8]) -> [8]"];
    assert_eq!(texts(&schedule), want);
    Ok(())
}

#[test]
fn an_activation_becomes_the_last_step_of_a_product() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[4, 4]));
    let product = call(&mut surface, Op::MATMUL, &[&x, &x]);
    let result = call(&mut surface, Op::RELU, &[&product]);
    drop(product);
    let schedule = Planner::new().fuse(8).plan(surface)?;
    assert_eq!((schedule.epilogue(0), schedule.arena_bytes()), (Some(1), 0));
    assert!(schedule.job(0).output().is_same(array(&result)));
    Ok(())
}

#[test]
fn a_long_line_of_intermediates_takes_the_room_of_two() -> Result<()> {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[16, 16]));
    let _result = (0..20_000).fold(x, |x, _| call(&mut surface, Op::MATMUL, &[&x, &x]));
    let schedule = Planner::new().fuse(8).plan(surface)?;
    assert_eq!((schedule.waves().len(), schedule.arena_bytes()), (20_000, 2 * 1024));
    Ok(())
}

/// A 2×2 view of a 6×8 matrix: its corner, its steps, and whether it is transposed.
fn window() -> impl Strategy<Value = ([i64; 2], [i64; 2], bool)> {
    ([0..3i64, 0..5i64], [1..4i64, 1..4i64], any::<bool>())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn jobs_that_share_an_element_keep_their_order(
        windows in prop::collection::vec((window(), window()), 1..24),
    ) {
        let context = Context::host();
        let (mut surface, x) = (Surface::new(&context), fresh(&context, &[6, 8]));
        let cut = |(corner, steps, transposed): ([i64; 2], [i64; 2], bool)| {
            let mut layout = x.1.clone();
            for (axis, (start, step)) in (0..).zip(corner.into_iter().zip(steps)) {
                layout = layout.slice(axis, Some(start), Some(start + step + 1), step).unwrap();
            }
            (x.0.clone(), if transposed { layout.permute(&[1, 0]).unwrap() } else { layout })
        };
        let mut elements = Vec::new();
        for (out, input) in windows.into_iter().map(|(a, b)| (cut(a), cut(b))) {
            let [written, read] = [&out, &input].map(|it| it.1.view().offsets().collect::<HashSet<_>>());
            if push(&mut surface, Op::EXP, &out, &[&input]).is_ok() {
                prop_assert!(written.is_disjoint(&read) || out.1 == input.1);
                elements.push((written, read));
            }
        }
        let schedule = Planner::new().plan(surface).unwrap();
        let mut waves = vec![0; schedule.len()];
        (0..schedule.len()).for_each(|n| waves[schedule.origin(n).unwrap()] = schedule.wave_of(n));
        for (later, b) in elements.iter().enumerate() {
            for (earlier, a) in elements[..later].iter().enumerate() {
                let free = a.0.is_disjoint(&b.0) && a.0.is_disjoint(&b.1) && a.1.is_disjoint(&b.0);
                prop_assert!(free || waves[earlier] < waves[later]);
            }
        }
    }
}
