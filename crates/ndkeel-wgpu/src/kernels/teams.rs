//! How a workgroup's lanes divide work that has the form of rows of terms.
//!
//! A team of lanes takes a row, or a part of a long one, and each member takes every so-many-th
//! term. Short rows get small teams, so that a workgroup serves many. Neighbouring lanes are
//! team-mates where terms lie side by side in memory, and take neighbouring rows where rows do.

use ndkeel_core::{Result, ensure};

use crate::lower::{Task, Walk};

/// With fewer terms than this for each member, a team spends its time combining their results.
const TERMS_PER_MEMBER: usize = 8;
const TERMS_PER_BUSY_MEMBER: usize = 64;
const TERMS_PER_LONE_MEMBER: usize = 128;
/// About this many lanes keep a large GPU busy.
pub(super) const BUSY_LANES: usize = 1 << 16;
/// About this many workgroups keep a large GPU's memory busy.
pub(super) const BUSY_GROUPS: usize = 1024;
/// This many neighbouring lanes must read neighbouring elements to fill a memory transaction.
const COALESCED: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Teams {
    lanes: usize,
    rows: usize,
    terms: usize,
    /// The members of one team: a power of two.
    pub(super) size: usize,
    /// Whether team-mates are neighbours.
    pub(super) together: bool,
    /// The terms in one part of a row.
    chunk: usize,
}

impl Teams {
    /// Teams that each take a whole row, arranged to suit one operand of the two walks.
    pub(super) fn new(lanes: usize, rows: &Walk, terms: &Walk, operand: usize) -> Result<Self> {
        let [across, along] = [rows, terms].map(|walk| walk.stride(operand, 0).unsigned_abs());
        let (rows, terms) = (countable(rows.len())?, countable(terms.len())?);
        let together = across == 0 || along <= across;
        let most = if together { lanes } else { lanes / rows.next_power_of_two().min(COALESCED) };
        // Where rows alone fill the device, lanes that read across them need no help.
        let alone = !together && rows >= BUSY_LANES;
        let share = if alone { TERMS_PER_LONE_MEMBER } else { TERMS_PER_MEMBER };
        let mut size = terms.div_ceil(share).next_power_of_two().min(most);
        // A job that fills the device anyway does better with less of its time spent combining.
        while size > COALESCED
            && size * TERMS_PER_BUSY_MEMBER >= 2 * terms
            && rows * size >= 2 * BUSY_LANES
        {
            size /= 2;
        }
        Ok(Self { lanes, rows, terms, size, together, chunk: terms.max(1) })
    }

    /// The most terms that one lane takes.
    pub(super) fn depth(self) -> usize {
        self.chunk.div_ceil(self.size)
    }

    /// Cuts rows into parts, so that a lane takes at most `depth` terms.
    pub(super) fn with_depth(self, depth: usize) -> Self {
        Self { chunk: self.chunk.min(depth * self.size), ..self }
    }

    /// The terms in one part of a row.
    pub(super) fn chunk(self) -> usize {
        self.chunk
    }

    /// Cuts rows into parts of this many terms, however they were cut before.
    pub(super) fn with_chunk(self, chunk: usize) -> Self {
        Self { chunk: chunk.min(self.terms).max(1), ..self }
    }

    /// Enlarges the teams, as far as a workgroup allows, until a lane takes at most `depth` terms.
    pub(super) fn grown_to_depth(self, depth: usize) -> Self {
        let needed = self.chunk.div_ceil(depth).next_power_of_two();
        Self { size: needed.clamp(self.size, self.lanes), ..self }
    }

    /// For a device whose lanes take turns: the smallest teams that leave no lane idle. Those that
    /// read along a row still give a lane at most `depth` terms.
    pub(super) fn shrunk_to_depth(self, depth: usize) -> Self {
        let needed = if self.together { self.chunk.div_ceil(depth).next_power_of_two() } else { 1 };
        let filling = self.lanes / self.rows.next_power_of_two();
        Self { size: needed.max(filling).min(self.size), ..self }
    }

    /// One lane for each row.
    pub(super) fn alone(self) -> Self {
        Self { size: 1, ..self }
    }

    pub(super) fn parts(self) -> usize {
        self.terms.div_ceil(self.chunk).max(1)
    }

    pub(super) fn groups(self) -> usize {
        self.rows.div_ceil(self.lanes / self.size) * self.parts()
    }

    /// `read_teams`.
    pub(super) fn record(self, task: &mut Task) -> &mut Task {
        let pitch = if self.together { 1 } else { self.lanes / self.size };
        task.word(self.size).word(pitch).word(self.rows).word(self.terms).word(self.chunk)
    }
}

/// Refuses a count that shaders could not step through in 32 bits. Only views that repeat their
/// elements reach it.
pub(super) fn countable(count: usize) -> Result<usize> {
    ensure!(count <= 1 << 31, Unsupported, "a kernel cannot count to {count}");
    Ok(count)
}
