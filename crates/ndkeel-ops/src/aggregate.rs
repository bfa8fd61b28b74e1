//! The definition of the word2vec aggregates, down to the random bit.
//!
//! One *step* takes an input vector `h` and a target word, and visits rows `w` of the output table:
//! first the nodes on the target's path, then the target's own row and its negative samples. For
//! each, `d = h·w` and `g = (label − σ(d))·α`; then `e += g·w` and, unless inferring, `w += g·h`. At
//! the end `e` is added to each input row that `h` came from.
//!
//! - A node's label is one less its code, and it is skipped unless `d` is in `[−6, 6)`.
//! - The target's label is 1 and a negative's is 0. `σ` is 0 below that range and 1 above it. A
//!   negative that equals the target is skipped.
//!
//! The word at position `t` has random words of its own: its `n`-th is word `n % 4` of block
//! `t · 2³² + n / 4` of the job's [`Key`](crate::random::Key). Word 0 shrinks the window, and the
//! negatives of its steps take the others in order.

/// The size of `d` from which the logistic function counts as 0 or 1.
pub const SATURATION: f32 = 6.0;

/// Which steps a list of words stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Model {
    /// One for each word: `h` is its row, and its target is given.
    Pairs,
    /// One for each neighbour of each word: `h` is the neighbour's row, and the word is the target.
    SkipGram,
    /// One for each word with neighbours: `h` is the mean of their rows, and the word is the target.
    Cbow,
}

/// The settings of an aggregate job.
///
/// Inputs 0 and 1, which are also the outputs, are the input and output tables. Input 2 is the words
/// and input 5 is `α`. Integer array 0, if there is one, holds the sentences' lengths. Every index is
/// int32, and one that is negative or past its table is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Aggregate {
    /// Which steps there are.
    pub model: Model,
    /// The input with each word's target.
    pub targets: Option<u8>,
    /// The input with each word's path: `2 · row + code` for each node, until a negative entry. If
    /// it has no columns, there is no tree.
    pub paths: Option<u8>,
    /// The input with the alias table of the negatives: a random word times its number of rows gives
    /// a row in the high half, and that row is the draw if the top 31 bits of the low half are below
    /// its first entry. Else its second entry is. If it has no rows, there are no samples at all.
    pub noise: Option<u8>,
    /// The most neighbours on each side, within the sentence.
    pub window: u16,
    /// Whether each word's window is less by a random word times `window`, over 2³².
    pub shrink: bool,
    /// The negatives drawn for each step.
    pub negative: u16,
    /// Whether the output table stays as it is.
    pub infer: bool,
    /// Whether steps may run at once, and lose each other's updates.
    pub relaxed: bool,
}
