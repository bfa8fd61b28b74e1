//! Training steps: the quickstart's, and Adam over many tensors.

use ndkeel::DType::{F32, I64};
use ndkeel::{Plan, Runtime};
use ndkeel_grad::{AdamW, Optimizer, cross_entropy, dropout, grad};

use super::{COMPILED, Rows};
use crate::work::{Mode, Value, Work, args};
use crate::{race::Side, session::OURS};

// As in python/worker.py.
const RATE: f64 = 0.01;
const BETAS: [f64; 2] = [0.9, 0.999];
const EPS: f64 = 1e-8;

const IMAGES: usize = 1198;
const HIDDEN: usize = 64;
const BATCH: usize = 32;
const KEEP: f64 = 0.9;
const SHAPES: [&[usize]; 4] = [&[HIDDEN, 64], &[HIDDEN], &[10, HIDDEN], &[10]];

const BY_HAND: &str = "gradients by hand";

pub(super) fn add(rows: &mut Rows) {
    rows.add("train_step", Mode::Replay, &[("candle", 2.0), (COMPILED, 1.0)], quickstart);
    rows.custom("train_step/derived", &[(BY_HAND, 1.0)], |session, _| {
        let mut sides = session.sides(Work::new(Mode::Replay, quickstart), &[])?;
        sides[0].name = BY_HAND.into();
        let plan = derived(&session.rt)?;
        sides.insert(0, Side::function(OURS, move || Ok(plan.launch()?)));
        Ok(sides)
    });
    let targets = &[("pytorch-foreach", 5.0), ("pytorch-fused", 1.5)];
    rows.add("adam", Mode::Replay, targets, |w| adam_over(w, 500));
    rows.add("adam/50", Mode::Replay, &[(COMPILED, 1.0)], |w| adam_over(w, 50));
}

pub(super) fn adam_over(w: &mut Work, tensors: usize) {
    for _ in 0..tensors {
        let shape = [w.draw_size(16, 65_536)];
        let (param, gradient) = (w.floats(shape), w.floats(shape));
        adam(w, param, gradient, &shape);
    }
}

/// The quickstart's step, on made-up digits.
fn derived(rt: &Runtime) -> ndkeel::Result<Plan> {
    let images = rt.random_uniform([IMAGES, 64], 0.0, 1.0, F32)?;
    let labels = rt.random_uniform([IMAGES, 10], 0.0, 0.2, F32)?;
    let params = SHAPES.iter().map(|&shape| rt.random_uniform(shape, -0.25, 0.25, F32));
    let p = params.collect::<ndkeel::Result<Vec<_>>>()?;
    let optimizer = Optimizer::adamw(&p, AdamW { weight_decay: 0.0, ..AdamW::new(RATE) })?;
    let step = || {
        let rows = rt.random_integers([BATCH], 0, IMAGES as i64, I64)?;
        let (x, labels) = (images.take(&rows, 0)?, labels.take(&rows, 0)?);
        let hidden = || dropout(&x.linear(&p[0], Some(&p[1]))?.relu()?, 1.0 - KEEP);
        optimizer
            .step(&grad(&p, || cross_entropy(&hidden()?.linear(&p[2], Some(&p[3]))?, &labels))?)
    };
    rt.record(step).map(|(plan, ())| plan)
}

/// The same with its gradients written out, so that every peer runs the same ops.
pub(super) fn quickstart(w: &mut Work) {
    let images = w.input(F32, [IMAGES, 64], 0.0..1.0);
    // Rows that sum to about one, as the gradient below assumes.
    let labels = w.input(F32, [IMAGES, 10], 0.0..0.2);
    let params @ [w1, b1, w2, b2] = SHAPES.map(|shape| w.input(F32, shape, -0.25..0.25));

    // The quickstart draws int32, by which candle cannot index.
    let rows = w.op("random_integers", args![[BATCH], 0, IMAGES, I64]);
    let [x, labels] = [images, labels].map(|all| w.op("take", args![all, rows, 0]));
    let kept = w.op("random_bernoulli", args![[BATCH, HIDDEN], KEEP, F32]);
    let dropout = w.op("divide", args![kept, KEEP]);
    let hidden = w.op("linear", args![x, w1, b1]);
    let hidden = w.op("relu", args![hidden]);
    let hidden = w.op("multiply", args![hidden, dropout]);
    let scores = w.op("linear", args![hidden, w2, b2]);
    let chances = w.op("softmax", args![scores]);

    let d2 = w.op("subtract", args![chances, labels]);
    let d2 = w.op("divide", args![d2, BATCH]);
    let d1 = w.op("matmul", args![d2, w2]);
    let d1 = w.op("multiply", args![d1, dropout]);
    let active = w.op("greater", args![hidden, 0]);
    let d1 = w.op("where", args![active, d1, 0]);
    let gradients = [(d1, x), (d2, hidden)].map(|(delta, input)| {
        let transposed = w.op("matrix_transpose", args![delta]);
        [w.op("matmul", args![transposed, input]), w.op("sum", args![delta, 0])]
    });
    for (n, &gradient) in gradients.as_flattened().iter().enumerate() {
        adam(w, params[n], gradient, SHAPES[n]);
    }
}

/// One update in ordinary ops, with the corrections of a first step.
fn adam(w: &mut Work, param: Value, gradient: Value, shape: &[usize]) {
    let (mean, square) = (w.input(F32, shape, -0.01..0.01), w.input(F32, shape, 1e-4..1e-3));
    let [first, second] = BETAS.map(|beta| 1.0 - beta);
    let change = w.op("subtract", args![gradient, mean]);
    w.axpy(first, change, mean);
    let squared = w.op("square", args![gradient]);
    let change = w.op("subtract", args![squared, square]);
    w.axpy(second, change, square);
    let root = w.op("sqrt", args![square]);
    let root = w.op("add", args![root, EPS * second.sqrt()]);
    let direction = w.op("divide", args![mean, root]);
    w.axpy(-RATE * second.sqrt() / first, direction, param);
    [param, mean, square].into_iter().for_each(|updated| w.compare(updated));
}
