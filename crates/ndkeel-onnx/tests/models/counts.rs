//! What an encoder asks of a GPU. These counts hold on any adapter.

use ndkeel::gpu::Options;
use ndkeel::{Result, Runtime};
use ndkeel_io::TensorFile;
use ndkeel_onnx::Model;

use crate::answers::assert_close;
use crate::sample;

const LAYERS: u64 = 6;

#[test]
fn an_encoder_takes_at_most_twelve_dispatches_a_layer_and_compiles_once() -> Result<()> {
    let file = TensorFile::open(sample("bert.npz"))?;
    for options in [Options::new(), Options::new().default_limits()] {
        let strict = Runtime::builder().gpu(options).strict(true).build();
        let Some(rt) = ndkeel_testkit::present("gpu", strict) else { return Ok(()) };
        let model = Model::open(&rt, sample("bert.onnx"))?;
        let counts = || {
            let counters = rt.counters();
            let count = |name| counters.iter().find(|it| it.0 == name).expect(name).1;
            ["dispatches", "pipelines", "buffers"].map(count)
        };
        // The first run also works out the weights, and has the greatest extents.
        for (turn, run) in [0, 0, 1, 2, 3].into_iter().enumerate() {
            let [x, mask, wanted] =
                ["x0", "mask", "x6"].map(|it| file.load(&rt, &format!("{run}/{it}")));
            let (x, mask, before) = (x?, mask?, counts());
            let inputs = [("x0", &x), ("mask", &mask)];
            let outputs = model.run(&inputs)?;
            rt.synchronize()?;
            let after = counts();
            let [dispatches, pipelines, buffers] = [0, 1, 2].map(|k| after[k] - before[k]);
            let holds = dispatches <= 12 * LAYERS && (pipelines, buffers) == (0, 0);
            assert!(
                turn == 0 || holds,
                "run {run}: {dispatches}, {pipelines}, {buffers}\n{}",
                model.explain(&inputs)?
            );
            assert_close(&outputs["x6"], &wanted?, &format!("run {run}"))?;
        }
    }
    Ok(())
}
