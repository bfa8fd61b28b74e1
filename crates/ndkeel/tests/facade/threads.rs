//! Recording beside an application's own use of rayon.

use rayon::prelude::*;

use super::*;

#[test]
fn a_parallel_iterator_is_recorded() -> Result<()> {
    let rt = Runtime::cpu()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let train = || -> Result<()> {
        let weights = (0..64).map(|_| rt.zeros([2], F32)).collect::<Result<Vec<_>>>()?;
        let (plan, ()) = rt.record(|| weights.par_iter().try_for_each(|w| w.axpy(1.0, 1.0)))?;
        (0..100).try_for_each(|_| plan.launch())?;
        assert!(weights.iter().all(|w| values(w) == [100.0; 2]));
        Ok(())
    };
    train()?;
    pool.install(train)
}

#[test]
fn a_recording_takes_no_task_from_the_pool_that_it_runs_in() -> Result<()> {
    let rt = Runtime::cpu()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let task = |n: usize| -> Result<f32> {
        let x = rt.zeros([1], F32)?;
        let pause = || std::thread::sleep(std::time::Duration::from_micros(200));
        if n.is_multiple_of(4) {
            let (plan, ()) = rt.record(|| rayon::join(pause, || (pause(), x.assign(1))).1.1)?;
            assert_eq!((plan.explain().recorded, values(&x)), (2, vec![0.0]));
            plan.launch()?;
        } else {
            x.assign(1)?;
        }
        x.item()
    };
    let total: Result<f32> =
        pool.install(|| (0..200).into_par_iter().with_max_len(1).map(task).sum());
    assert_eq!(total?, 200.0);
    Ok(())
}

#[test]
fn recording_stays_on_the_calling_thread_and_leaves_it_as_it_was() -> Result<()> {
    let (_, id) = Runtime::cpu()?.record(|| Ok(std::thread::current().id()))?;
    assert_eq!((id, rayon::current_thread_index()), (std::thread::current().id(), None));
    Ok(())
}
