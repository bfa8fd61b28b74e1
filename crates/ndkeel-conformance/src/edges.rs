//! Inputs of the kinds that tensor libraries are known to get wrong, with answers known in advance.

use ndkeel::DType::{self, BF16, Bool, F16, F32, I8, I32, I64, U8, U32, U64};
use ndkeel::{Op, Result, Runtime, Tensor, Word2Vec};

use crate::device::{download, upload};
use crate::reference::{Array, Num, Real};
use crate::suite::Suite;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
/// Past this, float32 cannot count.
const PAST_FLOAT32: usize = (1 << 24) + (1 << 19);
/// More elements than 65,535 workgroups of 256 hold.
const PAST_ONE_DISPATCH: usize = 65_535 * 256 + 3;

/// The steps of error that a known answer may have: the few roundings of a short formula.
const STEPS: f64 = 4.0;

/// Makes tensors of a case's dtype.
#[derive(Clone, Copy)]
pub(crate) struct Make<'a> {
    pub(crate) rt: &'a Runtime,
    pub(crate) dtype: DType,
}

impl Make<'_> {
    pub(crate) fn of(self, values: &[f64]) -> Result<Tensor> {
        upload(self.rt, &Array::list(self.dtype, values))
    }

    pub(crate) fn ones(self, shape: &[usize]) -> Result<Tensor> {
        let one = Array::list(self.dtype, &[1.0]).to_bytes();
        self.rt.from_bytes(self.dtype, shape, &one.repeat(shape.iter().product()))
    }

    fn count(self, len: usize) -> Result<Tensor> {
        self.of(&(0..len).map(|n| n as f64).collect::<Vec<_>>())
    }
}

/// The op and dtype, the point of the case, the call, and the elements of its result.
type Edge = (Op, DType, &'static str, fn(Make<'_>) -> Result<Tensor>, &'static [f64]);

#[rustfmt::skip]
const EDGES: &[Edge] = &[
    (Op::MATMUL, F32, "of a tensor and its own transpose", |m| { let x = m.count(6)?.reshape([3, 2])?; x.t()?.matmul(&x) }, &[20.0, 26.0, 26.0, 35.0]),
    (Op::MATMUL, F32, "with a broadcast batch", |m| range(m.ones(&[40, 24])?.broadcast_to([48, 40, 24])?.matmul(&m.ones(&[48, 24, 40])?)?), &[24.0; 2]),
    (Op::SUBTRACT, F32, "of a reversed and a stepped view", |m| m.count(5)?.flip(0)?.subtract(m.count(15)?.slice(0, None, None, 3)?), &[4.0, 0.0, -4.0, -8.0, -12.0]),
    (Op::ADD, F32, "in place, shifted by one", |m| { let x = m.count(5)?; x.narrow(0, 0, 4)?.out(&x.narrow(0, 1, 4)?).add(10.0)?; Ok(x) }, &[0.0, 10.0, 11.0, 12.0, 13.0]),

    (Op::ADD, F32, "of one element and none", |m| m.ones(&[1])?.add(m.ones(&[0])?), &[]),
    (Op::SUM, F32, "of nothing", |m| m.ones(&[0, 2])?.sum(0), &[0.0; 2]),
    (Op::PROD, F32, "of nothing", |m| m.ones(&[0, 2])?.prod(0), &[1.0; 2]),
    (Op::MEAN, F32, "of nothing", |m| m.ones(&[0, 2])?.mean(0), &[NAN; 2]),
    (Op::ANY, Bool, "of nothing", |m| m.ones(&[0, 2])?.any(0), &[0.0; 2]),
    (Op::ALL, Bool, "of nothing", |m| m.ones(&[0, 2])?.all(0), &[1.0; 2]),
    (Op::MATMUL, F32, "with no inner axis", |m| m.ones(&[3, 0])?.matmul(&m.ones(&[0, 2])?), &[0.0; 6]),

    (Op::MIN, F32, "with a NaN", |m| m.of(&[2.0, NAN, -5.0])?.min(..), &[NAN]),
    (Op::ARGMAX, F32, "with two NaN", |m| m.of(&[INF, NAN, 7.0, NAN])?.argmax(..), &[1.0]),
    (Op::ARGMAX, F32, "of equals", |m| m.ones(&[100_000])?.argmax(..), &[0.0]),
    (Op::RELU, F32, "of NaN", |m| m.of(&[NAN, -INF, INF])?.relu(), &[NAN, 0.0, INF]),
    (Op::TANH, F32, "where exp overflows", |m| m.of(&[44.5, 89.0, -3e38, INF])?.tanh(), &[1.0, 1.0, -1.0, 1.0]),
    (Op::GELU_TANH, F32, "where exp overflows", |m| m.of(&[10.5, 24.0, -25.0, 1e15])?.gelu_tanh(), &[10.5, 24.0, 0.0, 1e15]),
    (Op::POW, F32, "of negatives and zero", |m| m.of(&[-3.0, -3.0, -3.0, 0.0, NAN, 1.0])?.pow(m.of(&[2.0, 3.0, 1.5, 0.0, 0.0, NAN])?), &[9.0, -27.0, NAN, 1.0, 1.0, 1.0]),
    (Op::HYPOT, F32, "whose squares overflow", |m| m.of(&[3e30, INF])?.hypot(m.of(&[4e30, NAN])?), &[5e30, INF]),
    (Op::SIN, F32, "of a huge angle", |m| m.of(&[1_267_650_600_228_229_401_496_703_205_376.0])?.sin(), &[-0.872_183_605_418_267_3]),
    (Op::LOGSUMEXP, F32, "where exp overflows", |m| m.of(&[500.0, 500.0, -INF])?.logsumexp(..), &[500.0 + std::f64::consts::LN_2]),
    (Op::SOFTMAX, F32, "with masked entries", |m| m.of(&[-INF, 2000.0, 2000.0])?.softmax(0), &[0.0, 0.5, 0.5]),
    (Op::COPYSIGN, F32, "to and from zeros", |m| m.of(&[0.0, -0.0])?.copysign(m.of(&[-0.0, 0.0])?)?.signbit(), &[1.0, 0.0]),
    (Op::NEGATIVE, F32, "of zeros", |m| m.of(&[0.0, -0.0])?.negative()?.signbit(), &[1.0, 0.0]),

    (Op::SUM, F16, "past what it can count, across rows", |m| m.ones(&[6000, 3])?.sum(0), &[6000.0; 3]),
    (Op::SUM, BF16, "past what it can count", |m| m.ones(&[1024])?.sum(0), &[1024.0]),
    (Op::MEAN, F16, "of more terms than its greatest value", |m| m.ones(&[70_000])?.mean(..), &[1.0]),
    (Op::CUMULATIVE_SUM, F16, "past what it can count", |m| m.ones(&[3000])?.cumulative_sum(0)?.narrow(0, 2999, 1), &[3000.0]),
    (Op::VECDOT, F16, "past what it can count", |m| m.ones(&[5000])?.vecdot(&m.ones(&[5000])?, 0), &[5000.0]),
    (Op::MATMUL, F16, "past what it can count", |m| m.ones(&[2, 5000])?.matmul(&m.ones(&[5000, 2])?), &[5000.0; 4]),
    (Op::SUM, F32, "past what it can count", |m| m.ones(&[PAST_FLOAT32])?.sum(..), &[PAST_FLOAT32 as f64]),
    (Op::VAR, F32, "around a large mean", |m| m.of(&[99_999.0, 100_001.0, 99_999.0, 100_001.0])?.var(.., 0.0), &[1.0]),
    (Op::LAYER_NORM, F32, "around a large mean", |m| m.of(&[99_998.0, 100_002.0])?.layer_norm(&m.ones(&[2])?, &m.ones(&[2])?, 12.0), &[0.5, 1.5]),

    (Op::FLOOR_DIVIDE, I32, "with every sign", |m| m.of(&[9.0, -9.0, 9.0, -9.0])?.floor_divide(m.of(&[4.0, 4.0, -4.0, -4.0])?), &[2.0, -3.0, -3.0, 2.0]),
    (Op::FLOOR_DIVIDE, I32, "where hardware traps", |m| m.of(&[3.0, -2147483648.0])?.floor_divide(m.of(&[0.0, -1.0])?), &[0.0, -2147483648.0]),
    (Op::REMAINDER, I32, "of negatives", |m| m.of(&[-1.0, -1001.0, 7.0])?.remainder(1000), &[999.0, 999.0, 7.0]),
    (Op::FMOD, I32, "of negatives", |m| m.of(&[-1.0, -1001.0, 7.0])?.fmod(1000), &[-1.0, -1.0, 7.0]),
    (Op::ADD, I64, "past what float64 holds", |m| m.of(&[3.0])?.add((1i64 << 60) + 1)?.subtract(1i64 << 60), &[4.0]),
    (Op::ADD, U64, "of a number past int64", |m| m.of(&[5.0])?.add(u64::MAX), &[4.0]),
    (Op::SUM, U32, "past 32 bits", |m| m.of(&[4294967295.0; 3])?.sum(..), &[12884901885.0]),
    (Op::ABS, I8, "of the least", |m| m.of(&[-128.0])?.abs(), &[-128.0]),
    (Op::ASTYPE, F32, "beyond uint8", |m| m.of(&[256.0, -1.0, NAN, INF, 2.9])?.astype(U8), &[255.0, 0.0, 0.0, 255.0, 2.0]),
    (Op::ASTYPE, F32, "beyond int32", |m| m.of(&[2147483648.0, -3e9])?.astype(I32), &[2147483647.0, -2147483648.0]),
    (Op::LOGICAL_AND, Bool, "of bytes other than 1", |m| m.rt.from_bytes(Bool, [2], &[2, 128])?.logical_and(m.of(&[1.0, 1.0])?), &[1.0; 2]),

    (Op::MATMUL, F32, "with more matrices than workgroups", |m| range(m.ones(&[70_000, 2, 3])?.matmul(&m.ones(&[70_000, 3, 2])?)?), &[3.0; 2]),
    (Op::ADD, F32, "of more than one dispatch holds", |m| range(m.ones(&[PAST_ONE_DISPATCH])?.add(2.0)?), &[3.0; 2]),
    (Op::ADD, U8, "of a ragged last word", |m| m.count(7)?.add(250), &[250.0, 251.0, 252.0, 253.0, 254.0, 255.0, 0.0]),
    (Op::NEGATIVE, F16, "of half a word", |m| { let x = m.count(5)?; x.narrow(0, 1, 3)?.in_place().negative()?; Ok(x) }, &[0.0, -1.0, -2.0, -3.0, 4.0]),

    (Op::HIERARCHIC_SOFTMAX, F32, "of one node with code 0", |m| one_step(m, Op::HIERARCHIC_SOFTMAX), &[0.010_009_99, 0.020_004_995]),
    (Op::NEGATIVE_SAMPLING, F32, "when every draw is the target", |m| one_step(m, Op::NEGATIVE_SAMPLING), &[0.010_009_99, 0.020_004_995]),
];

/// An element of `h` and of `w` after a step from h = 0.01 and w = 0.02, of length 10, at the rate
/// 0.001. With σ taken as 0.5 they would be 0.01001 and 0.020005; it is 0.5005.
fn one_step(make: Make<'_>, op: Op) -> Result<Tensor> {
    let tables = make.of([[0.01; 10], [0.02; 10]].as_flattened())?.reshape([2, 10])?;
    let zeros = |shape: &[usize]| make.rt.tensor(&vec![0; shape.iter().product()], shape);
    let model = Word2Vec::new(&tables.narrow(0, 0, 1)?, &tables.narrow(0, 1, 1)?)?;
    let (model, word) = (model.paths(&zeros(&[1, 1])?).noise(&zeros(&[1, 2])?, 3), zeros(&[1])?);
    match op {
        Op::HIERARCHIC_SOFTMAX => model.hierarchic_softmax(&word, &word, 0.001)?,
        _ => model.negative_sampling(&word, &word, 0.001)?,
    }
    tables.narrow(1, 9, 1)
}

/// The least and the greatest element of a large float32 result, found here so that no other op
/// has a say.
fn range(x: Tensor) -> Result<Tensor> {
    let values = x.to_vec::<f32>()?;
    let ends =
        [values.iter().min_by(|a, b| a.total_cmp(b)), values.iter().max_by(|a, b| a.total_cmp(b))];
    x.runtime().tensor(&ends.map(|end| end.copied().unwrap_or(f32::NAN)), [2])
}

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options, precision) = (suite.rt, suite.options, suite.precision);
    for &(op, dtype, point, call, want) in EDGES.iter().filter(|it| options.covers(it.0, it.1)) {
        suite.case((Some(op), dtype), point, |_| {
            let got = download(&call(Make { rt, dtype })?)?;
            let near =
                |&x: &f64| Num::Real(Real::exact(x, STEPS * precision.unit(dtype)).rounded());
            let want = Array::list(got.dtype, &want.iter().map(near).collect::<Vec<_>>());
            let flat = [got.data.len()];
            Ok(precision.compare(&got.reshape(&flat), &want)?)
        });
    }
    // The one long sum whose terms are not whole numbers. It gets the bound of any other sum.
    if options.covers(Op::VECDOT, F32) {
        suite.case((Some(Op::VECDOT), F32), "of a million terms", |_| {
            let (make, terms) = (Make { rt, dtype: F32 }, 1 << 20);
            let got = download(&make.ones(&[terms])?.vecdot(&make.of(&[0.1])?, 0)?)?;
            let term = Real::exact(0.1f32.into(), precision.unit(F32)) * 1.0;
            let want = Array::list(F32, &[Real::sum(std::iter::repeat_n(term, terms))]);
            Ok(precision.compare(&got.reshape(&[1]), &want)?)
        });
    }
}
