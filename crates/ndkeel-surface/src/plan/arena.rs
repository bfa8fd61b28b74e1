//! Lets intermediates whose lives do not overlap share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ndkeel_core::Result;
use ndkeel_memory::Access;

use super::waves::{Life, peak};
use crate::Graph;

/// Placing by size takes quadratic time, so it is tried for no more intermediates than this.
const MOST_BY_SIZE: usize = 16_384;

/// Replaces each intermediate with a window on an arena, adds the arenas to `accesses`, and gives
/// their size. There is one arena, unless that would exceed a slab of the device.
pub(super) fn share(
    graph: &mut Graph,
    lives: &[Life],
    accesses: &mut Vec<(usize, Access)>,
) -> Result<usize> {
    let (alignment, slab) = (graph.context.alignment(), graph.context.max_slab());
    // Below this, an arena's number and an offset in it fit one address.
    let capacity = slab.min(1 << 46) / alignment * alignment;
    let (lives, own): (Vec<Life>, Vec<_>) =
        lives.iter().partition(|it| (1..=capacity).contains(&it.bytes));
    accesses.extend(own.iter().map(|life| (life.buffer, Access::Write)));

    // One unit between arenas keeps their gaps from merging.
    let spacing = capacity + alignment;
    let sizes = |addresses: &[usize]| {
        let mut sizes = BTreeMap::new();
        for (life, address) in lives.iter().zip(addresses) {
            let size = sizes.entry(address / spacing).or_insert(0);
            *size = (address % spacing + life.bytes).max(*size);
        }
        sizes
    };
    let total = |addresses: &Vec<usize>| sizes(addresses).values().sum::<usize>();
    let mut addresses = by_time(&lives, capacity, spacing);
    if total(&addresses) > peak(&lives) / 16 * 17 && lives.len() <= MOST_BY_SIZE {
        addresses = std::cmp::min_by_key(addresses, by_size(&lives, capacity, spacing), total);
    }

    let mut arenas = BTreeMap::new();
    for (n, bytes) in sizes(&addresses) {
        arenas.insert(n, (graph.context.block(bytes)?, true));
    }
    for (life, address) in lives.iter().zip(&addresses) {
        let (arena, unlisted) = arenas.get_mut(&(address / spacing)).expect("it was sized");
        let block = &mut graph.blocks[life.buffer];
        *block = arena.sub_block(address % spacing, block.len())?;
        accesses.extend(std::mem::take(unlisted).then_some((life.buffer, Access::Write)));
    }
    Ok(total(&addresses))
}

/// Gives each intermediate the tightest gap at its birth. It is quick, but may leave holes.
fn by_time(lives: &[Life], capacity: usize, spacing: usize) -> Vec<usize> {
    // In one wave: births before deaths, and large before small.
    let events = lives.iter().enumerate().flat_map(|(n, life)| {
        [(life.first, false, Reverse(life.bytes), n), (life.last, true, Reverse(life.bytes), n)]
    });
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();
    let (mut gaps, mut addresses, mut arenas) = (Gaps::default(), vec![0; lives.len()], 0..);
    for (_, dies, Reverse(bytes), n) in events {
        if dies {
            gaps.give(addresses[n], bytes);
            continue;
        }
        addresses[n] = gaps.take(bytes).unwrap_or_else(|| {
            let start = arenas.next().unwrap_or(0) * spacing;
            gaps.give(start + bytes, capacity - bytes);
            start
        });
    }
    addresses
}

/// Gives each intermediate, largest first, the lowest address that is free all its life.
fn by_size(lives: &[Life], capacity: usize, spacing: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..lives.len()).collect();
    order.sort_by_key(|&n| (Reverse(lives[n].bytes), lives[n].first));
    let (mut placed, mut addresses) = (Vec::<(usize, Life)>::new(), vec![0; lives.len()]);
    for n in order {
        let (life, mut start) = (lives[n], 0);
        for (at, other) in
            placed.iter().filter(|it| it.1.first <= life.last && life.first <= it.1.last)
        {
            if start + life.bytes <= *at {
                break;
            }
            start = start.max(at + other.bytes);
            if start % spacing + life.bytes > capacity {
                start = start.next_multiple_of(spacing);
            }
        }
        placed.insert(placed.partition_point(|it| it.0 <= start), (start, life));
        addresses[n] = start;
    }
    addresses
}

/// Free ranges, taken by best fit and merged when given back, each in logarithmic time.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn take(&mut self, len: usize) -> Option<usize> {
        let &(room, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start);
        self.give(start + len, room - len);
        Some(start)
    }

    fn give(&mut self, mut start: usize, mut len: usize) {
        if len == 0 {
            return;
        }
        len += self.remove(start + len);
        if let Some((&before, &room)) = self.by_start.range(..start).next_back()
            && before + room == start
        {
            (start, len) = (before, len + self.remove(before));
        }
        self.by_start.insert(start, len);
        self.by_len.insert((len, start));
    }

    /// Removes the gap at `start`, and gives its length or zero.
    fn remove(&mut self, start: usize) -> usize {
        let len = self.by_start.remove(&start).unwrap_or(0);
        self.by_len.remove(&(len, start));
        len
    }
}
