//! A bad index fails every read of what depends on it, and no other.

use ndkeel::DType::{F32, I32, U8};
use ndkeel::{ErrorKind, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::{cost, every_adapter, open};

/// Two elements, of which the second is at `index` of `[10, 20, 30]`.
fn take(rt: &Runtime, index: i64) -> Result<Tensor> {
    rt.tensor(&[10, 20, 30], [3])?.take(&rt.tensor(&[0, index], [2])?, 0)
}

#[track_caller]
fn assert_spoilt(tensor: &Tensor) {
    assert_eq!(tensor.to_bytes().map_err(|it| it.kind()), Err(ErrorKind::IndexOutOfRange));
}

#[test]
fn every_read_names_its_own_bad_index() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let indices = [3, -4, 1 << 32, -1 << 32, i64::MIN];
    let results = indices.map(|index| take(&rt, index)?.add(1)?.sum(..));
    assert_eq!(take(&rt, -1)?.to_vec::<i32>()?, [10, 30]);
    for (index, result) in indices.iter().zip(results) {
        let result = result?;
        drop((result.to_string(), result.to_vec_async::<i64>()));
        let later = pollster::block_on(result.to_vec_async::<i64>());
        for refusal in [result.to_vec::<i64>(), later].map(Result::unwrap_err) {
            assert_eq!(refusal.kind(), ErrorKind::IndexOutOfRange);
            assert!(
                refusal.to_string().contains(&format!("take met the index {index},")),
                "{refusal}"
            );
        }
    }
    Ok(())
}

#[test]
fn only_the_bytes_that_were_written_are_spoilt_and_only_until_they_are_overwritten() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (x, bad) = (rt.zeros([2, 3], U8)?, take(&rt, 3)?.astype(U8)?);
    let column = |k| x.narrow(1, k, 1)?.reshape([2]);
    let before = x.to_vec_async::<u8>();
    column(1)?.assign(&bad)?;
    let during = x.to_vec_async::<u8>();
    assert_spoilt(&x);
    assert_eq!(column(2)?.add(1)?.to_vec::<u8>()?, [1, 1]);
    x.at((0, 0))?.write(&[7u8])?;
    assert_eq!(x.at((0, 0))?.item::<u8>()?, 7);

    x.at((0, 1))?.write(&[8u8])?;
    assert_eq!(x.at(0)?.to_vec::<u8>()?, [7, 8, 0]);
    column(1)?.in_place().add(1)?;
    assert_spoilt(&x.at(1)?);
    column(1)?.assign(5)?;
    assert_eq!(x.to_vec::<u8>()?, [7, 5, 0, 0, 5, 0]);
    assert_eq!(pollster::block_on(before)?, [0; 6]);
    assert_eq!(pollster::block_on(during).unwrap_err().kind(), ErrorKind::IndexOutOfRange);
    Ok(())
}

#[test]
fn a_plan_s_state_keeps_the_error_of_a_launch_that_nobody_read() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (table, index) = (rt.tensor(&[1f32, 2.0], [2])?, rt.zeros([2], I32)?);
    let total = rt.zeros([2], F32)?;
    let (plan, [innocent, mixed]) = rt.record(|| {
        let (taken, innocent) = (table.take(&index, 0)?, table.add(1.0)?);
        total.in_place().add(&taken)?;
        Ok([innocent.clone(), innocent.multiply(&taken)?])
    })?;
    let launch = |at: i32| index.write(&[at, 1]).and_then(|()| plan.launch());
    launch(2)?;
    assert_spoilt(&mixed);
    assert_eq!(innocent.to_vec::<f32>()?, [2.0, 3.0]);
    total.write(&[0f32; 2])?;
    let replays = cost(&rt, || (0..40).try_for_each(|step| launch(if step == 3 { 9 } else { 0 })))?;
    assert_eq!((replays.buffers, replays.submissions), (0, 40));
    assert_eq!(mixed.to_vec::<f32>()?, [2.0, 6.0]);
    assert!(total.to_bytes().unwrap_err().to_string().contains("index 9,"));
    total.assign(0.0)?;
    launch(1)?;
    assert_eq!(total.to_vec::<f32>()?, [2.0, 2.0]);
    Ok(())
}

#[test]
fn synchronize_tells_the_thread_that_ran_the_job_once() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let bad = take(&rt, 5)?;
    std::thread::scope(|scope| {
        scope.spawn(|| rt.synchronize()).join().expect("it does not panic")
    })?;
    assert_eq!(rt.synchronize().unwrap_err().kind(), ErrorKind::IndexOutOfRange);
    rt.synchronize()?;
    assert_spoilt(&bad);
    Ok(())
}

#[test]
fn threads_get_their_own_errors() {
    for rt in every_adapter() {
        let serve = |index| {
            (0..100).for_each(|_| {
                let answer = take(&rt, index).and_then(|it| it.negative()?.to_vec::<i32>());
                let want =
                    if index == 1 { Ok(vec![-10, -20]) } else { Err(ErrorKind::IndexOutOfRange) };
                assert_eq!(answer.map_err(|it| it.kind()), want);
            })
        };
        std::thread::scope(|scope| [1, 7].map(|index| drop(scope.spawn(move || serve(index)))));
    }
}
