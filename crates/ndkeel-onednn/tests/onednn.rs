//! The helper against a real library, and without one.

use ndkeel::DType::F32;
use ndkeel::{Conv, Op, Result, Runtime};
use ndkeel_conformance::{Options, check};
use ndkeel_onednn::OneDnn;

fn with_library() -> Option<Runtime> {
    let (rt, onednn) = (Runtime::cpu().unwrap(), OneDnn::load());
    ndkeel_testkit::present("onednn", onednn.version())?;
    onednn.register(rt.helpers());
    Some(rt)
}

#[test]
fn it_passes_the_conformance_suite() {
    let Some(rt) = with_library() else { return };
    let report = check(&rt, &Options::new().ops([Op::CONV2D]).dtypes([F32]).cases(300));
    assert!(report.is_ok(), "{report}");
    assert!(rt.helpers().stats()[0].ran > 0);
}

/// Only layers of this size reach oneDNN's blocked layouts.
#[test]
fn it_agrees_with_the_built_in_kernels_on_network_layers() -> Result<()> {
    let Some(rt) = with_library() else { return Ok(()) };
    rt.helpers().set_verify(true);
    let random = |shape: &[usize]| rt.random_normal(shape, 0.0, 0.3, F32);
    let layers = [(3, 7, 2, 1), (40, 3, 1, 1), (40, 1, 2, 1), (40, 3, 1, 40), (32, 3, 2, 2)];
    for (channels, side, stride, groups) in layers {
        let (weight, bias) = (random(&[40, channels / groups, side, side])?, random(&[40])?);
        let conv = Conv::new().stride(stride).padding(side / 2).groups(groups);
        random(&[2, channels, 13, 12])?.conv2d(&weight, Some(&bias), conv)?;
        let channels_last = random(&[1, 13, 12, channels])?.permute_dims([0, 3, 1, 2])?;
        channels_last.conv2d(&weight, None, conv)?;
    }
    assert_eq!(rt.helpers().stats()[0].ran, 2 * layers.len() as u64);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn without_a_library_the_built_in_kernel_runs() -> Result<()> {
    let rt = Runtime::cpu()?;
    // SAFETY: there is no such library.
    unsafe { OneDnn::open("no-such-onednn") }.register(rt.helpers());
    let x = rt.ones([1, 1, 2, 2], F32)?;
    let (plan, y) = rt.record(|| x.conv2d(&x, None, Conv::new()))?;
    plan.launch()?;
    assert!(plan.explain().to_string().contains("cannot load oneDNN from no-such-onednn"));
    assert_eq!(y.to_vec::<f32>()?, [4.0]);
    Ok(())
}
