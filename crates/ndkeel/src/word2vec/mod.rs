//! The typed face of the word2vec aggregates.

mod alias;
mod huffman;

use ndkeel_core::{Result, ensure};
use ndkeel_ops::{ArgsBuf, Op};

use crate::creation::signed;
use crate::{Operand, Tensor};

/// Two float32 tables of word vectors, and the way to train them in place.
///
/// Words are int32 tensors of row numbers. [`ops::aggregate`](crate::ops::aggregate) defines a step.
///
/// ```
/// use ndkeel::{DType, Runtime, Word2Vec};
///
/// let (rt, counts) = (Runtime::cpu()?, [9, 5, 4, 2]);
/// let vectors = rt.random_uniform([4, 16], -0.1, 0.1, DType::F32)?;
/// let model = Word2Vec::new(&vectors, &rt.zeros([4, 16], DType::F32)?)?.negatives(&counts, 5)?;
/// // Two sentences, of three words and of two.
/// model.skip_gram(&rt.tensor(&[0, 1, 2, 3, 0], [5])?, Some(&[3, 2]), 0.025)?;
/// # Ok::<(), ndkeel::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Word2Vec {
    inputs: Tensor,
    outputs: Tensor,
    paths: Tensor,
    noise: Tensor,
    negative: usize,
    window: usize,
    shrink: bool,
    infer: bool,
    relaxed: bool,
}

impl Word2Vec {
    /// `inputs` has a row for each word. `outputs` has one for each word if there are
    /// [`negatives`](Self::negatives), and one for each node if there is a [`tree`](Self::tree). It
    /// needs at least one of the two.
    pub fn new(inputs: &Tensor, outputs: &Tensor) -> Result<Self> {
        let rt = inputs.runtime();
        Ok(Self {
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            paths: rt.tensor::<i32>(&[], [0, 0])?,
            noise: rt.tensor::<i32>(&[], [0, 2])?,
            negative: 0,
            window: 5,
            shrink: true,
            infer: false,
            relaxed: false,
        })
    }

    /// Draws this many negatives for each step, each word in proportion to its count to the power
    /// 0.75.
    pub fn negatives(self, counts: &[u64], negative: usize) -> Result<Self> {
        let table =
            alias::table(&counts.iter().map(|&n| (n as f64).powf(0.75)).collect::<Vec<_>>())?;
        let noise = self.inputs.runtime().tensor(table.as_flattened(), [counts.len(), 2])?;
        Ok(self.noise(&noise, negative))
    }

    /// Draws negatives from the caller's own [alias table](crate::ops::aggregate::Aggregate::noise).
    pub fn noise(self, noise: &Tensor, negative: usize) -> Self {
        Self { noise: noise.clone(), negative, ..self }
    }

    /// Predicts each word along its path in the Huffman tree of the counts. The nodes, one fewer
    /// than the words, are the last rows of the output table.
    pub fn tree(self, counts: &[u64]) -> Result<Self> {
        let (words, rows) = (counts.len(), self.outputs.dim(0)?);
        ensure!(words > 0, Argument, "a tree needs at least one word");
        ensure!(
            rows >= words - 1,
            Shape,
            "{words} words need {} output rows, not {rows}",
            words - 1
        );
        ensure!(rows <= 1 << 30, Shape, "a path cannot name rows past 2^30");
        let (paths, depth) = huffman::paths(counts, rows - (words - 1));
        let paths = self.inputs.runtime().tensor(&paths, [words, depth])?;
        Ok(self.paths(&paths))
    }

    /// Predicts each word along the caller's own [paths](crate::ops::aggregate::Aggregate::paths).
    pub fn paths(self, paths: &Tensor) -> Self {
        Self { paths: paths.clone(), ..self }
    }

    /// The most neighbours on each side of a word; 5 by default. With `shrink`, the default, each
    /// word draws its own number from 1 to that.
    pub fn window(self, window: usize, shrink: bool) -> Self {
        Self { window, shrink, ..self }
    }

    /// Leaves the output table as it is, to fit new input vectors to a trained model.
    pub fn infer(self, infer: bool) -> Self {
        Self { infer, ..self }
    }

    /// Lets the steps of one call run at once and lose each other's updates. It is what uses more
    /// than one thread or workgroup, and its results differ from run to run.
    pub fn relaxed(self, relaxed: bool) -> Self {
        Self { relaxed, ..self }
    }

    /// Trains each word's vector to predict its target by the tree.
    pub fn hierarchic_softmax(
        &self,
        words: &Tensor,
        targets: &Tensor,
        alpha: impl Operand,
    ) -> Result<()> {
        self.run(Op::HIERARCHIC_SOFTMAX, [words, targets, &self.paths], &alpha, ArgsBuf::new())
    }

    /// Trains each word's vector to tell its target from the negatives.
    pub fn negative_sampling(
        &self,
        words: &Tensor,
        targets: &Tensor,
        alpha: impl Operand,
    ) -> Result<()> {
        let args = ArgsBuf::new().index(signed(self.negative));
        self.run(Op::NEGATIVE_SAMPLING, [words, targets, &self.noise], &alpha, args)
    }

    /// Trains each neighbour of each word to predict it. `words` holds sentences of these `lengths`
    /// one after another, or else a single one.
    pub fn skip_gram(
        &self,
        words: &Tensor,
        lengths: Option<&[usize]>,
        alpha: impl Operand,
    ) -> Result<()> {
        self.run(Op::SKIP_GRAM, [words, &self.paths, &self.noise], &alpha, self.sentences(lengths))
    }

    /// Like [`skip_gram`](Self::skip_gram), but the mean of the neighbours predicts the word.
    pub fn cbow(
        &self,
        words: &Tensor,
        lengths: Option<&[usize]>,
        alpha: impl Operand,
    ) -> Result<()> {
        self.run(Op::CBOW, [words, &self.paths, &self.noise], &alpha, self.sentences(lengths))
    }

    fn sentences(&self, lengths: Option<&[usize]>) -> ArgsBuf {
        let args =
            lengths.map(bytemuck::cast_slice).into_iter().fold(ArgsBuf::new(), ArgsBuf::int_array);
        args.index(signed(self.window)).index(signed(self.negative)).index(self.shrink)
    }

    fn run(
        &self,
        op: Op,
        [a, b, c]: [&Tensor; 3],
        alpha: &dyn Operand,
        args: ArgsBuf,
    ) -> Result<()> {
        let args = args.index(self.infer).index(self.relaxed);
        let inputs: [&dyn Operand; 6] = [&self.inputs, &self.outputs, a, b, c, alpha];
        self.inputs.runtime().apply(op, &inputs, args.args()).map(drop)
    }
}
