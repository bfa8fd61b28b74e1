//! The word2vec aggregates. The values of their index tensors are left to the kernels.

use ndkeel_core::{DType, Extent, Result, ensure, error};

use super::row::*;
use super::{Resolved, Type, alike, gives};
use crate::aggregate::{Aggregate, Model};
use crate::{Action, Args, Op};

const FLOAT32: DTypeSet = DTypeSet::of(&[DType::F32]);
const INPUTS: Param = param("inputs", Tensor);
const OUTPUTS: Param = param("outputs", Tensor);
const WORDS: Param = param("words", Tensor);
const TARGETS: Param = param("targets", Tensor);
const PATHS: Param = param("paths", Tensor);
const NOISE: Param = param("noise", Tensor);
const ALPHA: Param = param("alpha", Operand);
const NEGATIVES: Param = param("negative", Int).or(L::Int(5));
const INFER: Param = param("infer", Flag).or(L::Bool(false));
const RELAXED: Param = param("relaxed", Flag).or(L::Bool(false));
#[rustfmt::skip]
const SENTENCES: [Param; 12] = [
    INPUTS, OUTPUTS, WORDS, PATHS, NOISE, ALPHA, param("lengths", Ints).or(L::None),
    param("window", Int).or(L::Int(5)), NEGATIVES, param("shrink", Flag).or(L::Bool(true)),
    INFER, RELAXED,
];

rows! {
    /// Trains each word's vector to predict its target along a tree. It updates both tables in place.
    Aggregate 0 HIERARCHIC_SOFTMAX "hierarchic_softmax": FLOAT32, word2vec,
        [INPUTS, OUTPUTS, WORDS, TARGETS, PATHS, ALPHA, INFER, RELAXED];
    /// Trains each word's vector to tell its target from noise. It updates both tables in place.
    Aggregate 1 NEGATIVE_SAMPLING "negative_sampling": FLOAT32, word2vec,
        [INPUTS, OUTPUTS, WORDS, TARGETS, NOISE, ALPHA, NEGATIVES, INFER, RELAXED];
    /// Trains each neighbour of each word to predict it. It updates both tables in place.
    Aggregate 2 SKIP_GRAM "skip_gram": FLOAT32, word2vec, SENTENCES;
    /// Trains the mean of each word's neighbours to predict it. It updates both tables in place.
    Aggregate 3 CBOW "cbow": FLOAT32, word2vec, SENTENCES;
}

/// The largest window and number of negatives. It keeps a word's draws below 2³².
const MOST: i64 = i16::MAX as i64;

fn setting(name: &str, value: i64, least: i64) -> Result<u16> {
    ensure!((least..=MOST).contains(&value), Argument, "{name} must be from {least} to {MOST}");
    Ok(value as u16)
}

fn word2vec<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let ([rows, width], [output_rows, output_width], [words]) =
        (inputs[0].shape, inputs[1].shape, inputs[2].shape)
    else {
        return Err(error!(
            Shape,
            "the tables must be [rows, width], and words must have one axis"
        ));
    };
    let some = |extent: &E| E::of(1).can_be_at_most(extent);
    ensure!(width == output_width, Shape, "the tables' widths differ");
    ensure!([rows, output_rows, width].into_iter().all(some), Shape, "a table is empty");
    ensure!(inputs[5].shape.is_empty(), Shape, "alpha must have no axes");
    let dtype = alike(&[inputs[0], inputs[1], inputs[5]])?;
    let indices = &inputs[2..5];
    ensure!(indices.iter().all(|it| it.dtype == DType::I32), DType, "indices must be int32");
    let short = indices.iter().flat_map(|it| it.shape).all(|n| i32::try_from(n.most()).is_ok());
    ensure!(short, Shape, "an axis of indices has more than {} places", i32::MAX);

    let flags = args.indices().len() - 2;
    let mut aggregate = Aggregate {
        model: Model::Pairs,
        targets: Some(3),
        paths: None,
        noise: None,
        window: 0,
        shrink: false,
        negative: 0,
        infer: args.index(flags)? != 0,
        relaxed: args.index(flags + 1)? != 0,
    };
    match op {
        Op::HIERARCHIC_SOFTMAX => aggregate.paths = Some(4),
        Op::NEGATIVE_SAMPLING => {
            (aggregate.noise, aggregate.negative) =
                (Some(4), setting("negative", args.index(0)?, 0)?)
        }
        _ => {
            aggregate.model = if op == Op::CBOW { Model::Cbow } else { Model::SkipGram };
            (aggregate.targets, aggregate.paths, aggregate.noise) = (None, Some(3), Some(4));
            aggregate.window = setting("window", args.index(0)?, 1)?;
            aggregate.negative = setting("negative", args.index(1)?, 0)?;
            aggregate.shrink = args.index(2)? != 0;
        }
    }

    let shape = |input: Option<u8>| input.map(|n| inputs[usize::from(n)].shape);
    let targets = shape(aggregate.targets);
    ensure!(targets.is_none_or(|it| it == inputs[2].shape), Shape, "each word needs one target");
    let (paths, noise) = (shape(aggregate.paths), shape(aggregate.noise));
    ensure!(paths.is_none_or(|it| it.len() == 2), Shape, "paths must be [words, depth]");
    ensure!(
        noise.is_none_or(|it| matches!(it, [_, two] if two.is(2))),
        Shape,
        "noise must be [words, 2]"
    );
    let learns = paths.is_some_and(|it| some(&it[1])) || noise.is_some_and(|it| some(&it[0]));
    ensure!(learns, Shape, "there is neither a tree nor noise to learn from");
    if let Some(lengths) = args.int_arrays().iter().next() {
        let total =
            lengths.iter().try_fold(0usize, |total, &n| total.checked_add(n.try_into().ok()?));
        ensure!(
            total.is_some() && total == words.fixed().map(|n| n as usize),
            Argument,
            "the lengths must add up to the {words} words"
        );
    }
    gives(dtype, inputs[0].shape, Action::Aggregate(aggregate))
}
