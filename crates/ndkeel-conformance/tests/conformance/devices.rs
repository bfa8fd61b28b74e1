use ndkeel::cpu::{self, CpuBackend, Isa};
use ndkeel::{DType, Runtime};
use ndkeel_conformance::{Options, check};

#[test]
fn every_simd_level_conforms() {
    for (seed, isa) in Isa::available().enumerate() {
        let backend = CpuBackend::new(cpu::Options::default().isa(isa)).unwrap();
        let rt = Runtime::builder().backend(std::sync::Arc::new(backend)).build().unwrap();
        let report = check(&rt, &Options::new().seed(seed as u64).cases(6));
        assert!(report.is_ok(), "{report}");
    }
}

/// A software driver spends its time compiling shaders, so the cases are few and float32 has most.
#[test]
fn the_gpu_conforms() {
    let Some(rt) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return };
    for options in [Options::new().cases(1), Options::new().dtypes([DType::F32]).seed(1).cases(3)] {
        let report = check(&rt, &options);
        assert!(report.is_ok(), "{report}");
    }
}
