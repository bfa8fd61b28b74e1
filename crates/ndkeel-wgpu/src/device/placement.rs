//! Gives a job's tasks their memory and their random key.

use std::ops::Range;
use std::sync::Arc;

use ndkeel_core::{Result, ensure};
use ndkeel_memory::Block;
use ndkeel_ops::random::Key;
use ndkeel_surface::Array;
use smallvec::SmallVec;

use super::gate::Buffer;
use super::slab::buffer_of;
use crate::lower::{Lowered, Place, Task, VECTOR, root_bytes};

pub(crate) type PlacedTasks = SmallVec<[PlacedTask; 1]>;

#[derive(Debug)]
pub(crate) struct PlacedTask {
    pub(crate) task: Arc<Task>,
    /// The record, in which an address starts with a position in `slabs`.
    pub(crate) words: SmallVec<[u32; 24]>,
    /// The distinct slabs that it uses.
    pub(crate) slabs: SmallVec<[Buffer; 2]>,
}

impl PlacedTask {
    /// Whether its record could take the place of `other`'s among finished dispatches.
    pub(crate) fn fits(&self, other: &Self) -> bool {
        let shape = |it: &Task| (it.groups, it.step, it.words.len(), it.effort, it.checks);
        shape(&self.task) == shape(&other.task)
            && self.task.kernel == other.task.kernel
            && self.slabs == other.slabs
    }
}

/// Each slab that a source lies in, with what to add to the bytes that its tasks have there.
type Source = SmallVec<[(Buffer, usize); 1]>;

fn locate(root: &Block, bytes: Range<usize>) -> Result<Source> {
    if bytes.is_empty() {
        return Ok(Source::new());
    }
    let size = root.context().max_slab();
    let slabs = bytes.start / size..bytes.end.div_ceil(size);
    // The tasks of a view in one slab know only its alignment.
    let unknown = if slabs.len() == 1 { bytes.start % size / VECTOR * VECTOR } else { 0 };
    let segments = root.segments();
    ensure!(segments.len() >= slabs.end, Uninitialized, "{root} has no memory for its view");
    let segments = segments.skip(slabs.start).take(slabs.len());
    segments.map(|it| Ok((buffer_of(it.slab())?.clone(), it.offset() + unknown))).collect()
}

/// The arrays are allocated, and `scratch` gives a root block of at least so many bytes that is too.
pub(crate) fn place<'a>(
    lowered: &Lowered,
    arrays: impl Iterator<Item = Array<'a>>,
    key: Key,
    mut scratch: impl FnMut(usize) -> Result<Block>,
) -> Result<PlacedTasks> {
    let mut sources = SmallVec::<[Source; 4]>::new();
    for array in arrays {
        sources.push(locate(array.block().root_block(), root_bytes(array))?);
    }
    for &bytes in &lowered.scratch {
        sources.push(locate(&scratch(bytes)?, 0..bytes)?);
    }
    let tasks = lowered.tasks.iter().map(|task| {
        let find = |Place { source, slab }: Place| sources[source].get(slab);
        // An empty view has no memory but needs an address, so it gets another operand's.
        let any =
            || task.addresses.iter().find_map(|it| find(it.1)).or(sources.iter().flatten().next());
        let mut words = SmallVec::from_slice(&task.words);
        let mut slabs = SmallVec::<[Buffer; 2]>::new();
        for &(at, place) in &task.addresses {
            let (slab, shift) = find(place).or_else(any).expect("the job has something to write");
            words[at] = slabs.iter().position(|other| other == slab).unwrap_or_else(|| {
                slabs.push(slab.clone());
                slabs.len() - 1
            }) as u32;
            words[at + 1] += *shift as u32;
        }
        if let Some(at) = task.key {
            let halves = [key.seed(), key.stream()].map(|bits| [bits as u32, (bits >> 32) as u32]);
            words[at..at + 4].copy_from_slice(halves.as_flattened());
        }
        PlacedTask { task: task.clone(), words, slabs }
    });
    Ok(tasks.collect())
}
