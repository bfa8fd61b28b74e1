//! Fuses elementwise jobs of one shape into chains.
//!
//! Each elementwise job opens a group, which is put off until something conflicts with it. If that
//! is an elementwise job which touches the same elements in the same order, the job absorbs the
//! group; otherwise the group is closed and takes its place in the order. Open groups never conflict
//! with each other, so any number of them can be absorbed.

use ndkeel_ops::{Action, ArgsBuf, Op};
use smallvec::{SmallVec, smallvec};

use super::Program;
use crate::job::is_elementwise;
use crate::packed::Packed;
use crate::schedule::Note;
use crate::surface::Entry;
use crate::{Chain, Step, Surface};

/// From this many elements, sparing a second read from memory pays even if every result is kept.
const LARGE: usize = 1 << 15;

/// One array that a group uses.
#[derive(Clone, Copy)]
struct Place<'a> {
    array: Packed<'a>,
    loaded: bool,
    written: bool,
}

struct Group<'a> {
    jobs: SmallVec<[usize; 2]>,
    /// Filled when it first tries to absorb or be absorbed, which most small jobs never do.
    places: Vec<Place<'a>>,
}

#[derive(Clone, Default)]
struct Users {
    writer: Option<usize>,
    readers: SmallVec<[usize; 2]>,
}

struct Fuser<'a> {
    program: &'a Program,
    max_arrays: usize,
    /// Each open group, under its last job.
    groups: Vec<Option<Group<'a>>>,
    /// For each root, the groups that use it. Some may be closed by now.
    users: Vec<Users>,
    order: Vec<usize>,
    fused: Surface,
    /// Each job that went into a chain, and that chain.
    members: Vec<(usize, usize)>,
}

pub(super) fn fuse(program: &mut Program, max_arrays: usize) {
    let mut fuser = Fuser {
        program,
        max_arrays: max_arrays.min(Chain::MAX_STEPS),
        groups: program.notes.iter().map(|_| None).collect(),
        users: vec![Users::default(); program.slots.len()],
        order: Vec::with_capacity(program.order.len()),
        fused: Surface::new(program.surface.context()),
        members: Vec::new(),
    };
    program.order.iter().for_each(|&n| fuser.add(n));
    program.order.iter().for_each(|&n| fuser.close(n));

    let Fuser { order, fused, members, .. } = fuser;
    members.into_iter().for_each(|(job, chain)| program.notes[job].chain = Some(chain));
    let surface = &mut program.surface;
    for entry in fused.entries {
        let start = surface.words.len() + entry.start;
        surface.entries.push(Entry { start, ..entry });
        program.notes.push(Note::default());
    }
    surface.words.extend(fused.words);
    program.order = order;
}

impl<'a> Fuser<'a> {
    fn add(&mut self, n: usize) {
        let (program, job) = (self.program, self.program.surface.packed(n));
        let Note { apart, resizable, .. } = program.notes[n];
        let mut conflicts: SmallVec<[usize; 8]> = SmallVec::new();
        let mut spares_memory = false;
        for (array, written) in job.uses() {
            let users = &mut self.users[program.slot(array).root];
            let pending = users.writer.is_some_and(|writer| self.groups[writer].is_some());
            spares_memory |= program.slot(array).intermediate && (written || pending);
            conflicts.extend(users.writer.take());
            if written {
                conflicts.extend(users.readers.drain(..));
            }
        }
        if apart || resizable || !is_elementwise(program.surface.entries[n].action) {
            conflicts.into_iter().for_each(|other| self.close(other));
            return self.order.push(n);
        }

        let (mut group, output) = (Group { jobs: smallvec![n], places: Vec::new() }, job.output());
        let pays = output.shape().iter().product::<usize>() >= LARGE
            || spares_memory
            || job.inputs().any(|input| input == output);
        for other in conflicts {
            if !(pays && self.absorb(&mut group, other, n)) {
                self.close(other);
            }
        }
        let own = job.uses().filter(|_| group.places.is_empty());
        let all = group.places.iter().map(|place| (place.array, place.written));
        for (array, written) in own.chain(all) {
            let slot = program.slot(array);
            let users = &mut self.users[slot.root];
            match written {
                true => users.writer = Some(n),
                false if slot.frozen => {}
                false => users.readers.push(n),
            }
        }
        self.groups[n] = Some(group);
    }

    /// Puts the open group `other` at the front of `group`, whose last job is `last`, if it fits.
    fn absorb(&mut self, group: &mut Group<'a>, other: usize, last: usize) -> bool {
        let program = self.program;
        let shape = |job| program.surface.packed(job).output().shape();
        let Some(earlier) = &mut self.groups[other] else { return false };
        if shape(other) != shape(last) || earlier.jobs.len() + group.jobs.len() > Chain::MAX_STEPS {
            return false;
        }
        let mut places = earlier.places(program).to_vec();
        let known = places.len();
        for &place in group.places(program) {
            let root = program.slot(place.array).root;
            let clashes = |old: &Place<'_>| {
                let hazard = (old.written || place.written) && program.slot(old.array).root == root;
                hazard && old.array != place.array
            };
            if places[..known].iter().any(clashes) {
                return false;
            }
            note(&mut places, place);
        }
        let arrays =
            |place| usize::from(program.must_store(place, last)) + usize::from(place.loaded);
        if places.iter().map(arrays).sum::<usize>() > self.max_arrays {
            return false;
        }
        group.jobs.insert_from_slice(0, &earlier.jobs);
        group.places = places;
        self.groups[other] = None;
        true
    }

    /// Gives the group whose last job is `last` its place in the order, if it is still open.
    fn close(&mut self, last: usize) {
        let Some(Group { jobs, places }) = self.groups[last].take() else { return };
        if jobs.len() == 1 {
            return self.order.push(last);
        }
        let program = self.program;
        let place_of = |array| places.iter().position(|place| place.array == array).unwrap_or(0);
        let loads = || places.iter().enumerate().filter(|(_, place)| place.loaded);
        let stores = || places.iter().enumerate().filter(|(_, it)| program.must_store(it, last));

        // The number of the value that each place holds, as the steps go by.
        let mut values = vec![0; places.len()];
        loads().enumerate().for_each(|(value, (place, _))| values[place] = value);
        let (inputs, mut steps) = (loads().count(), Vec::with_capacity(jobs.len()));
        for &n in &jobs {
            let (job, op) = (program.surface.packed(n), program.surface.entries[n].op);
            let result = job.output().dtype();
            let mut step = Step { op, dtype: result, result, operands: [0; 3] };
            for (operand, input) in step.operands.iter_mut().zip(job.inputs()) {
                (*operand, step.dtype) = (values[place_of(input)] as u8, input.dtype());
            }
            values[place_of(job.output())] = inputs + steps.len();
            steps.push(step.pack());
        }

        let stored: Vec<_> = stores().map(|(place, _)| values[place] as i64).collect();
        let args = ArgsBuf::new().int_array(&steps).int_array(&stored);
        let chain = program.surface.len() + self.fused.len();
        self.members.extend(jobs.iter().map(|&job| (job, chain)));
        self.order.push(chain);
        self.fused.open(Op::FUSED, Action::Chain, [stored.len(), inputs], args.args());
        stores().chain(loads()).for_each(|(_, place)| self.fused.words.extend(place.array.0));
        self.fused.close(args.args());
    }
}

impl<'a> Group<'a> {
    fn places(&mut self, program: &'a Program) -> &[Place<'a>] {
        if self.places.is_empty() {
            let job = program.surface.packed(self.jobs[0]);
            for array in job.inputs() {
                note(&mut self.places, Place { array, loaded: true, written: false });
            }
            note(&mut self.places, Place { array: job.output(), loaded: false, written: true });
        }
        &self.places
    }
}

/// Adds a later use. What is there already needs no new load.
fn note<'a>(places: &mut Vec<Place<'a>>, later: Place<'a>) {
    match places.iter_mut().find(|place| place.array == later.array) {
        Some(place) => place.written |= later.written,
        None => places.push(later),
    }
}

impl Program {
    /// Whether a chain that ends with job `last` has to write this place to memory.
    fn must_store(&self, place: &Place<'_>, last: usize) -> bool {
        let slot = self.slot(place.array);
        place.written && (!slot.intermediate || slot.last_read > last)
    }
}
