//! Lets intermediates whose lives do not overlap share memory.

use std::collections::{BTreeMap, BTreeSet};

use ndkeel_core::Result;

use super::Program;

/// Replaces each intermediate with a window on an arena, and gives the arenas' size. There is one
/// arena, unless that would exceed a slab of the device.
pub(super) fn share(program: &mut Program, wave_ends: &[usize]) -> Result<usize> {
    let context = program.surface.context.clone();
    let (alignment, slab) = (context.alignment(), context.max_slab());
    // Below this, an arena's number and an offset in it fit one address.
    let capacity = slab.min(1 << 46) / alignment * alignment;
    let size = |slot: usize| program.surface.blocks[slot].len().next_multiple_of(alignment);

    // Each intermediate's first and last wave.
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; program.slots.len()];
    let mut wave = 0;
    for (index, &n) in program.order.iter().enumerate() {
        wave += usize::from(index == wave_ends[wave]);
        for (array, _) in program.surface.packed(n).uses() {
            if program.slot(array).intermediate && (1..=capacity).contains(&size(array.slot())) {
                lives[array.slot()].get_or_insert((wave, wave)).1 = wave;
            }
        }
    }
    // In one wave: births before deaths, and large before small.
    let mut events = Vec::new();
    for (slot, (first, last)) in
        lives.iter().enumerate().filter_map(|(n, life)| Some((n, (*life)?)))
    {
        events.extend([(2 * first, !size(slot), slot), (2 * last + 1, 0, slot)]);
    }
    events.sort_unstable();

    let (mut gaps, mut addresses) = (Gaps::default(), BTreeMap::new());
    let mut arenas: Vec<usize> = Vec::new();
    // One unit between arenas keeps their gaps from merging.
    let spacing = capacity + alignment;
    for (time, _, slot) in events {
        if time % 2 == 1 {
            gaps.give(addresses[&slot], size(slot));
            continue;
        }
        let address = gaps.take(size(slot)).unwrap_or_else(|| {
            let start = arenas.len() * spacing;
            arenas.push(0);
            gaps.give(start + size(slot), capacity - size(slot));
            start
        });
        let used = &mut arenas[address / spacing];
        *used = (address % spacing + size(slot)).max(*used);
        addresses.insert(slot, address);
    }

    let blocks = arenas.iter().map(|&bytes| context.block(bytes)).collect::<Result<Vec<_>>>()?;
    for (slot, address) in addresses {
        let block = &mut program.surface.blocks[slot];
        *block = blocks[address / spacing].sub_block(address % spacing, block.len())?;
    }
    Ok(arenas.iter().sum())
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
