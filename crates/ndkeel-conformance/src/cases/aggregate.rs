//! The word2vec aggregates, one row after another.

use ndkeel::{DType, Op};

use super::Row;
use crate::draw::{Draw, Fill};
use crate::reference::{Array, Num, Real};

pub(super) const ROWS: &[Row] = &[
    (Op::HIERARCHIC_SOFTMAX, |d| train(d, Op::HIERARCHIC_SOFTMAX)),
    (Op::NEGATIVE_SAMPLING, |d| train(d, Op::NEGATIVE_SAMPLING)),
    (Op::SKIP_GRAM, |d| train(d, Op::SKIP_GRAM)),
    (Op::CBOW, |d| train(d, Op::CBOW)),
];

/// Errors compound from step to step. A case whose bounds grow past this could hide a wrong step, so
/// it is drawn again.
const LOOSEST: f64 = 5e-4;

struct Model {
    inputs: Array,
    outputs: Array,
    alpha: Real,
    infer: bool,
    /// Whether a dot product came so near ±6 that a device may be on either side.
    doubtful: bool,
}

impl Model {
    /// One step from the mean of some input rows through output rows: each with its label, and
    /// whether it is a node.
    fn step(&mut self, sources: &[usize], rows: &[(usize, f64, bool)]) {
        let columns = 0..self.inputs.shape[1];
        let sum = |k| Real::sum(sources.iter().map(|&row| self.inputs.at(&[row, k]).real()));
        let h: Vec<_> = columns.clone().map(|k| sum(k) / sources.len() as f64).collect();
        let mut e = vec![Real::from(0.0); h.len()];
        for &(row, label, is_node) in rows {
            let w: Vec<_> = columns.clone().map(|k| self.outputs.at(&[row, k]).real()).collect();
            let dot = Real::sum(h.iter().zip(&w).map(|(&h, &w)| h * w));
            self.doubtful |= (dot.value.abs() - 6.0).abs() <= dot.error;
            let sigma = match (-6.0..6.0).contains(&dot.value) {
                true => dot.map(|d| 1.0 / (1.0 + libm::exp(-d))),
                false if is_node => continue,
                false => f64::from(dot.value > 0.0).into(),
            };
            let g = (-sigma + label) * self.alpha;
            for k in columns.clone() {
                e[k] = e[k] + g * w[k];
                self.outputs.set(&[row, k], if self.infer { w[k] } else { w[k] + g * h[k] });
            }
        }
        for (&row, k) in sources.iter().flat_map(|row| columns.clone().map(move |k| (row, k))) {
            self.inputs.set(&[row, k], self.inputs.at(&[row, k]).real() + e[k]);
        }
    }
}

fn integers(
    d: &mut Draw,
    name: &'static str,
    shape: &[usize],
    mut f: impl FnMut(&mut Draw, &[usize]) -> i64,
) -> Array {
    let values = Array::build(DType::I32, shape, |index| Num::Int(f(d, index).into()));
    d.given(name, values)
}

fn train(d: &mut Draw, op: Op) -> Array {
    // Relaxed steps are checked where they cannot meet: each word comes once, and they only infer.
    let has_window = op == Op::SKIP_GRAM || op == Op::CBOW;
    let (relaxed, width) =
        (d.option("relaxed", &[false, false, true]), d.pick(&[1, 5, 8, 10, 33, 100, 130]));
    let count = match (relaxed, has_window) {
        (true, true) => 1 + d.below(2),
        (true, false) => d.pick(&[3, 200]),
        _ => d.pick(&[0, 1, 2, 7, 12, 30]),
    };
    let vocabulary = if relaxed { count } else { d.pick(&[2, 9, 40]) };
    // Now and then large enough for some dot products to saturate.
    let reach = d.pick(&[1.0, 1.0, 3.5]) / (width as f64).powf(0.25);
    let inputs = d.updated("inputs", &[vocabulary, width], Fill::Between(-reach, reach));
    let outputs = d.updated("outputs", &[vocabulary + 6, width], Fill::Between(-reach, reach));
    let alpha = d.pick(&[0.002f32, 0.025]).into();
    d.arg("alpha", alpha);
    let infer = if relaxed && !has_window {
        d.arg("infer", true)
    } else {
        d.option("infer", &[false, false, true])
    };
    let mut model =
        Model { inputs, outputs, alpha: d.exact(alpha, DType::F32), infer, doubtful: false };

    let any_word = |d: &mut Draw, _: &[usize]| d.below(vocabulary) as i64;
    let words =
        integers(d, "words", &[count], |d, i| if relaxed { i[0] as i64 } else { any_word(d, i) });
    let targets =
        if has_window { words.clone() } else { integers(d, "targets", &[count], any_word) };
    let (has_tree, has_noise) = match op {
        Op::HIERARCHIC_SOFTMAX => (true, false),
        Op::NEGATIVE_SAMPLING => (false, true),
        _ => d.pick(&[(true, false), (false, true), (true, true)]),
    };
    let depth = if has_tree { d.pick(&[1, 4, 11]) } else { 0 };
    let node = |d: &mut Draw, _: &[usize]| {
        if d.chance(0.1) { -1 } else { d.below(2 * (vocabulary + 6)) as i64 }
    };
    let paths =
        (op != Op::NEGATIVE_SAMPLING).then(|| integers(d, "paths", &[vocabulary, depth], node));
    let entry = |d: &mut Draw, i: &[usize]| {
        if i[1] == 0 { d.int(0..=i32::MAX.into()) } else { any_word(d, i) }
    };
    let noise = (op != Op::HIERARCHIC_SOFTMAX)
        .then(|| integers(d, "noise", &[vocabulary * usize::from(has_noise), 2], entry));
    let negative = if has_noise { d.option("negative", &[5usize, 0, 2, 9]) } else { 0 };

    let (mut window, mut shrink, mut ends) = (0, false, vec![count]);
    if has_window {
        (window, shrink) =
            (d.option("window", &[5usize, 1, 3]), d.option("shrink", &[true, false]));
        if d.flip() {
            ends.extend([0; 3].map(|_| d.count(0..=count)));
            ends.sort_unstable();
            let starts = [0].into_iter().chain(ends.clone());
            d.arg(
                "lengths",
                &ends.iter().zip(starts).map(|(end, start)| end - start).collect::<Vec<_>>()[..],
            );
        }
    }

    let word = |at: usize| words.data[at].int() as usize;
    for at in 0..count {
        let (target, mut used) = (targets.data[at].int() as usize, 0..);
        let mut scaled =
            |by: usize| d.stream.word((at << 34) + used.next().unwrap_or(0)) * by as u64;
        let reach = window - usize::from(shrink) * (scaled(window) >> 32) as usize;
        let is_near = |&n: &usize| {
            n != at && n.abs_diff(at) <= reach && ends.iter().all(|&end| (n < end) == (at < end))
        };
        let near: Vec<_> = (0..count).filter(is_near).map(word).collect();
        let own = [word(at)];
        let steps = match op {
            Op::SKIP_GRAM => near.chunks(1),
            Op::CBOW => near.chunks(near.len().max(1)),
            _ => own.chunks(1),
        };
        for sources in steps {
            let path =
                paths.iter().flat_map(|it| &it.data[target * depth..][..depth]).map(|it| it.int());
            let nodes = path.take_while(|&entry| entry >= 0);
            let mut rows: Vec<_> =
                nodes.map(|it| (it as usize / 2, (1 - it % 2) as f64, true)).collect();
            if let Some(noise) = noise.as_ref().filter(|_| has_noise) {
                rows.push((target, 1.0, false));
                for scaled in (0..negative).map(|_| scaled(vocabulary)) {
                    let row = (scaled >> 32) as usize;
                    let keeps = i128::from(scaled as u32 / 2) < noise.at(&[row, 0]).int();
                    let drawn = if keeps { row } else { noise.at(&[row, 1]).int() as usize };
                    rows.extend((drawn != target).then_some((drawn, 0.0, false)));
                }
            }
            model.step(sources, &rows);
        }
    }
    let mut elements = model.inputs.data.iter().chain(&model.outputs.data);
    if model.doubtful || elements.any(|x| x.real().error > LOOSEST) {
        d.args.clear();
        return train(d, op);
    }
    d.also = vec![model.outputs];
    model.inputs
}
