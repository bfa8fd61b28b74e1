//! Sorts jobs into waves: each goes in the first wave after every job that it conflicts with.
//!
//! For most roots it is enough to remember the last wave that read and the last that wrote. A root
//! that is written in parts gets that record for each range of its two shadows (see `footprint`).
//! Either shadow gives a safe wave, so a job takes the earlier of the two.

use std::ops::Range;

use ahash::AHashMap;

use super::Program;
use super::ranges::{Latest, Ranges};
use crate::footprint;
use crate::packed::Packed;

/// The record of a root that is written in parts.
#[derive(Default)]
struct Parts {
    pitch: Option<usize>,
    /// Boyer and Moore's count, by which the pitch of most arrays wins.
    lead: usize,
    uses: usize,
    shadows: [Ranges; 2],
}

impl Parts {
    fn vote(&mut self, pitch: Option<usize>) {
        if pitch.is_some() && self.lead == 0 {
            self.pitch = pitch;
        }
        if pitch.is_some() {
            self.lead = if pitch == self.pitch { self.lead + 1 } else { self.lead - 1 };
        }
    }

    fn shadows(&self, program: &Program, job: usize, array: Packed<'_>) -> [Range<usize>; 2] {
        let (array, pitch) = (array.array(&program.surface.blocks), self.pitch.unwrap_or(1));
        if program.notes[job].resizable {
            let start = array.block.offset();
            return [start..start + array.block.len(), 0..pitch];
        }
        match array.view.is_empty() {
            true => [0..0, 0..0],
            false => [footprint::extent(array), footprint::columns(array, pitch)],
        }
    }
}

/// Sorts `program.order` by wave, and gives the end of each wave in it.
pub(super) fn assign(program: &mut Program) -> Vec<usize> {
    let mut parts = survey(program);
    let mut wholes = vec![Latest::default(); program.slots.len()];
    // Waves count from one here, so that zero can mean "never".
    let mut waves = vec![0u32; program.notes.len()];
    for index in 0..program.order.len() {
        let n = program.order[index];
        let job = program.surface.packed(n);
        let mut after = 0;
        for (array, written) in job.uses() {
            let root = program.slot(array).root;
            after = after.max(match parts.get(&root) {
                None => wholes[root].blocks(written),
                Some(parts) => {
                    let [rows, columns] = parts.shadows(program, n, array);
                    let blocks = |k: usize, range| parts.shadows[k].get(range).blocks(written);
                    blocks(0, rows).min(blocks(1, columns))
                }
            });
        }
        // It can run with its product only if all else that it reads is ready by then.
        let head = program.notes[n].head.filter(|&head| {
            let ready = |input| wholes[program.slot(input).root].write < waves[head];
            after == waves[head] && job.inputs().all(|input| input == job.output() || ready(input))
        });
        waves[n] = after + 1;
        for (array, written) in job.uses() {
            let (root, now) = (program.slot(array).root, Latest::of(after + 1, written));
            wholes[root] = wholes[root].max(now);
            if let Some(parts) = parts.get_mut(&root) {
                let ranges = parts.shadows(program, n, array);
                parts.shadows.iter_mut().zip(ranges).for_each(|(it, range)| it.raise(range, now));
            }
        }
        program.notes[n].head = head;
    }

    program.order.sort_by_key(|&n| (waves[n], program.notes[n].apart));
    let lengths = program.order.chunk_by(|&a, &b| waves[a] == waves[b]).map(<[usize]>::len);
    lengths.scan(0, |end, len| Some(std::mem::replace(end, *end + len) + len)).collect()
}

/// Finds the roots that are written in parts, and prepares their records.
fn survey(program: &Program) -> AHashMap<usize, Parts> {
    let uses = || {
        let jobs = program.order.iter().map(|&n| (n, program.surface.packed(n)));
        jobs.flat_map(|(n, job)| job.uses().map(move |(array, written)| (n, array, written)))
    };
    let (mut roots, blocks) = (AHashMap::<usize, Parts>::new(), &program.surface.blocks);
    for (_, array, _) in uses().filter(|(_, _, written)| *written) {
        let bytes = array.shape().iter().product::<usize>() * array.dtype().size();
        if bytes < blocks[array.slot()].root_block().len() {
            roots.entry(program.slot(array).root).or_default();
        }
    }
    if roots.is_empty() {
        return roots;
    }
    for (_, array, _) in uses() {
        if let Some(parts) = roots.get_mut(&program.slot(array).root) {
            parts.uses += 1;
            parts.vote(footprint::pitch(array.array(blocks)));
        }
    }
    roots.retain(|_, parts| parts.uses > 1);
    for (n, array, _) in uses() {
        if let Some(parts) = roots.get_mut(&program.slot(array).root) {
            let ranges = parts.shadows(program, n, array);
            parts.shadows.iter_mut().zip(ranges).for_each(|(it, range)| it.expect(range));
        }
    }
    roots.values_mut().flat_map(|parts| &mut parts.shadows).for_each(Ranges::seal);
    roots
}
