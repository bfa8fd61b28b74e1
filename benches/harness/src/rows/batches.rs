//! What a plan gains by seeing all its jobs at once: sharing them out, and fusing them.

use super::Rows;
use crate::work::{Mode, args};

pub(super) fn add(rows: &mut Rows) {
    rows.add("ragged_gemm", Mode::Replay, &[("openblas", 1.5), ("gemm", 0.0)], |w| {
        for _ in 0..2000 {
            let [m, n, k] = [(); 3].map(|()| 4 + w.draw(61));
            let (a, b) = (w.floats([m, k]), w.floats([k, n]));
            w.keep("matmul", args![a, b]);
        }
    });

    // The peers' hand-fused loop has this chain written out.
    let targets = &[("pytorch-in-place", 3.0), ("stream", 0.8), ("stream-nt", 0.8)];
    rows.add("fused_chain", Mode::Replay, targets, |w| {
        let x = w.floats([1 << 24]);
        let x = w.op("multiply", args![x, 3.0]);
        let x = w.op("add", args![x, 0.5]);
        let x = w.op("abs", args![x]);
        let x = w.op("subtract", args![x, 0.25]);
        let x = w.op("relu", args![x]);
        let x = w.op("square", args![x]);
        let x = w.op("minimum", args![x, 6.0]);
        w.keep("negative", args![x]);
    });
}
