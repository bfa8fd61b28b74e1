//! Fuses elementwise jobs of one shape into chains.
//!
//! Each elementwise job opens a group, which stays open until something conflicts with it. If that
//! is an elementwise job which touches the same elements in the same order, the job absorbs the
//! group; otherwise the group is closed, in the place of its last job. Open groups never conflict
//! with each other, so any number of them can be absorbed.

use ndkeel_ops::{Action, ArgsBuf, Op};
use smallvec::{SmallVec, smallvec};

use super::usage::Usage;
use crate::{Chain, Graph, Node, Step, Value};

/// From this many elements, sparing a second read from memory pays even if every result is kept.
const LARGE: usize = 1 << 15;

/// Putting a group off past another kind of job may keep this many more bytes alive meanwhile.
const HELD_BYTES: usize = 16 << 10;

/// One value that a group uses.
#[derive(Clone, Copy)]
struct Place {
    value: Value,
    loaded: bool,
    written: bool,
}

/// What an open group has besides its last job. Most small jobs never need one.
#[derive(Clone)]
struct Group {
    jobs: SmallVec<[usize; 4]>,
    steps: usize,
    places: SmallVec<[Place; 8]>,
}

/// The groups that use a root, each by its last job. Some may be closed by now.
#[derive(Clone, Default)]
struct Users {
    writer: Option<u32>,
    readers: SmallVec<[u32; 4]>,
}

struct Fuser<'a> {
    graph: &'a Graph,
    usage: &'a [Usage],
    max_arrays: usize,
    open: Vec<bool>,
    /// Each group of several jobs, under its last.
    groups: Vec<Option<Box<Group>>>,
    users: Vec<Users>,
    /// The latest job that is in no group.
    last_other: usize,
}

pub(super) fn fuse(graph: &mut Graph, usage: &[Usage], max_arrays: usize) {
    // Only these can make `Fuser::add` find that a chain pays.
    let may_pay = |node: &Node| node.effect || graph.array(node.operands[0]).view.len() >= LARGE;
    if !(usage.iter().any(|it| it.intermediate) || graph.nodes.iter().any(may_pay)) {
        return;
    }
    let (len, max_arrays) = (graph.nodes.len(), max_arrays.min(Chain::MAX_STEPS));
    let (open, groups, users) =
        (vec![false; len], vec![None; len], vec![Users::default(); usage.len()]);
    let mut fuser = Fuser { graph, usage, max_arrays, open, groups, users, last_other: 0 };
    (0..len).for_each(|n| fuser.add(n));

    let groups = fuser.groups.iter().flatten();
    let chains: Vec<_> = groups.map(|group| (group.jobs.clone(), fuser.chain(group))).collect();
    let mut absorbed = vec![false; len];
    for (mut jobs, chain) in chains {
        graph.nodes[jobs.pop().expect("a group has jobs")] = chain;
        jobs.into_iter().for_each(|n| absorbed[n] = true);
    }
    let mut absorbed = absorbed.into_iter();
    graph.nodes.retain(|_| absorbed.next() == Some(false));
}

impl Fuser<'_> {
    fn usage(&self, value: Value) -> Usage {
        self.usage[self.graph.buffer(value)]
    }

    fn add(&mut self, n: usize) {
        let (graph, node) = (self.graph, &self.graph.nodes[n]);
        let (mut conflicts, mut spares_memory) = (SmallVec::<[u32; 8]>::new(), false);
        for (value, written) in node.uses() {
            let usage = self.usage(value);
            let users = &mut self.users[usage.root as usize];
            let pending = users.writer.is_some_and(|writer| self.open[writer as usize]);
            spares_memory |= usage.intermediate && (written || pending);
            conflicts.extend(users.writer.take());
            if written && !users.readers.is_empty() {
                conflicts.extend(users.readers.drain(..));
            }
        }
        let (output, mut group) = (node.operands[0], None::<Box<Group>>);
        let fusible = !node.apart && node.action.is_elementwise() && node.op != Op::FUSED;
        let pays = || {
            spares_memory
                || graph.array(output).view.len() >= LARGE
                || node.inputs().iter().any(|&input| graph.same(input, output))
        };
        for other in conflicts.into_iter().map(|other| other as usize) {
            if std::mem::take(&mut self.open[other]) && fusible && pays() {
                self.absorb(&mut group, other, n);
            }
        }
        if !fusible {
            return self.last_other = n;
        }
        let own = node.uses().filter(|_| group.is_none());
        let all = group.iter().flat_map(|it| &it.places).map(|it| (it.value, it.written));
        for (value, written) in own.chain(all) {
            let usage = self.usage(value);
            let users = &mut self.users[usage.root as usize];
            match written {
                true => users.writer = Some(n as u32),
                false => users.readers.extend(usage.written.then_some(n as u32)),
            }
        }
        (self.open[n], self.groups[n]) = (true, group);
    }

    /// Puts the group `other` at the front of `group`, whose last job is `last`, if it fits.
    fn absorb(&mut self, group: &mut Option<Box<Group>>, other: usize, last: usize) {
        let graph = self.graph;
        if !graph.same_shape(graph.nodes[other].operands[0], graph.nodes[last].operands[0]) {
            return;
        }
        let mut joined =
            self.groups[other].as_deref().cloned().unwrap_or_else(|| self.alone(other));
        let later = group.as_deref().cloned().unwrap_or_else(|| self.alone(last));
        if other < self.last_other && self.held_by_delay(&joined, other) > HELD_BYTES {
            return;
        }
        let known = joined.places.len();
        for &place in &later.places {
            let root = self.usage(place.value).root;
            let clashes = |old: &Place| {
                let hazard = (old.written || place.written) && self.usage(old.value).root == root;
                hazard && !graph.same(old.value, place.value)
            };
            if joined.places[..known].iter().any(clashes) {
                return;
            }
            self.note(&mut joined, place);
        }
        let arrays =
            |place: &Place| usize::from(self.must_store(place, last)) + usize::from(place.loaded);
        joined.steps += later.steps;
        if joined.steps <= Chain::MAX_STEPS
            && joined.places.iter().map(arrays).sum::<usize>() <= self.max_arrays
        {
            joined.jobs.extend(later.jobs);
            (*group, self.groups[other]) = (Some(Box::new(joined)), None);
        }
    }

    fn alone(&self, n: usize) -> Group {
        let (node, places) = (&self.graph.nodes[n], SmallVec::new());
        let steps = self.graph.job(node).chain().map_or(0, |chain| chain.steps().count());
        let mut group = Group { jobs: smallvec![n], steps, places };
        for &value in node.inputs() {
            self.note(&mut group, Place { value, loaded: true, written: false });
        }
        self.note(&mut group, Place { value: node.operands[0], loaded: false, written: true });
        group
    }

    /// Adds a later use. What is there already needs no new load.
    fn note(&self, group: &mut Group, later: Place) {
        match group.places.iter_mut().find(|place| self.graph.same(place.value, later.value)) {
            Some(place) => place.written |= later.written,
            None => group.places.push(later),
        }
    }

    /// Whether somebody wants the value after job `last`.
    fn outlives(&self, value: Value, last: usize) -> bool {
        !self.usage(value).intermediate
            || self.usage(value).last_read > self.graph.nodes[last].origins[0]
    }

    fn must_store(&self, place: &Place, last: usize) -> bool {
        place.written && self.outlives(place.value, last)
    }

    /// How many more bytes of intermediates are alive before the group runs than after.
    fn held_by_delay(&self, group: &Group, last: usize) -> usize {
        let bytes = |loaded: bool| -> usize {
            let places = group.places.iter().filter(|it| self.usage(it.value).intermediate);
            let ending =
                places.filter(|it| it.loaded == loaded && self.outlives(it.value, last) != loaded);
            ending.map(|it| self.graph.block(it.value).len()).sum()
        };
        bytes(true).saturating_sub(bytes(false))
    }

    fn chain(&self, Group { jobs, places, .. }: &Group) -> Node {
        let (graph, last) = (self.graph, jobs[jobs.len() - 1]);
        let place_of =
            |value| places.iter().position(|it| graph.same(it.value, value)).unwrap_or(0);
        let loads: Vec<_> = places.iter().filter(|it| it.loaded).map(|it| it.value).collect();
        let stores = places.iter().filter(|it| self.must_store(it, last)).map(|it| it.value);

        // The number of the value that each place holds, as the steps go by.
        let (mut held, mut steps) = (vec![0; places.len()], Vec::new());
        loads.iter().zip(0..).for_each(|(&value, number)| held[place_of(value)] = number);
        for node in jobs.iter().map(|&n| &graph.nodes[n]) {
            let mut own: SmallVec<[u8; 8]> =
                node.inputs().iter().map(|&it| held[place_of(it)]).collect();
            for step in graph.job(node).chain().into_iter().flat_map(Chain::steps) {
                let mut operands = [0; 3];
                operands.iter_mut().zip(step.operands()).for_each(|(to, from)| *to = own[from]);
                own.push((loads.len() + steps.len()) as u8);
                steps.push(Step { operands, ..step }.pack());
            }
            held[place_of(node.operands[0])] = own[own.len() - 1];
        }
        let outputs: Vec<_> = stores.collect();
        let stored: Vec<_> = outputs.iter().map(|&it| held[place_of(it)].into()).collect();
        let args = ArgsBuf::new().int_array(&steps).int_array(&stored);
        let free = outputs.iter().chain(&loads).any(|&it| graph.typed(it).free.is_some());
        let origins = jobs.iter().map(|&n| graph.nodes[n].origins[0]).collect();
        Node {
            free,
            checked: true,
            origins,
            ..Node::new(Op::FUSED, Action::Chain, &outputs, &loads, args.args())
        }
    }
}
