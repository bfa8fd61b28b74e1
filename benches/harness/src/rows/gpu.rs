//! The rows for a GPU. The peers named `cuda` are PyTorch on NVIDIA's own libraries.

use ndkeel::gpu::Options;
use ndkeel::{DType::F32, Runtime};

use super::{Rows, Targets, small_ops, training, workloads};
use crate::ours::Ours;
use crate::session::agree;
use crate::work::Mode::Replay;
use crate::work::{Work, args};

const SEPARATE: &str = "one dispatch a job";

/// `cuda-copy` moves as many bytes as the op must.
const STREAMING: Targets = &[("cuda-copy", 0.8), ("cuda", 0.0), ("burn", 1.0)];

/// `scale` divides the sides of the large rows, for an adapter that would take minutes over them.
pub(super) fn add(rows: &mut Rows, scale: usize) {
    let targets = &[
        (SEPARATE, 10.0),
        ("burn", 10.0),
        ("burn-graph", 3.0),
        ("cuda", 20.0),
        ("cuda-graph", 3.0),
    ];
    rows.custom("small_ops", targets, |session, row| {
        let peers: Vec<_> = row.targets[1..].iter().map(|target| target.0).collect();
        let mut sides = session.sides(Work::new(Replay, small_ops::write), &peers)?;
        let options = Options::new().index(session.rt.device().index()).separate_dispatches();
        let rt = Runtime::builder().gpu(options).strict(true).build()?;
        let mut work = Work::new(Replay, small_ops::write);
        let expected = Ours::reference(&Runtime::cpu()?, &mut work)?.samples()?;
        let mut separate = Ours::new(&rt, &work, work.mode)?;
        separate.call()?;
        agree(&expected, &separate.samples()?.concat(), work.slack)?;
        sides.push(separate.side(SEPARATE));
        Ok(sides)
    });

    rows.add("train_step", Replay, &[("cuda-graph", 1.0)], training::quickstart);
    rows.add("adam", Replay, &[("cuda-graph", 1.0)], |w| training::adam_over(w, 500));

    // 256 MiB, which no GPU's cache holds.
    let shape @ [side, _] = [8192 / scale; 2];
    let name = |op: &str| format!("{op}/{side}x{side}");
    rows.add(name("add"), Replay, STREAMING, move |w| {
        let (a, b) = (w.floats(shape), w.floats(shape));
        w.keep("add", args![a, b]);
    });
    for op in ["exp", "tanh", "sum", "max"] {
        rows.add(name(op), Replay, STREAMING, move |w| {
            let x = w.input(F32, shape, 0.0..1.0);
            w.keep(op, args![x]);
        });
    }
    for axis in 0..2 {
        rows.add(name(&format!("sum/axis{axis}")), Replay, STREAMING, move |w| {
            let x = w.input(F32, shape, 0.0..1.0);
            w.keep("sum", args![x, axis]);
        });
    }
    let targets = &[("cuda", 0.0), ("burn", 1.0), ("burn-fused", 1.0)];
    for shape @ [height, width] in [[65_536 / scale / scale, 768], [1024 / scale / scale, 50_257]] {
        rows.add(format_args!("softmax/{height}x{width}"), Replay, targets, move |w| {
            let x = w.input(F32, shape, -4.0..4.0);
            w.keep("softmax", args![x]);
        });
    }
    let matmuls: [(usize, Targets); 2] =
        [(1024, &[("cuda", 0.0), ("burn", 1.0)]), (4096, &[("cuda", 0.5), ("burn", 1.0)])];
    for (side, targets) in matmuls {
        let side = side / scale;
        rows.add(format_args!("matmul/{side}"), Replay, targets, move |w| {
            let (a, b) = (w.floats([side; 2]), w.floats([side; 2]));
            w.keep("matmul", args![a, b]);
        });
    }
    super::first_op::add(rows);
    workloads::add_model(rows, "embed", &[("cuda", 0.5)]);
}
