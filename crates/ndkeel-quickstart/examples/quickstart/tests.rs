use super::*;

fn trained(rt: &Runtime, steps: i32, batched: bool) -> Result<Model> {
    let (data, model) = (Digits::load(rt)?.0, Model::new(rt)?);
    let (plan, ()) = rt.record(|| model.step(&data))?;
    model.train(steps, || if batched { plan.launch() } else { model.step(&data) })?;
    Ok(model)
}

fn after_ten_steps(rt: &Runtime, batched: bool) -> Result<Vec<f32>> {
    let params = trained(rt, 10, batched)?.params.map(|param| param.to_vec());
    Ok(params.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn learns(rt: &Runtime) -> Result<()> {
    let accuracy = trained(rt, STEPS, true)?.accuracy(&Digits::load(rt)?.1)?;
    assert!(accuracy >= 0.95, "{accuracy}");
    Ok(())
}

#[test]
fn the_cpu_learns_and_replays_give_the_bits_of_eager_steps() -> Result<()> {
    let rt = Runtime::cpu()?;
    assert_eq!(after_ten_steps(&rt, true)?, after_ten_steps(&rt, false)?);
    learns(&rt)
}

#[test]
fn a_gpu_learns_and_follows_the_cpu_with_no_fallback() -> Result<()> {
    let gpu = Runtime::builder().device("gpu").strict(true).build();
    let Some(gpu) = ndkeel_testkit::present("gpu", gpu) else { return Ok(()) };
    let want = after_ten_steps(&Runtime::cpu()?, false)?;
    for batched in [false, true] {
        let got = after_ten_steps(&gpu, batched)?;
        let worst = got.iter().zip(&want).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst < 1e-3 && got.iter().all(|x| x.is_finite()), "{worst}");
    }
    learns(&gpu)
}
