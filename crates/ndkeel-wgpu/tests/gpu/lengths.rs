//! After a plan's first launch, no value of its parameters compiles or allocates anything.

use ndkeel::DType::*;
use ndkeel::{BlockFormat, Conv, Dim, Result, Runtime, Tensor};
use ndkeel_wgpu::Options;

use crate::sums::reals;
use crate::{assert_agree, cost, numbers, open};

const MOST: usize = 1200;

/// `[MOST, 256]`, a float weight, a quantised one, and indices.
struct Inputs {
    x: Tensor,
    weight: Tensor,
    blocks: Tensor,
    indices: Tensor,
}

type Work = fn(&Inputs, Dim) -> Result<Tensor>;

const WORK: &[(&str, Work)] = &[
    ("rows", |it, n| it.x.narrow(0, 0, n)?.multiply(it.x.at(0)?)?.t()?.copy()),
    ("columns", |it, n| it.x.t()?.copy()?.narrow(1, 0, n)?.add(1.0)?.softmax(1)?.multiply(100.0)),
    ("norms", |it, n| it.x.narrow(0, 0, n)?.abs()?.rms_norm(&it.x.at(0)?, 1e-5)?.sum(..)),
    ("a large sum", |it, n| it.x.narrow(0, 0, &n)?.broadcast_to((4, n, 256))?.copy()?.max(..)),
    ("linear", |it, n| it.x.narrow(0, 0, n)?.linear(&it.weight, None)?.relu()),
    ("quantised", |it, n| it.x.narrow(0, 0, n)?.sign()?.linear(&it.blocks, None)),
    ("terms", |it, n| {
        let x = it.x.narrow(0, 0, n)?.narrow(1, 0, 24)?;
        x.t()?.matmul(&x)?.add(1.0)
    }),
    ("conv2d", |it, n| {
        let image = it.x.narrow(1, 0, 16)?.t()?.copy()?.reshape([1, 4, 4, -1])?.narrow(3, 0, n)?;
        image.conv2d(
            &it.weight.at((..8, ..36))?.reshape([8, 4, 3, 3])?,
            None,
            Conv::new().padding(1),
        )
    }),
    ("decoding", |it, n| {
        let cache = it.x.reshape([-1, 16, 16])?.narrow(1, 0, 2)?.transpose(0, 1)?;
        let keys = cache.narrow(1, 0, n)?;
        cache.narrow(1, 0, 1)?.attention(&keys, &keys, None, true, None)
    }),
    ("a prompt", |it, n| {
        let x = it.x.narrow(0, 0, n)?.narrow(1, 0, 8)?;
        x.attention(&x, &x, None, true, None)
    }),
    ("a scan", |it, n| it.x.narrow(0, 0, n)?.narrow(1, 0, 32)?.cumulative_sum(0)),
    ("a sort", |it, n| it.indices.narrow(0, 0, n)?.argsort(0, false)),
    ("index_add", |it, n| {
        let values = it.x.narrow(0, 0, &n)?.narrow(1, 0, 4)?;
        it.x.at((..101, ..4))?.index_add(&it.indices.narrow(0, 0, n)?, &values, 0)
    }),
];

fn inputs(rt: &Runtime) -> Result<Inputs> {
    let (x, weight) = (reals(rt, &[MOST, 256], F32)?, reals(rt, &[24, 256], F32)?);
    // Each block has a scale that is a power of two, so rounding to float16 changes no weight.
    let blocks = weight.clip(-2.0, 1.5)?.quantize(BlockFormat::Q4_0)?;
    Ok(Inputs { x, weight, blocks, indices: numbers(rt, &[MOST], I32)? })
}

#[test]
fn a_new_length_compiles_no_pipeline_and_creates_no_buffer() -> Result<()> {
    let Some(rt) = open(Options::new()) else { return Ok(()) };
    let (own, theirs) = (inputs(&rt)?, inputs(&Runtime::cpu()?)?);
    let length = rt.integer(1..=MOST)?;
    for (name, work) in WORK {
        let (plan, got) =
            rt.record(|| work(&own, (&length).into())).map_err(|it| it.context(name))?;
        length.set(37)?;
        plan.launch()?;
        for n in [1, 2, 5, 130, 257, MOST - 1, MOST, 16] {
            length.set(n)?;
            let spent = cost(&rt, || plan.launch())?;
            assert_eq!((spent.pipelines, spent.buffers), (0, 0), "{name} at {n}: {plan}");
            assert_agree(&format!("{name} at {n}"), &got, &work(&theirs, n.into())?)?;
        }
    }
    Ok(())
}
