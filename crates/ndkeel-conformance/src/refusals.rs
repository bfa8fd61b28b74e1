//! Calls that have no answer. Each must give an error of the right kind, and leave the device usable.

use ndkeel::DType::{self, F32, I32};
use ndkeel::{ErrorKind as Kind, Op, Result, Tensor, Word2Vec};

use crate::cases;
use crate::device::Placer;
use crate::draw::Draw;
use crate::edges::Make;
use crate::operand::{Arg, keywords};
use crate::suite::{Outcome, Suite};

type Refusal = (Op, DType, &'static str, fn(Make<'_>) -> Result<Tensor>, Kind);

#[rustfmt::skip]
const REFUSALS: &[Refusal] = &[
    (Op::ADD, F32, "of shapes that do not broadcast", |m| m.ones(&[3, 2])?.add(m.ones(&[3])?), Kind::Shape),
    (Op::ADD, F32, "of two dtypes", |m| m.ones(&[3])?.add(Make { dtype: I32, ..m }.ones(&[3])?), Kind::DType),
    (Op::ADD, F32, "into a broadcast view", |m| m.ones(&[3])?.out(&m.ones(&[1])?.broadcast_to([3])?).add(1.0), Kind::Overlap),
    (Op::ADD, F32, "into another shape", |m| m.ones(&[3])?.out(&m.ones(&[4])?).add(1.0), Kind::Shape),
    (Op::MULTIPLY, I32, "by a fraction", |m| m.ones(&[3])?.multiply(0.5), Kind::DType),
    (Op::MATMUL, F32, "of unequal inner sizes", |m| m.ones(&[4, 2])?.matmul(&m.ones(&[4, 2])?), Kind::Shape),
    (Op::SUM, F32, "along a missing axis", |m| m.ones(&[4, 2])?.sum(-3), Kind::Shape),
    (Op::MAX, F32, "of nothing", |m| m.ones(&[0, 2])?.max(0), Kind::Shape),
    (Op::RESHAPE, F32, "to another size", |m| m.ones(&[4, 2])?.reshape([3, 3]), Kind::Shape),
    (Op::TAKE, F32, "past the end", |m| m.ones(&[3])?.take(&index(m, 3)?, 0), Kind::IndexOutOfRange),
    (Op::TAKE, F32, "before the start", |m| m.ones(&[3])?.take(&index(m, -4)?, 0), Kind::IndexOutOfRange),
    (Op::TAKE, F32, "at an index that wraps in 32 bits", |m| m.ones(&[3])?.take(&index(m, 1 << 32)?, 0), Kind::IndexOutOfRange),
    (Op::TAKE, F32, "from nothing", |m| m.ones(&[0])?.take(&index(m, 0)?, 0), Kind::IndexOutOfRange),
    (Op::TAKE_ALONG_AXIS, F32, "past the end", |m| m.ones(&[3])?.take_along_axis(&index(m, 3)?, 0), Kind::IndexOutOfRange),
    (Op::INDEX_ADD, F32, "past the end", |m| m.ones(&[3])?.index_add(&index(m, i64::MAX)?, 1.0, 0), Kind::IndexOutOfRange),
    (Op::PUT_ALONG_AXIS, F32, "before the start", |m| m.ones(&[3])?.put_along_axis(&index(m, i64::MIN)?, 1.0, 0), Kind::IndexOutOfRange),
    (Op::SEGMENT_SUM, F32, "past the end", |m| m.ones(&[3])?.segment_sum(&index(m, 4)?, 0), Kind::IndexOutOfRange),
    (Op::SEGMENT_MEAN, F32, "at an offset that wraps in 32 bits", |m| m.ones(&[3])?.segment_mean(&index(m, 1 << 32)?, 0), Kind::IndexOutOfRange),
    (Op::SEGMENT_MAX, F32, "at offsets that decrease", |m| m.ones(&[3])?.segment_max(&index(m, 2)?.flip(0)?, 0), Kind::IndexOutOfRange),
    (Op::SEGMENT_MIN, F32, "before the start", |m| m.ones(&[3])?.segment_min(&index(m, -1)?.flip(0)?, 0), Kind::IndexOutOfRange),
    (Op::SEGMENT_SUM, F32, "without offsets", |m| m.ones(&[3])?.segment_sum(&index(m, 3)?.narrow(0, 0, 0)?, 0), Kind::Shape),
    (Op::SEGMENT_ATTENTION, F32, "past the end", |m| segment_attention(m, &index(m, 4)?), Kind::IndexOutOfRange),
    (Op::SEGMENT_ATTENTION, F32, "at offsets that decrease", |m| segment_attention(m, &index(m, 2)?.flip(0)?), Kind::IndexOutOfRange),
    (Op::SKIP_GRAM, F32, "of a word past the table", |m| skip_gram(m, [2, 0, 0], &[2]), Kind::IndexOutOfRange),
    (Op::SKIP_GRAM, F32, "of a negative word", |m| skip_gram(m, [-1, 0, 0], &[2]), Kind::IndexOutOfRange),
    (Op::SKIP_GRAM, F32, "through a node past the table", |m| skip_gram(m, [1, 4, 0], &[2]), Kind::IndexOutOfRange),
    (Op::SKIP_GRAM, F32, "with noise past the table", |m| skip_gram(m, [1, 0, i32::MAX], &[2]), Kind::IndexOutOfRange),
    (Op::SKIP_GRAM, F32, "of sentences longer than the words", |m| skip_gram(m, [1, 0, 0], &[1, 2]), Kind::Argument),
    (Op::SKIP_GRAM, F32, "of lengths that wrap", |m| skip_gram(m, [1, 0, 0], &[usize::MAX, 3]), Kind::Argument),
];

/// Trains tables of two rows on word 0 and `word`, with one `node` and one `negative` for both.
fn skip_gram(
    make: Make<'_>,
    [word, node, negative]: [i32; 3],
    lengths: &[usize],
) -> Result<Tensor> {
    let (rt, inputs) = (make.rt, make.ones(&[2, 3])?);
    let model =
        Word2Vec::new(&inputs, &make.ones(&[2, 3])?)?.paths(&rt.tensor(&[node; 2], [2, 1])?);
    let model = model.noise(&rt.tensor(&[0, negative], [1, 2])?, 1);
    model.skip_gram(&rt.tensor(&[0, word], [2])?, Some(lengths), 0.1).map(|()| inputs)
}

fn segment_attention(make: Make<'_>, offsets: &Tensor) -> Result<Tensor> {
    let x = make.ones(&[3, 2])?;
    x.segment_attention(&x, &x, offsets, false, None)
}

/// A good index, and then this one.
fn index(make: Make<'_>, index: i64) -> Result<Tensor> {
    make.rt.tensor(&[0, index], [2])
}

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options, precision) = (suite.rt, suite.options, suite.precision);
    for &(op, dtype, point, call, kind) in REFUSALS.iter().filter(|it| options.covers(it.0, it.1)) {
        suite.case((Some(op), dtype), point, |_| {
            let make = Make { rt, dtype };
            refused(call(make), kind)?;
            refused(
                rt.record(|| call(make)).and_then(|(plan, x)| plan.launch().map(|()| x)),
                kind,
            )?;
            Ok(make.ones(&[2])?.to_bytes().map(drop)?)
        });
    }
    for (&op, row) in options.ops.iter().filter_map(|op| Some((op, cases::find(*op)?))) {
        let Some(allowed) = op.dtypes().iter().last() else { continue };
        for &dtype in options.dtypes.iter().filter(|&&dtype| !op.dtypes().contains(dtype)) {
            suite.case((Some(op), dtype), "is not taken", |dice| {
                let mut draw = Draw::new(dice, allowed, precision, false);
                row(&mut draw);
                let mut args = draw.args;
                args.iter_mut().for_each(|(_, arg)| retype(arg, allowed, dtype));
                let result = rt.call(op.name(), &[], &Placer::new(rt).keywords(&args, false)?);
                refused(result, Kind::DType)
                    .map_err(|it| format!("{op}({})\n{it}", keywords(&args)).into())
            });
        }
    }
}

fn retype(arg: &mut Arg, from: DType, to: DType) {
    match arg {
        Arg::DType(dtype) => *dtype = to,
        Arg::Tensor(operand) if operand.base.dtype == from => operand.base.dtype = to,
        _ => {}
    }
}

/// A device may report a bad index as late as the next read.
fn refused(result: Result<Tensor>, kind: Kind) -> Outcome {
    match result.and_then(|tensor| tensor.to_bytes()) {
        Err(error) if error.kind() == kind => Ok(()),
        Err(error) => Err(format!("want an error of kind {kind:?}, got {error:?}").into()),
        Ok(_) => Err(format!("want an error of kind {kind:?}, got a result").into()),
    }
}
