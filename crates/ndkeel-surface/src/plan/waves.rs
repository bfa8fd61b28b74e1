//! Sorts jobs into waves. Each goes in the first wave that follows every job that it conflicts with,
//! and in which there is room for its results.
//!
//! The room is what the intermediates need when the jobs run in order. Without that limit, every job
//! that reads only weights would run at the start, and all their results would be alive at once.

use std::collections::BTreeMap;

use ahash::AHashMap;
use ndkeel_core::{DType, View};

use super::usage::Usage;
use crate::{Array, Graph, Hazards, Value};

/// Intermediates may always take this much on the host, so that small jobs keep their wide waves.
const LEAST_ROOM: usize = 1 << 20;
/// The same on a device, where each wave costs dispatches.
const LEAST_DEVICE_ROOM: usize = 16 << 20;

pub(super) struct Waves {
    /// The nodes by wave, and the end of each wave among them.
    pub(super) order: Vec<u32>,
    pub(super) ends: Vec<usize>,
    /// The last step of each product that has one, by their places in `order`.
    pub(super) epilogues: AHashMap<usize, usize>,
    /// The same for first steps, which a later pass finds.
    pub(super) prologues: AHashMap<usize, usize>,
    pub(super) lives: Vec<Life>,
}

/// An intermediate, with the first and last waves that use it.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub(super) buffer: usize,
    pub(super) bytes: usize,
    pub(super) first: u32,
    pub(super) last: u32,
}

pub(super) fn assign(graph: &Graph, usage: &[Usage], mut heads: AHashMap<usize, usize>) -> Waves {
    let (mut lives, life_of) = lives_in_order(graph, usage);
    let least = if graph.context.is_host() { LEAST_ROOM } else { LEAST_DEVICE_ROOM };
    let mut room = Room([(0, peak(&lives).max(least))].into());
    let (mut hazards, mut waves) = (vec![Hazards::default(); usage.len()], Vec::new());
    let (in_order, mut own) = (lives.clone(), Vec::new());
    for (node, n) in graph.nodes.iter().zip(0..) {
        let tracked = || node.uses().filter(|it| usage[graph.buffer(it.0)].written);
        let root = |value| usage[graph.buffer(value)].root as usize;
        let earliest = |(value, written)| {
            touched(graph, value, |it| hazards[root(value)].earliest(it, written))
        };
        let mut wave = tracked().map(earliest).max().unwrap_or(0);

        own.clear();
        own.extend(node.operands.iter().filter_map(|&it| life_of[graph.buffer(it)]));
        own.sort_unstable();
        own.dedup();
        for life in own.iter().map(|&k| in_order[k as usize]).filter(|life| life.first == n) {
            wave = room.take(life.bytes, wave);
        }
        // It can run with its product only if all else that it reads is ready by then.
        if let Some(head) = heads.get(&(n as usize)).map(|&head| waves[head]) {
            let mut others = tracked().filter(|it| it.0 != node.operands[0]);
            if wave != head + 1 || others.any(|it| earliest(it) > head) {
                heads.remove(&(n as usize));
            }
        }
        for (value, written) in tracked() {
            touched(graph, value, |it| hazards[root(value)].note(it, written, wave));
        }
        for (life, then) in own.iter().map(|&k| (k as usize, in_order[k as usize])) {
            let life = &mut lives[life];
            *life = if then.first == n {
                Life { first: wave, last: wave, ..then }
            } else {
                Life { last: life.last.max(wave), ..*life }
            };
            if then.last == n {
                *room.0.entry(life.last + 1).or_default() += life.bytes;
            }
        }
        waves.push(wave);
    }

    // A counting sort, which within a wave puts the jobs that are kept apart last.
    let key = |n: usize| 2 * waves[n] as usize + usize::from(graph.nodes[n].apart);
    let mut next = vec![0; waves.iter().max().map_or(0, |&last| 2 * last as usize + 2)];
    (0..waves.len()).for_each(|n| next[key(n)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let (mut order, mut places) = (vec![0; waves.len()], vec![0; waves.len()]);
    for n in 0..waves.len() {
        (order[next[key(n)]], places[n]) = (n as u32, next[key(n)]);
        next[key(n)] += 1;
    }
    let epilogues = heads.into_iter().map(|(last, head)| (places[head], places[last])).collect();
    let ends = next.into_iter().skip(1).step_by(2).collect();
    Waves { order, ends, epilogues, prologues: AHashMap::default(), lives }
}

/// Shows `visit` the memory that a value may touch. For a free one, that is all of its block.
#[inline]
fn touched<T>(graph: &Graph, value: Value, visit: impl FnOnce(Array<'_>) -> T) -> T {
    let (array, len) = (graph.array(value), [graph.block(value).len()]);
    match graph.typed(value).free.as_ref().and_then(|_| View::new(&len, &[1], 0).ok()) {
        Some(view) => visit(Array { dtype: DType::U8, view, ..array }),
        None => visit(array),
    }
}

/// The lives of the intermediates if each job is a wave, and each buffer's place among them.
fn lives_in_order(graph: &Graph, usage: &[Usage]) -> (Vec<Life>, Vec<Option<u32>>) {
    let (mut lives, mut life_of) = (Vec::<Life>::new(), vec![None; usage.len()]);
    for (node, n) in graph.nodes.iter().zip(0..) {
        for buffer in
            node.operands.iter().map(|&it| graph.buffer(it)).filter(|&it| usage[it].intermediate)
        {
            let k = *life_of[buffer].get_or_insert_with(|| {
                let bytes = graph.blocks[buffer].len().next_multiple_of(graph.context.alignment());
                lives.push(Life { buffer, bytes, first: n, last: n });
                lives.len() as u32 - 1
            });
            lives[k as usize].last = n;
        }
    }
    (lives, life_of)
}

/// The most bytes that are alive in one wave.
pub(super) fn peak(lives: &[Life]) -> usize {
    let mut changes =
        vec![0i128; lives.iter().map(|life| life.last as usize + 2).max().unwrap_or(0)];
    for life in lives {
        changes[life.first as usize] += life.bytes as i128;
        changes[life.last as usize + 1] -= life.bytes as i128;
    }
    let totals = changes
        .into_iter()
        .scan(0, |alive, change| Some(std::mem::replace(alive, *alive + change) + change));
    totals.max().unwrap_or(0).try_into().unwrap_or(usize::MAX)
}

/// Spare bytes, by the wave from which they are spare.
struct Room(BTreeMap<u32, usize>);

impl Room {
    /// Takes bytes for a job that cannot run before `wave`, and gives the wave that it can run in.
    /// What became spare last goes first, which leaves the rest to jobs that can run earlier.
    fn take(&mut self, mut bytes: usize, mut wave: u32) -> u32 {
        while bytes > 0 {
            let nearest = self.0.range(..=wave).next_back().or_else(|| self.0.first_key_value());
            let Some((&from, &spare)) = nearest else { break };
            let taken = spare.min(bytes);
            if taken < spare {
                self.0.insert(from, spare - taken)
            } else {
                self.0.remove(&from)
            };
            (bytes, wave) = (bytes - taken, wave.max(from));
        }
        wave
    }
}
