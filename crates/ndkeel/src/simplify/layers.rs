//! The layers that are found, in the ways that people and exporters write them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ndkeel_core::{DType, Result};
use ndkeel_ops::{Args, ArgsBuf, Op};
use ndkeel_surface::{Graph, Value};

use super::origins::Origins;

/// An op that gives the value that a rule was shown.
pub(super) struct Layer {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub args: ArgsBuf,
}

pub(super) const RULES: [fn(&Origins, Value) -> Option<Layer>; 6] =
    [attention, layer_norm, rms_norm, gelu, silu, float_sums];

impl Layer {
    fn new(op: Op, inputs: &[Value], args: ArgsBuf) -> Option<Self> {
        Some(Self { op, inputs: inputs.into(), args })
    }

    /// Adds the views that it needs: the primitives had attention's keys transposed.
    pub(super) fn finish(&mut self, graph: &mut Graph) -> Result<()> {
        if self.op == Op::ATTENTION {
            self.inputs[1] = graph.apply(Op::MATRIX_TRANSPOSE, &self.inputs[1..2], Args::NONE)?;
        }
        Ok(())
    }
}

/// Whether a constant is one that people write with five digits or more.
fn is_about(number: f64, exact: f64) -> bool {
    (number / exact - 1.0).abs() < 1e-5
}

fn attention(it: &Origins, y: Value) -> Option<Layer> {
    let [mut weights, value] = it.inputs(y, Op::MATMUL)?;
    // PyTorch's exporter zeroes the rows that see no key.
    if let Some([test, zero, kept]) = it.inputs(weights, Op::WHERE) {
        (it.inputs(test, Op::ISNAN)? == [kept] && it.number(zero)? == 0.0).then_some(())?;
        weights = kept;
    }
    let unscaled = |x| it.scaled(x).unwrap_or((x, 1.0));
    let product = |scores, mask: Option<Value>| {
        let (scores, outer) = unscaled(scores);
        let [(query, a), (key, b)] = it.inputs(scores, Op::MATMUL)?.map(unscaled);
        let scale = outer * a * b;
        (scale > 0.0 && scale.is_finite()).then_some(())?;
        let inputs: Vec<_> = [query, key, value].into_iter().chain(mask).collect();
        Layer::new(Op::ATTENTION, &inputs, ArgsBuf::new().index(false).real(scale))
    };
    let scores = it.along_last(weights, Op::SOFTMAX)?;
    let selected = it
        .inputs(scores, Op::WHERE)
        .filter(|inputs: &[_; 3]| it.number(inputs[2]) == Some(f64::NEG_INFINITY));
    (it.either_way(scores, Op::ADD).find_map(|[scores, mask]| product(scores, Some(mask))))
        .or_else(|| selected.and_then(|[mask, scores, _]| product(scores, Some(mask))))
        .or_else(|| product(scores, None))
}

/// `x`, what is squared, the weight and `eps` in `x / sqrt(mean(squared²) + eps) · weight`.
fn normalised(it: &Origins, y: Value) -> Option<([Value; 3], f64)> {
    it.either_way(y, Op::MULTIPLY).find_map(|[unit, weight]| {
        let root = |root| it.inputs(root, Op::SQRT).map(|[sum]| sum);
        let inverse = |inverse| {
            let one_over =
                it.inputs(inverse, Op::DIVIDE).filter(|&[one, _]| it.number(one) == Some(1.0));
            let of =
                one_over.map(|pair| pair[1]).or(it.inputs(inverse, Op::RECIPROCAL).map(|[of]| of));
            it.inputs(inverse, Op::RSQRT).map(|[sum]| sum).or(of.and_then(root))
        };
        let (x, sum) = match it.inputs(unit, Op::DIVIDE) {
            Some([x, by]) => (x, root(by)?),
            None => {
                it.either_way(unit, Op::MULTIPLY).find_map(|[x, by]| Some((x, inverse(by)?)))?
            }
        };
        let (mean, eps) = it.shifted(sum)?;
        let square = it.along_last(mean, Op::MEAN)?;
        let twice = it.inputs(square, Op::MULTIPLY).filter(|[a, b]| a == b).map(|[a, _]| [a]);
        let [squared] = it.inputs(square, Op::SQUARE).or(twice)?;
        Some(([x, squared, weight], eps))
    })
}

fn layer_norm(it: &Origins, y: Value) -> Option<Layer> {
    let centred = |value| {
        let [x, mean] = it.inputs(value, Op::SUBTRACT)?;
        it.along_last(mean, Op::MEAN).filter(|&of| of == x)
    };
    it.either_way(y, Op::ADD).find_map(|[scaled, bias]| {
        let ([above, squared, weight], eps) = normalised(it, scaled)?;
        let x = centred(above).filter(|&x| centred(squared) == Some(x))?;
        Layer::new(Op::LAYER_NORM, &[x, weight, bias], ArgsBuf::new().real(eps))
    })
}

fn rms_norm(it: &Origins, y: Value) -> Option<Layer> {
    let ([x, _, weight], eps) = normalised(it, y).filter(|([x, squared, _], _)| x == squared)?;
    Layer::new(Op::RMS_NORM, &[x, weight], ArgsBuf::new().real(eps))
}

fn gelu(it: &Origins, y: Value) -> Option<Layer> {
    let exact = |curve| {
        let (x, factor) = it.scaled(it.inputs::<1>(curve, Op::ERF)?[0])?;
        is_about(factor, FRAC_1_SQRT_2).then_some((Op::GELU, x))
    };
    let by_tanh = |curve| {
        let (sum, factor) = it.scaled(it.inputs::<1>(curve, Op::TANH)?[0])?;
        let [x, _] = it.either_way(sum, Op::ADD).find(|&[x, cube]| {
            let (number, factors) = it.factors(cube, Some(x));
            factors == [x; 3] && is_about(number, 0.044_715)
        })?;
        is_about(factor, FRAC_2_PI.sqrt()).then_some((Op::GELU_TANH, x))
    };
    it.inputs::<2>(y, Op::MULTIPLY)?;
    it.factors(y, None).1.into_iter().find_map(|gate| {
        let (curve, _) = it.shifted(gate).filter(|shift| shift.1 == 1.0)?;
        let (op, x) = exact(curve).or_else(|| by_tanh(curve))?;
        let (number, factors) = it.factors(y, Some(x));
        (number == 0.5 && (factors == [x, gate] || factors == [gate, x])).then_some(())?;
        Layer::new(op, &[x], ArgsBuf::new())
    })
}

fn silu(it: &Origins, y: Value) -> Option<Layer> {
    let [x, _] = it
        .either_way(y, Op::MULTIPLY)
        .find(|&[x, gate]| it.inputs(gate, Op::SIGMOID) == Some([x]))?;
    Layer::new(Op::SILU, &[x], ArgsBuf::new())
}

/// A product that gives floats itself can take the scaling after it as its last step.
fn float_sums(it: &Origins, y: Value) -> Option<Layer> {
    let inputs = it.inputs::<4>(it.inputs::<1>(y, Op::ASTYPE)?[0], Op::INTEGER_LINEAR)?;
    Layer::new(Op::INTEGER_LINEAR, &inputs, ArgsBuf::new().index(DType::F32.code()))
}
