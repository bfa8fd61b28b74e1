//! Whatever goes wrong is an error that says so.

use ndkeel::DType::F32;
use ndkeel::{ErrorKind, Result};
use ndkeel_wgpu::{GpuBackend, Options};

use crate::{numbers, open};

#[test]
fn a_destroyed_device_gives_device_lost() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let x = numbers(&rt, &[64], F32)?;
    let (plan, _result) = rt.record(|| x.add(1.0))?;
    plan.launch()?;
    let queued = x.add(1.0)?;
    rt.gpu_backend().expect("it is a GPU").device().destroy();
    let failures = [
        queued.to_bytes().map(drop),
        rt.synchronize(),
        plan.launch(),
        x.write(&[0f32; 64]),
        x.exp().map(drop),
        numbers(&rt, &[1 << 21], F32).map(drop),
        pollster::block_on(x.to_vec_async::<f32>()).map(drop),
    ];
    for (k, failure) in failures.into_iter().enumerate() {
        assert_eq!(
            failure.clone().map_err(|it| it.kind()),
            Err(ErrorKind::DeviceLost),
            "{k}: {failure:?}"
        );
    }
    Ok(())
}

#[test]
fn a_tensor_that_no_device_could_hold_is_refused_at_once() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let refusal = rt.ones([1_000_000_000_000], F32).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::OutOfMemory { .. }), "{refusal}");
    assert_eq!(rt.ones([1], F32)?.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_missing_adapter_is_named_with_those_that_exist() {
    let refusal = GpuBackend::new(Options::new().name("no such card")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NoDevice);
    let adapters = ndkeel_wgpu::adapters();
    let advice = adapters.first().map_or("install", |adapter| adapter.name());
    assert!(refusal.to_string().contains(advice), "{refusal}");
    assert_eq!(
        GpuBackend::new(Options::new().max_binding(8)).unwrap_err().kind(),
        ErrorKind::Argument
    );
}

#[test]
fn dropping_a_runtime_with_queued_jobs_releases_the_device() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let witness = std::sync::Arc::new(());
    let held = witness.clone();
    rt.gpu_backend().expect("it is a GPU").device().on_uncaptured_error(std::sync::Arc::new(
        move |_| {
            let _ = &held;
        },
    ));
    drop((numbers(&rt, &[64], F32)?.add(1.0)?, rt));
    assert_eq!(std::sync::Arc::strong_count(&witness), 1);
    Ok(())
}
