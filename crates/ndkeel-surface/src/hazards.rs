//! Which wave a job may join, given the jobs before it. The planner asks, and so does a device's
//! queue of eager jobs.
//!
//! Each root block remembers the last wave that read and the last that wrote each range of its two
//! shadows (see `footprint`). Either shadow gives a safe wave, so a job takes the earlier of the two.

use std::ops::Range;

use crate::{Array, footprint};

/// The uses so far of one root block. Waves count from zero.
#[derive(Clone, Debug, Default)]
pub struct Hazards {
    rows: Ranges,
    /// The pitch of the last write that had one, and the uses modulo that.
    columns: Option<Box<(usize, Ranges)>>,
}

impl Hazards {
    /// The first wave in which `array` may be read, or written.
    #[inline]
    pub fn earliest(&self, array: Array<'_>, written: bool) -> u32 {
        if array.view.is_empty() {
            return 0;
        }
        let rows = self.rows.get(rows(array)).wave(written);
        match self.columns.as_deref() {
            Some((pitch, uses)) => rows.min(uses.get(columns(array, *pitch)).wave(written)),
            None => rows,
        }
    }

    /// Remembers that `array` is read, or written, in `wave`.
    #[inline]
    pub fn note(&mut self, array: Array<'_>, written: bool, wave: u32) {
        if array.view.is_empty() {
            return;
        }
        let after = After { uses: wave + 1, writes: if written { wave + 1 } else { 0 } };
        if written
            && !array.view.is_contiguous()
            && let Some(pitch) = footprint::pitch(array)
            && self.columns.as_ref().is_none_or(|known| known.0 != pitch)
        {
            // Nothing is known of the earlier uses modulo this pitch, so they cover all of it.
            let all = self.rows.root.part;
            let root = Node { whole: all, part: all, children: 0 };
            self.columns = Some(Box::new((pitch, Ranges { root, nodes: Vec::new() })));
        }
        self.rows.raise(rows(array), after);
        if let Some((pitch, uses)) = self.columns.as_deref_mut() {
            uses.raise(columns(array, *pitch), after);
        }
    }
}

/// A range, and the length of the line that it lies on.
type Span = (Range<usize>, usize);

#[inline]
fn rows(array: Array<'_>) -> Span {
    (footprint::extent(array), array.block.root_block().len())
}

fn columns(array: Array<'_>, pitch: usize) -> Span {
    (footprint::columns(array, pitch), pitch)
}

/// The first waves that follow all the uses, and all the writes, of something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct After {
    uses: u32,
    writes: u32,
}

impl After {
    fn max(self, other: Self) -> Self {
        Self { uses: self.uses.max(other.uses), writes: self.writes.max(other.writes) }
    }

    fn wave(self, written: bool) -> u32 {
        if written { self.uses } else { self.writes }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// From the ranges that cover all of the node.
    whole: After,
    /// From the ranges that reach into it.
    part: After,
    /// One more than the place of its first child, or zero.
    children: u32,
}

/// A segment tree that grows as ranges arrive, so a use of the whole line allocates nothing.
#[derive(Clone, Debug, Default)]
struct Ranges {
    root: Node,
    nodes: Vec<Node>,
}

impl Ranges {
    #[inline]
    fn get(&self, (range, len): Span) -> After {
        match self.root.children {
            0 => self.root.part,
            _ => self.get_in(self.root, 0..len, &range),
        }
    }

    fn get_in(&self, node: Node, own: Range<usize>, range: &Range<usize>) -> After {
        if node.children == 0 || covers(range, &own) {
            return node.part;
        }
        let child = |k: usize| self.nodes[node.children as usize - 1 + k];
        halves(own, range)
            .fold(node.whole, |at, (k, own)| at.max(self.get_in(child(k), own, range)))
    }

    #[inline]
    fn raise(&mut self, (range, len): Span, to: After) {
        self.root = self.raised(self.root, 0..len, &range, to);
    }

    fn raised(
        &mut self,
        mut node: Node,
        own: Range<usize>,
        range: &Range<usize>,
        to: After,
    ) -> Node {
        node.part = node.part.max(to);
        if covers(range, &own) {
            return Node { whole: node.whole.max(to), ..node };
        }
        if node.children == 0 {
            node.children = self.nodes.len() as u32 + 1;
            self.nodes.extend([Node::default(); 2]);
        }
        for (k, own) in halves(own, range) {
            let at = node.children as usize - 1 + k;
            self.nodes[at] = self.raised(self.nodes[at], own, range, to);
        }
        node
    }
}

fn covers(range: &Range<usize>, own: &Range<usize>) -> bool {
    range.start <= own.start && own.end <= range.end
}

/// The halves of `own` that `range` reaches. The cut is at a power of two, where arrays tend to end.
fn halves(own: Range<usize>, range: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let cut = own.start + own.len().next_power_of_two() / 2;
    let low = (range.start < cut).then_some((0, own.start..cut));
    low.into_iter().chain((range.end > cut).then_some((1, cut..own.end)))
}
