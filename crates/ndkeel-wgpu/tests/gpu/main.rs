//! What only a GPU can get wrong: its limits, its queue, its failures and its shaders. Whether each
//! op gives the right numbers is for the conformance suite.

mod failures;
mod faults;
mod fusion;
mod helpers;
mod launches;
mod lengths;
mod limits;
mod magnitudes;
mod segments;
mod sharing;
mod sums;
mod weights;

use ndkeel::{DType, Result, Runtime, Scalar, Tensor};
use ndkeel_wgpu::Options;

/// A runtime that may not fall back to the host, or none on a machine with no adapter.
fn open(options: Options) -> Option<Runtime> {
    ndkeel_testkit::present("gpu", Runtime::builder().gpu(options).strict(true).build())
}

/// A runtime on each adapter, for what one driver alone gets wrong.
fn every_adapter() -> impl Iterator<Item = Runtime> {
    let listed = ndkeel_wgpu::adapters();
    let gl = Runtime::builder().gpu(Options::new().backend("gl")).strict(true).build().ok();
    let unlisted = gl.filter(|_| listed.iter().all(|adapter| adapter.backend() != "gl"));
    (0..listed.len().max(1)).filter_map(|index| open(Options::new().index(index))).chain(unlisted)
}

#[derive(Debug)]
struct Cost {
    submissions: u64,
    dispatches: u64,
    pipelines: u64,
    buffers: u64,
    bind_groups: u64,
    table_bytes: u64,
    lowerings: u64,
    trials: u64,
}

/// What `work` asks of the driver.
fn cost(rt: &Runtime, work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let before = rt.counters();
    work()?;
    let added = |name| {
        let mut pairs = rt.counters().into_iter().zip(&before);
        pairs.find(|(now, _)| now.0 == name).map(|(now, then)| now.1 - then.1).expect(name)
    };
    Ok(Cost {
        submissions: added("submissions"),
        dispatches: added("dispatches"),
        pipelines: added("pipelines"),
        buffers: added("buffers"),
        bind_groups: added("bind_groups"),
        table_bytes: added("table_bytes"),
        lowerings: added("lowerings"),
        trials: added("trials"),
    })
}

/// Whole numbers from 0 to 100 with no short period, which every dtype holds exactly.
fn numbers(rt: &Runtime, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let values = (0..shape.iter().product::<usize>()).map(|i| (i * i / 7 + 3 * i) % 101);
    let bits = values.map(|value| Scalar::from(value).to_bits(dtype).to_le_bytes());
    let bytes: Vec<u8> = bits.flat_map(|bytes| bytes.into_iter().take(dtype.size())).collect();
    rt.from_bytes(dtype, shape, &bytes)
}

/// Panics unless the tensors are alike, with floats allowed to differ by rounding.
fn assert_agree(what: &str, got: &Tensor, want: &Tensor) -> Result<()> {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{what}");
    let tolerance = match got.dtype() {
        DType::F16 | DType::BF16 => 1e-2,
        DType::F32 => 1e-4,
        DType::F64 => 1e-11,
        _ => 0.0,
    };
    let (dtype, got, want) = (got.dtype(), got.to_bytes()?, want.to_bytes()?);
    for (k, (got, want)) in
        Scalar::decode(dtype, &got).zip(Scalar::decode(dtype, &want)).enumerate()
    {
        let (a, b) = (got.to_f64(), want.to_f64());
        let near = (a - b).abs() < tolerance * b.abs().max(1.0) || a.is_nan() && b.is_nan();
        assert!(got == want || near, "{what}: element {k} is {got}, not {want}");
    }
    Ok(())
}
