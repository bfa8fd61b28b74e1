//! Single large ops. Rows in which every peer can write into a given array reuse their outputs;
//! in the others, every side allocates.

use ndkeel::DType::{self, BF16, F16, F32, F64, I32, I64};

use super::{Rows, Targets, short};
use crate::ours::Ours;
use crate::session::{COPY, OURS, agree};
use crate::work::Mode::{Eager, Replay};
use crate::work::{Work, args};

/// More than any cache holds.
const LARGE: usize = 1 << 24;

const PYTORCH: Targets = &[("pytorch", 1.0)];

pub(super) fn add(rows: &mut Rows) {
    streaming(rows);
    functions(rows);
    norms(rows);
    axes(rows);
    moves(rows);
    orders(rows);
    matmuls(rows);
    linears(rows);
    attention(rows);
    convolutions(rows);
}

fn streaming(rows: &mut Rows) {
    let (writing, reading) = (&[("stream", 0.9), ("stream-nt", 0.9)], &[("stream", 0.9)]);
    rows.add("add/16M", Replay, writing, |w| {
        let (a, b) = (w.floats([LARGE]), w.floats([LARGE]));
        w.keep("add", args![a, b]);
    });
    rows.add("axpy/16M", Replay, writing, |w| {
        let (x, y) = (w.floats([LARGE]), w.floats([LARGE]));
        w.axpy(0.5, x, y);
        w.compare(y);
    });
    for op in ["sum", "max"] {
        rows.add(format_args!("{op}/16M"), Replay, reading, move |w| {
            let x = w.input(F32, [LARGE], 0.0..1.0);
            w.keep(op, args![x]);
        });
    }
    rows.add("cast/16M", Replay, writing, |w| {
        let x = w.input(I32, [LARGE], -1e6..1e6);
        w.keep("astype", args![x, F32]);
    });
}

fn functions(rows: &mut Rows) {
    let all: Targets = &[("pytorch", 1.3), ("candle", 1.3), ("numpy", 1.3)];
    for op in ["exp", "log", "tanh", "erf", "gelu", "sigmoid", "sin"] {
        let targets = if ["erf", "gelu", "sigmoid"].contains(&op) { &all[..2] } else { all };
        for len in [1 << 16, LARGE] {
            rows.add(format_args!("{op}/{}", short(len)), Eager, targets, move |w| {
                let x = w.input(F32, [len], if op == "log" { 0.01..100.0 } else { -4.0..4.0 });
                w.keep(op, args![x]);
            });
        }
    }
}

fn norms(rows: &mut Rows) {
    let targets = &[("pytorch", 1.3), ("candle", 1.3), (COPY, 0.8)];
    for (op, weights) in [("softmax", 0), ("layer_norm", 2), ("rms_norm", 1)] {
        for shape @ [height, width] in [[4096, 768], [64, 50_257]] {
            rows.add(format_args!("{op}/{height}x{width}"), Eager, targets, move |w| {
                let mut args = args![w.input(F32, shape, -4.0..4.0)];
                (0..weights).for_each(|_| args.extend(args![w.floats([width])]));
                w.keep(op, args);
            });
        }
    }
}

const ARRAYS: Targets = &[("pytorch", 1.1), ("numpy", 1.1)];

/// Sides that are no power of two, which would make every column alias in the cache.
const MATRIX: [usize; 2] = [2000, 3000];

fn axes(rows: &mut Rows) {
    for op in ["sum", "max", "argmax"] {
        for axis in 0..2 {
            rows.add(format_args!("{op}/axis{axis}"), Eager, ARRAYS, move |w| {
                let x = w.input(F32, MATRIX, 0.0..1.0);
                w.keep(op, args![x, axis]);
            });
        }
    }
}

fn moves(rows: &mut Rows) {
    rows.add("transposed_copy", Eager, ARRAYS, |w| {
        let x = w.floats(MATRIX);
        let transposed = w.view("matrix_transpose", args![x]);
        w.keep("copy", args![transposed]);
    });
    rows.add("broadcast_add", Replay, ARRAYS, |w| {
        let (x, row) = (w.floats(MATRIX), w.floats([MATRIX[1]]));
        w.keep("add", args![x, row]);
    });
    rows.add("take", Eager, ARRAYS, |w| {
        let (table, picks) = (w.floats([30_000, 384]), w.input(I64, [8192], 0.0..30_000.0));
        w.keep("take", args![table, picks, 0]);
    });
    rows.add("concat", Replay, ARRAYS, |w| {
        let parts = [(); 4].map(|()| w.floats([MATRIX[0], MATRIX[1] / 4]));
        w.keep("concat", args![parts, 1]);
    });
}

fn orders(rows: &mut Rows) {
    let targets = &[("pytorch", 0.9), ("numpy", 0.9)];
    for (name, op, shape, arg) in [
        ("sort/1M", "sort", [1, 1 << 20], 1),
        ("sort/1000x1000", "sort", [1000, 1000], 1),
        ("arg_top_k/64x50257", "arg_top_k", [64, 50_257], 50),
        ("cumulative_sum/axis0", "cumulative_sum", MATRIX, 0),
        ("cumulative_sum/axis1", "cumulative_sum", MATRIX, 1),
    ] {
        rows.add(name, Eager, targets, move |w| {
            let x = w.input(F32, shape, 0.0..1.0);
            w.keep(op, args![x, arg]);
        });
    }
}

fn matmuls(rows: &mut Rows) {
    let targets = &[("openblas", 0.95), ("pytorch", 0.95), ("gemm", 0.95)];
    for dtype in [F32, F64] {
        for (name, [m, k, n], transposed) in [
            ("256", [256; 3], [false; 2]),
            ("1024", [1024; 3], [false; 2]),
            ("2048", [2048; 3], [false; 2]),
            ("1001x777x515", [1001, 777, 515], [false; 2]),
            ("512_a_transposed", [512; 3], [true, false]),
            ("512_b_transposed", [512; 3], [false, true]),
        ] {
            rows.add(format_args!("matmul/{dtype}/{name}"), Replay, targets, move |w| {
                let [a, b] = [([m, k], transposed[0]), ([k, n], transposed[1])].map(|operand| {
                    let ([height, width], true) = operand else {
                        return w.input(dtype, operand.0, -1.0..1.0);
                    };
                    let stored = w.input(dtype, [width, height], -1.0..1.0);
                    w.view("matrix_transpose", args![stored])
                });
                w.keep("matmul", args![a, b]);
            });
        }
    }
}

/// The weight is rounded to one dtype and stored as another.
fn linear(w: &mut Work, height: usize, [rounded, stored]: [DType; 2], weight: [usize; 2]) {
    let (x, mut weight) = (w.floats([height, weight[1]]), w.input(rounded, weight, -1.0..1.0));
    if stored != rounded {
        weight = w.view("astype", args![weight, stored]);
    }
    let weight = w.freeze(weight);
    w.keep("linear", args![x, weight]);
}

fn linears(rows: &mut Rows) {
    /// A layer of a small transformer, which the last cache holds, and a vocabulary, which it does not.
    const LAYER: [usize; 2] = [3072, 768];
    const VOCABULARY: [usize; 2] = [50_257, 768];
    let targets = &[("pytorch", 1.2), ("candle", 1.2), ("openblas", 1.0)];
    for (height, weight) in [(1, LAYER), (8, LAYER), (32, LAYER), (128, LAYER), (1, VOCABULARY)] {
        let name = format!("linear/{height}x{}x{}", weight[1], weight[0]);
        rows.add(name, Eager, targets, move |w| linear(w, height, [F32; 2], weight));
    }
    for half in [F16, BF16] {
        let name = format!("linear/1x768x50257/{half}");
        rows.custom(name, &[("float32", 1.6)], move |session, _| {
            let [half, full] = [half, F32].map(|stored| {
                let mut work = Work::new(Eager, |w| linear(w, 1, [half, stored], VOCABULARY));
                Ours::reference(&session.rt, &mut work)
            });
            let (half, full) = (half?, full?);
            agree(&half.samples()?, &full.samples()?.concat(), 0.0)?;
            Ok(vec![half.side(OURS), full.side("float32")])
        });
    }
}

fn attention(rows: &mut Rows) {
    for (tokens, causal) in [(128, false), (512, false), (2048, false), (2048, true)] {
        let name = format!("attention/{tokens}{}", if causal { "_causal" } else { "" });
        rows.add(name, Eager, PYTORCH, move |w| {
            let [query, key, value] = [(); 3].map(|()| w.floats([1, 12, tokens, 64]));
            w.keep("attention", args![query, key, value, (), causal]);
        });
    }
}

/// ResNet-18's layers for one image, and one of MobileNet's.
fn convolutions(rows: &mut Rows) {
    for (name, [from, to], side, kernel, stride, groups) in [
        ("stem", [3, 64], 224, 7, 2, 1),
        ("64x56", [64, 64], 56, 3, 1, 1),
        ("128x28", [128, 128], 28, 3, 1, 1),
        ("256x14", [256, 256], 14, 3, 1, 1),
        ("512x7", [512, 512], 7, 3, 1, 1),
        ("128x28_stride2", [128, 256], 28, 3, 2, 1),
        ("128x28_shortcut", [128, 256], 28, 1, 2, 1),
        ("depthwise", [144, 144], 56, 3, 1, 144),
    ] {
        rows.add(format_args!("conv2d/{name}"), Eager, PYTORCH, move |w| {
            let x = w.floats([1, from, side, side]);
            let (filters, bias) = (w.floats([to, from / groups, kernel, kernel]), w.floats([to]));
            let (filters, padding) = (w.freeze(filters), kernel / 2);
            w.keep("conv2d", args![x, filters, bias, stride, padding, 1, groups]);
        });
    }
}
