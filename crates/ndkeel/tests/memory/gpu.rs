//! Running out of a GPU's memory, and losing the GPU.

use std::sync::Arc;

use ndkeel::{
    DType, ErrorKind, Runtime,
    gpu::{GpuBackend, Options},
};
use ndkeel_testkit::present;

use crate::workload::{Model, assert_out_of_memory, residue, train};

#[test]
fn every_limit_gives_the_right_answer_or_a_refusal() {
    let Some(rt) = present("gpu", Runtime::gpu(0)) else { return };
    let standing = residue(&rt);
    let expected = train(&rt).unwrap();
    let fits = (0..48).map(|step| {
        assert_eq!(residue(&rt), standing, "before step {step}");
        let limit = standing + step * (12 << 10);
        rt.context().set_limit(limit);
        let outcome = train(&rt).inspect_err(assert_out_of_memory);
        assert!(rt.context().stats().reserved <= limit);
        outcome.map(|losses| assert_eq!(losses, expected)).is_ok()
    });
    let fits: Vec<_> = fits.collect();
    assert!(!fits[0] && fits[fits.len() - 1], "{fits:?}");
    assert_out_of_memory(&rt.ones([1_000_000_000_000], DType::F32).unwrap_err());
}

#[test]
fn a_destroyed_device_is_an_error_and_harms_no_other() {
    let Some(other) = present("gpu", Runtime::gpu(0)) else { return };
    let backend = Arc::new(GpuBackend::new(Options::new()).unwrap());
    let rt = Runtime::builder().backend(backend.clone()).build().unwrap();
    let model = Model::new(&rt, 4).unwrap();
    let (plan, loss) = rt.record(|| model.step()).unwrap();
    plan.launch().unwrap();
    let rescued = model.input.to(&other).unwrap();
    let values = model.input.to_vec::<f32>().unwrap();
    let mismatch = rescued.add(&model.input).unwrap_err();
    assert_eq!(mismatch.kind(), ErrorKind::DeviceMismatch);
    let queued = model.input.exp().unwrap();

    backend.device().destroy();
    let outcomes = [
        queued.to_vec::<f32>().map(drop),
        plan.launch(),
        loss.item::<f32>().map(drop),
        model.step().map(drop),
        model.input.write(&values),
        rt.zeros([64 << 20], DType::U8).map(drop),
        rt.synchronize(),
        rt.context().poll().map(drop),
    ];
    assert_eq!(
        outcomes.map(|it| it.map_err(|error| error.kind())),
        [Err(ErrorKind::DeviceLost); 8]
    );
    assert_eq!(rescued.to_vec::<f32>().unwrap(), values);
}
