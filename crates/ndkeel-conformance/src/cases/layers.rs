//! Matrix products and network layers.

use ndkeel::{DType, Op};

use super::Row;
use super::reduce::{exponents, mean, peak, reals, samples, sum, times, variance};
use crate::draw::{Draw, Fill, SMALL};
use crate::reference::{Array, Num, Real, broadcast, indices};

pub(super) const ROWS: &[Row] = &[
    (Op::MATMUL, matmul),
    (Op::LINEAR, linear),
    (Op::LAYER_NORM, |d| normalise(d, true)),
    (Op::RMS_NORM, |d| normalise(d, false)),
    (Op::BATCH_NORM, batch_norm),
    (Op::ATTENTION, attention),
    (Op::CONV2D, conv2d),
    (Op::MAX_POOL2D, |d| pool(d, Fill::Special, f64::NEG_INFINITY, peak)),
    (Op::AVG_POOL2D, |d| pool(d, SMALL, 0.0, mean)),
    (Op::ROPE, rope),
    (Op::LOG_SOFTMAX, |d| along_axis(d, log_softmax)),
    (Op::SOFTMAX, |d| along_axis(d, softmax)),
];

/// The rows, the inner size and the columns of a product. One of them may be long or empty.
pub(super) fn sides(d: &mut Draw) -> [usize; 3] {
    let mut sides = [(); 3].map(|()| d.extent());
    match d.below(12) {
        n @ 0..3 => sides[n] = d.long_extent().min(300),
        3 => sides = [d.count(1..=5), d.long_extent(), d.count(1..=9)],
        4 => sides = [d.count(60..=70), d.count(60..=70), d.count(60..=70)],
        5 => sides[d.below(3)] = 0,
        _ => {}
    }
    sides
}

/// Leading axes, unless the matrices are work enough.
pub(super) fn batch_for(d: &mut Draw, sides: [usize; 3]) -> Vec<usize> {
    if sides.iter().product::<usize>() > 20_000 { Vec::new() } else { d.batch() }
}

/// The product of matrices whose leading axes broadcast.
pub(super) fn product(a: &Array, b: &Array) -> Array {
    let ([a_batch @ .., m, k], [b_batch @ .., _, n]) = (&a.shape[..], &b.shape[..]) else {
        unreachable!("both operands are matrices")
    };
    let shape = [broadcast(a_batch, b_batch), vec![*m, *n]].concat();
    let rank = shape.len();
    Array::build(a.dtype, &shape, |index| {
        let (mut left, mut right) = (index.to_vec(), index.to_vec());
        let term = |inner| {
            (left[rank - 1], right[rank - 2]) = (inner, inner);
            times(a.at(&left), &b.at(&right))
        };
        sum(&(0..*k).map(term).collect::<Vec<_>>())
    })
}

fn matmul(d: &mut Draw) -> Array {
    let [m, k, n] = sides(d);
    let fill = if d.dtype.is_float() { SMALL } else { Fill::Special };
    let batch = batch_for(d, [m, k, n]);
    let (is_row, is_column) = (d.chance(0.12), d.chance(0.12));
    let left = if is_row { vec![k] } else { [d.narrower(&batch), vec![m, k]].concat() };
    let right = if is_column { vec![k] } else { [d.narrower(&batch), vec![k, n]].concat() };
    let (a, b) = (d.tensor("x1", &left, fill), d.tensor("x2", &right, fill));
    let a = if is_row { a.reshape(&[1, k]) } else { a };
    let result = product(&a, &if is_column { b.reshape(&[k, 1]) } else { b });
    let mut shape = result.shape[..result.shape.len() - 2].to_vec();
    shape.extend([(m, is_row), (n, is_column)].iter().filter(|it| !it.1).map(|it| it.0));
    result.reshape(&shape)
}

/// A float32 layer also takes weights in half precision.
pub(super) fn stored(d: &mut Draw) -> DType {
    let mixed = d.dtype == DType::F32 && d.chance(0.3);
    if mixed { d.pick(&[DType::F16, DType::BF16]) } else { d.dtype }
}

fn weight(d: &mut Draw, name: &'static str, shape: &[usize], fill: Fill) -> Array {
    let dtype = stored(d);
    d.typed(name, dtype, shape, fill)
}

pub(super) fn bias(d: &mut Draw, len: usize, may_be_half: bool) -> Vec<Real> {
    let dtype = if may_be_half { stored(d) } else { d.dtype };
    match d.chance(0.6) {
        true => reals(&d.typed("bias", dtype, &[len], SMALL).data),
        false => vec![0.0.into(); len],
    }
}

fn linear(d: &mut Draw) -> Array {
    let [m, k, n] = sides(d);
    let rows = if d.chance(0.1) { vec![] } else { [batch_for(d, [m, k, n]), vec![m]].concat() };
    let x = d.tensor("x", &[&rows[..], &[k]].concat(), SMALL).reshape(&[rows.iter().product(), k]);
    let (y, bias) =
        (product(&x, &weight(d, "weight", &[n, k], SMALL).permute(&[1, 0])), bias(d, n, true));
    let y = Array::build(d.dtype, &y.shape, |index| y.at(index).real() + bias[index[1]]);
    y.reshape(&[rows, vec![n]].concat())
}

fn normalise(d: &mut Draw, centre: bool) -> Array {
    let (shape, fill) = (d.shape(1), samples(d));
    let (x, width) = (d.tensor("x", &shape, fill), shape[shape.len() - 1]);
    let mut vector = |name| reals(&weight(d, name, &[width], SMALL).data);
    let (weight, bias) = (vector("weight"), centre.then(|| vector("bias")));
    let eps = d.option("eps", &[1e-5, 1e-3, 0.5]);
    x.along(shape.len() - 1, d.dtype, width, |lane| {
        let lane = reals(lane);
        let (middle, square) = match centre {
            true => (mean(&lane), variance(&lane, 0.0)),
            false => (0.0.into(), mean(&lane.iter().map(|x| x.square()).collect::<Vec<_>>())),
        };
        let scaled = |n: usize| (lane[n] - middle) / (square + eps).sqrt() * weight[n];
        (0..width).map(|n| bias.as_ref().map_or(scaled(n), |b| scaled(n) + b[n]).into()).collect()
    })
}

fn batch_norm(d: &mut Draw) -> Array {
    let shape = d.shape(2);
    let x = d.tensor("x", &shape, SMALL);
    let fills =
        [("weight", SMALL), ("bias", SMALL), ("mean", SMALL), ("var", Fill::Between(0.1, 4.0))];
    let statistics = fills.map(|(name, fill)| weight(d, name, &shape[1..2], fill));
    let eps = d.option("eps", &[1e-5, 0.1]);
    Array::build(d.dtype, &shape, |index| {
        let [weight, bias, mean, var] = statistics.each_ref().map(|it| it.data[index[1]].real());
        // Written as a scale and a shift, which is the less accurate of the two usual forms.
        let scale = weight / (var + eps).sqrt();
        x.at(index).real() * scale + (bias - mean * scale)
    })
}

fn log_softmax(lane: &[Real]) -> Vec<Real> {
    let peak = peak(lane);
    let total = Real::sum(lane.iter().map(|&x| (x - peak).exp())).ln();
    lane.iter().map(|&x| x - peak - total).collect()
}

fn softmax(lane: &[Real]) -> Vec<Real> {
    log_softmax(lane).into_iter().map(Real::exp).collect()
}

fn along_axis(d: &mut Draw, f: fn(&[Real]) -> Vec<Real>) -> Array {
    let (shape, fill) = (d.shape(1), exponents(d));
    let (x, axis) = (d.tensor("x", &shape, fill), d.axis_or_last(shape.len()));
    x.along(axis, d.dtype, shape[axis], |lane| f(&reals(lane)).into_iter().map(Num::Real).collect())
}

fn attention(d: &mut Draw) -> Array {
    let (queries, width, value_width) = (d.extent(), d.extent(), d.extent());
    let keys = if d.chance(0.2) { d.pick(&[0, 65, 130, 300, 600]) } else { d.extent() };
    let (batch, fill) =
        (batch_for(d, [queries, keys, width + value_width]), Fill::Between(-2.0, 2.0));
    let (mut shared, mut batch, cached) = (d.narrower(&batch), batch, stored(d));
    // Heads of queries may come in groups that share a head of keys.
    let size = if shared.last() > Some(&1) && d.flip() { d.count(2..=3) } else { 1 };
    batch.iter_mut().rev().take(1).for_each(|heads| *heads *= size);
    let q = d.tensor("query", &[&batch[..], &[queries, width]].concat(), fill);
    let k = d.typed("key", cached, &[&shared[..], &[keys, width]].concat(), fill);
    let v = d.typed("value", cached, &[&shared[..], &[keys, value_width]].concat(), fill);
    let heads: Vec<_> = (0..shared.pop().unwrap_or(0) * size).map(|head| head / size).collect();
    let [k, v] = [k, v].map(|it| if size > 1 { it.pick(shared.len(), &heads) } else { it });
    let (shape, rank) = ([&batch[..], &[queries, keys]].concat(), batch.len() + 2);
    let mask = d.flip().then(|| {
        let (dtype, shape) = (if d.flip() { DType::Bool } else { stored(d) }, d.narrower(&shape));
        let mut values = d.values(dtype, &shape, fill);
        for value in values.data.iter_mut().filter(|_| dtype.is_float()).step_by(3) {
            *value = f64::NEG_INFINITY.into();
        }
        d.given("mask", values)
    });
    let window =
        d.chance(0.3).then(|| d.pick(&[1, 2, 7, 100, 280])).map(|it: usize| d.arg("window", it));
    let causal =
        if window.is_some() { d.arg("causal", true) } else { d.option("causal", &[false, true]) };
    attend(d, [q, k, v], causal, |index| {
        let passed =
            window.is_some_and(|it| index[rank - 1] + queries + it <= index[rank - 2] + keys);
        match mask.as_ref().map(|mask| (mask.dtype, mask.at(index))) {
            _ if passed => None,
            Some((DType::Bool, entry)) => entry.is_true().then_some(0.0),
            Some((_, entry)) => Some(entry.real().value).filter(|it| it.is_finite()),
            None => Some(0.0),
        }
    })
}

/// Draws attention's scale. `added` gives what is added to each score that counts, besides the causal
/// rule.
pub(super) fn attend(
    d: &mut Draw,
    [q, k, v]: [Array; 3],
    causal: bool,
    added: impl Fn(&[usize]) -> Option<f64>,
) -> Array {
    let (leading, width) = (k.shape.len() - 2, k.shape[k.shape.len() - 1]);
    let swapped: Vec<_> = (0..leading).chain([leading + 1, leading]).collect();
    let mut scores = product(&q, &k.permute(&swapped));
    let (shape, rank) = (scores.shape.clone(), scores.shape.len());
    let (queries, keys) = (shape[rank - 2], shape[rank - 1]);
    let scale = d.option("scale", &[(width as f64).sqrt().recip(), 0.3]);
    indices(&shape, |index| {
        let ahead = causal && index[rank - 1] + queries > index[rank - 2] + keys;
        let score = scores.at(index).real() * scale;
        let score =
            added(index).filter(|_| !ahead).map(|it| if it == 0.0 { score } else { score + it });
        scores.set(index, score.unwrap_or(f64::NEG_INFINITY.into()));
    });
    let weights = scores.along(rank - 1, d.dtype, keys, |lane| {
        let or_zero = |weight: Real| if weight.value.is_nan() { 0.0.into() } else { weight.into() };
        softmax(&reals(lane)).into_iter().map(or_zero).collect()
    });
    product(&weights, &v)
}

fn rope(d: &mut Draw) -> Array {
    let (lead, half) = ([d.batch(), vec![d.extent()]].concat(), d.extent());
    let (shape, pairs) = ([&lead[..], &[2 * half]].concat(), [&lead[..], &[half]].concat());
    let (x, table) = (d.tensor("x", &shape, SMALL), d.narrower(&pairs));
    let dtype = d.pick(&[x.dtype, x.dtype.compute()]);
    let [cos, sin] =
        ["cos", "sin"].map(|name| d.typed(name, dtype, &table, Fill::Between(-1.0, 1.0)));
    let interleaved = d.option("interleaved", &[false, true]);
    Array::build(d.dtype, &shape, |index| {
        let at = |array: &Array, n| array.at(&[&index[..lead.len()], &[n]].concat()).real();
        let n = index[lead.len()];
        let (pair, partner) =
            if interleaved { (n / 2, n ^ 1) } else { (n % half, (n + half) % (2 * half)) };
        let turned = at(&x, partner) * at(&sin, pair);
        at(&x, n) * at(&cos, pair) + if n < partner { -turned } else { turned }
    })
}

/// A sliding window. Each setting is (down, across).
struct Window {
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

impl Window {
    /// A setting as one number or two.
    fn setting(d: &mut Draw, name: &'static str, least: usize, most: usize) -> [usize; 2] {
        let pair = [d.count(least..=most), d.count(least..=most)];
        if d.flip() {
            return [d.arg(name, pair[0]); 2];
        }
        d.arg(name, &pair[..]);
        pair
    }

    fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// The shape of an image that the window fits, and that of the result.
    fn shapes(&self, d: &mut Draw, channels: usize, outputs: usize) -> ([usize; 4], [usize; 4]) {
        let count = d.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 2, 2]);
        let [(h, rows), (w, columns)] = [(0, 6), (1, 20)].map(|(axis, spare)| {
            let margin = 2 * self.padding[axis];
            let extent = self.span(axis).saturating_sub(margin).max(1) + d.below(spare);
            (extent, (extent + margin - self.span(axis)) / self.stride[axis] + 1)
        });
        ([count, channels, h, w], [count, outputs, rows, columns])
    }

    /// What the window sees of one channel for the output at `index`, in row-major order.
    fn taps(&self, x: &Array, channel: usize, index: &[usize], outside: f64) -> Vec<Real> {
        let mut taps = Vec::new();
        indices(&self.kernel, |tap| {
            let [row, column] = [0, 1].map(|axis| {
                let padded = index[2 + axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
                padded.wrapping_sub(self.padding[axis])
            });
            let inside = row < x.shape[2] && column < x.shape[3];
            taps.push(if inside {
                x.at(&[index[0], channel, row, column]).real()
            } else {
                outside.into()
            });
        });
        taps
    }
}

fn conv2d(d: &mut Draw) -> Array {
    let kernel = d.pick(&[[1, 1], [3, 3], [3, 3], [2, 3], [1, 5], [4, 1]]);
    let mut setting = |name, least, most| match d.flip() {
        true => Window::setting(d, name, least, most),
        false => [least; 2],
    };
    let (stride, padding) = (setting("stride", 1, 3), setting("padding", 0, 2));
    let window = Window { kernel, stride, padding, dilation: setting("dilation", 1, 2) };
    let groups = d.option("groups", &[1usize, 1, 2, 3]);
    let (depth, filters) = (d.pick(&[1, 2, 3, 8]), d.pick(&[1, 2, 5, 17]));
    let (image, shape) = window.shapes(d, groups * depth, groups * filters);
    let x = d.tensor("x", &image, SMALL);
    let weight = weight(d, "weight", &[groups * filters, depth, kernel[0], kernel[1]], SMALL);
    let bias = bias(d, groups * filters, false);
    Array::build(d.dtype, &shape, |index| {
        let first = index[1] / filters * depth;
        let taps = (first..first + depth).flat_map(|channel| window.taps(&x, channel, index, 0.0));
        let filter = &weight.data[index[1] * depth * kernel[0] * kernel[1]..];
        Real::sum(taps.zip(filter).map(|(x, w)| x * w.real()).chain([bias[index[1]]]))
    })
}

fn pool(d: &mut Draw, fill: Fill, outside: f64, f: fn(&[Real]) -> Real) -> Array {
    let (kernel, stride) = (Window::setting(d, "kernel", 1, 4), Window::setting(d, "stride", 1, 3));
    let padding = if d.flip() { Window::setting(d, "padding", 0, 2) } else { [0; 2] };
    let (window, channels) = (Window { kernel, stride, padding, dilation: [1; 2] }, d.extent());
    let (image, shape) = window.shapes(d, channels, channels);
    let x = d.tensor("x", &image, fill);
    Array::build(d.dtype, &shape, |index| f(&window.taps(&x, index[1], index, outside)))
}
