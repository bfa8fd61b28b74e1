//! The Huffman tree of a vocabulary, which gives frequent words short paths.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Each word's path from the root, padded with −1, and the length of the longest. Node `n` is row
/// `first_row + n`. There is at least one word.
pub(super) fn paths(counts: &[u64], first_row: usize) -> (Vec<i32>, usize) {
    let words = counts.len();
    let leaves = counts.iter().enumerate().map(|(word, &count)| Reverse((u128::from(count), word)));
    let mut lightest: BinaryHeap<_> = leaves.collect();
    // For each word and then each node: its parent, and the code that leads from there to it.
    let mut parents = vec![None; 2 * words - 1];
    for node in 0..words - 1 {
        let mut weight = 0;
        for (code, Reverse((count, child))) in (0..2).zip(std::iter::from_fn(|| lightest.pop())) {
            (parents[child], weight) = (Some((node, code)), weight + count);
        }
        lightest.push(Reverse((weight, words + node)));
    }

    let upward = |word: usize| std::iter::successors(parents[word], |it| parents[words + it.0]);
    let depth = (0..words).map(|word| upward(word).count()).fold(1, usize::max);
    let mut paths = vec![-1; words * depth];
    for (word, path) in paths.chunks_mut(depth).enumerate() {
        let entries = upward(word).map(|(node, code)| 2 * (first_row + node) as i32 + code);
        path[..upward(word).count()].iter_mut().rev().zip(entries).for_each(|(to, it)| *to = it);
    }
    (paths, depth)
}

#[test]
fn frequent_words_lie_near_the_root() {
    // Node 0 joins the counts 1 and 2, node 1 joins that and 4, and node 2 joins that and 8.
    let (paths, depth) = paths(&[8, 1, 4, 2], 10);
    assert_eq!((depth, paths), (3, vec![25, -1, -1, 24, 22, 20, 24, 23, -1, 24, 22, 21]));
    assert_eq!(self::paths(&[3], 0), (vec![-1], 1));
}
