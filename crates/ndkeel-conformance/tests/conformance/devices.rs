use ndkeel::cpu::{self, CpuBackend, Isa};
use ndkeel::{DType, Op, Runtime};
use ndkeel_conformance::{Options, check};

#[test]
fn every_simd_level_conforms() {
    for (seed, isa) in Isa::available().enumerate() {
        let backend = CpuBackend::new(cpu::Options::default().isa(isa)).unwrap();
        let rt = Runtime::builder().backend(std::sync::Arc::new(backend)).build().unwrap();
        let report = check(&rt, &Options::new().seed(seed as u64).cases(4));
        assert!(report.is_ok(), "{report}");
    }
}

/// A software driver takes minutes to compile a shader for every op in every dtype, as `ndkeel check`
/// has it do. So here each op gets float32 and one dtype in turn.
#[test]
fn the_gpu_conforms() {
    let Some(rt) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return };
    let others = Op::all().enumerate().map(|(n, op)| {
        Options::new().ops([op]).dtypes(op.dtypes().iter().cycle().nth(n)).seed(1).cases(1)
    });
    for options in others.chain([Options::new().dtypes([DType::F32]).cases(2)]) {
        let report = check(&rt, &options);
        assert!(report.is_ok(), "{report}");
    }
}
