//! The latest waves that read and wrote each range of a line: a segment tree over the ranges' ends.

use std::ops::Range;

/// The latest waves that read and wrote something, or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Latest {
    read: u32,
    pub(super) write: u32,
}

impl Latest {
    pub(super) fn of(wave: u32, written: bool) -> Self {
        if written { Self { read: 0, write: wave } } else { Self { read: wave, write: 0 } }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self { read: self.read.max(other.read), write: self.write.max(other.write) }
    }

    /// The wave that a new read or write has to follow.
    pub(super) fn blocks(self, written: bool) -> u32 {
        if written { self.read.max(self.write) } else { self.write }
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// From the ranges that cover all of the node.
    whole: Latest,
    /// From the ranges that reach into it.
    part: Latest,
}

/// Every range is first [expected](Self::expect); after [`seal`](Self::seal) they can be used.
#[derive(Default)]
pub(super) struct Ranges {
    ends: Vec<usize>,
    /// Node 1 is the root, and the children of `k` are `2k` and `2k + 1`.
    nodes: Vec<Node>,
}

impl Ranges {
    pub(super) fn expect(&mut self, range: Range<usize>) {
        if !self.ends.ends_with(&[range.start, range.end]) {
            self.ends.extend([range.start, range.end]);
        }
    }

    pub(super) fn seal(&mut self) {
        self.ends.sort();
        self.ends.dedup();
        self.nodes = vec![Node::default(); 2 * self.ends.len().next_power_of_two()];
    }

    pub(super) fn get(&self, range: Range<usize>) -> Latest {
        let mut latest = Latest::default();
        walk(self.leaves(range), |node, inside| {
            let Node { whole, part } = self.nodes[node];
            latest = latest.max(if inside { part } else { whole });
        });
        latest
    }

    pub(super) fn raise(&mut self, range: Range<usize>, to: Latest) {
        walk(self.leaves(range), |node, inside| {
            let node = &mut self.nodes[node];
            node.part = node.part.max(to);
            node.whole = if inside { node.whole.max(to) } else { node.whole };
        });
    }

    fn leaves(&self, range: Range<usize>) -> Range<usize> {
        let leaf = |end| self.nodes.len() / 2 + self.ends.partition_point(|&known| known < end);
        leaf(range.start)..leaf(range.end)
    }
}

/// Visits the fewest nodes that tile `leaves`, as inside, and then the ancestors of its two ends.
fn walk(leaves: Range<usize>, mut visit: impl FnMut(usize, bool)) {
    if leaves.is_empty() {
        return;
    }
    let Range { start: mut left, end: mut right } = leaves;
    while left < right {
        if left % 2 == 1 {
            visit(left, true);
        }
        if right % 2 == 1 {
            visit(right - 1, true);
        }
        (left, right) = (left.div_ceil(2), right / 2);
    }
    let (mut left, mut right) = (leaves.start / 2, (leaves.end - 1) / 2);
    while left > 0 {
        visit(left, false);
        if right != left {
            visit(right, false);
        }
        (left, right) = (left / 2, right / 2);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_a_record_of_every_byte(
            uses in prop::collection::vec((0..40usize, 0..24usize, 1..99u32, any::<bool>()), 1..40),
        ) {
            let (mut ranges, mut bytes) = (Ranges::default(), [Latest::default(); 64]);
            uses.iter().for_each(|&(start, len, ..)| ranges.expect(start..start + len));
            ranges.seal();
            for (start, len, wave, written) in uses {
                let (range, now) = (start..start + len, Latest::of(wave, written));
                let want = bytes[range.clone()].iter().copied().fold(Latest::default(), Latest::max);
                prop_assert_eq!(ranges.get(range.clone()), want);
                ranges.raise(range.clone(), now);
                bytes[range].iter_mut().for_each(|byte| *byte = byte.max(now));
            }
        }
    }
}
