//! Cuts a fold into passes.
//!
//! No lane adds up more than a few hundred terms in a row, which keeps a sum of millions accurate
//! and a shader's loops short. So a long row is folded in parts, whose states the next pass folds.
//! A row that crosses slabs is folded piece by piece, and its state is carried from one to the next.

use ndkeel_core::{DType, Layout, Result, Shape, Strides, ensure};
use smallvec::SmallVec;

use super::rules::{Kind, Rule};
use super::shader::{EPILOGUE, Folding, PROLOGUE, RUN, Sink, Source, lanes};
use crate::kernels::fused::{Fused, MOST_OPERANDS};
use crate::kernels::teams::{BUSY_GROUPS, Teams, countable};
use crate::lower::{Cuts, Lowering, Operand, VECTOR, Walk};
use crate::wgsl::slowness;

/// The most terms that a lane merges one after another.
const DEPTH: usize = 256;
/// The same where there is no room for the states of shorter parts.
const DEEPEST: usize = 1024;
/// Shorter parts would cost more in their trees and their second pass than they gain.
const SHALLOWEST: usize = 32;
/// Up to this many terms in a row, and this many in all, a job shares a shader with others.
const SMALL: (usize, usize) = (2048, 1 << 15);

/// From this many terms in a row, and this many in all, moving vectors repays the second pass that
/// a reduction then needs: a shader that loads vectors cannot store a single word.
const PACKED: (usize, usize) = (64, 1 << 18);

/// A reduction, or a normalisation that spreads one over its rows.
#[derive(Clone, Copy)]
pub(in crate::kernels) struct Fold {
    pub(in crate::kernels) kind: Kind,
    /// Bit `k` is set when axis `k` runs along the terms.
    pub(in crate::kernels) axes: u64,
    pub(in crate::kernels) parameters: [f64; 2],
    /// Whether teams that fill a workgroup combine their states with subgroup operations.
    pub(in crate::kernels) subgroups: bool,
}

/// What one pass works on. All have one rank, and states and results have extent one along terms.
#[derive(Clone, Copy)]
struct Pass<'a> {
    source: Source,
    inputs: &'a [Operand],
    carried: Option<&'a Operand>,
    sink: Sink,
    output: &'a Operand,
    /// Where it starts along each axis of the job.
    origin: &'a [usize],
}

struct Planner<'a> {
    fold: Fold,
    rule: Rule,
    /// The shape of the job's inputs.
    shape: &'a Shape,
    /// Whether the passes over terms move them as vectors.
    packed: bool,
    neighbours: &'a Neighbours,
}

/// A prologue with the shape of the inputs, and an epilogue with that of the output.
pub(super) type Neighbours = [Option<Fused>; 2];

/// How one pass runs.
struct Form {
    teams: Teams,
    /// Of the rows and of the terms, as `frame.wgsl` describes them.
    walks: [Walk; 2],
    small: bool,
    /// Whether it leaves states for another pass to fold.
    in_parts: bool,
}

impl Fold {
    pub(in crate::kernels) fn new(kind: Kind, axes: u64) -> Self {
        Self { kind, axes, parameters: [0.0; 2], subgroups: false }
    }

    /// The inputs have one shape. The output has it too, with extent one along the terms unless
    /// the kind spreads.
    pub(in crate::kernels) fn lower(
        self,
        lowering: &mut Lowering<'_>,
        output: &Operand,
        inputs: &[Operand],
    ) -> Result<()> {
        self.lower_between(lowering, output, inputs, &[None, None])
    }

    /// Takes the prologue and the epilogue that are on offer and that it can run. `out` is the job's
    /// own output, and the epilogue gets its shape.
    pub(super) fn neighbours(
        self,
        lowering: &mut Lowering<'_>,
        out: &Operand,
        inputs: &[Operand],
    ) -> Result<Neighbours> {
        let shape = inputs[0].shape();
        let terms = (0..shape.len()).filter(|axis| self.axes >> axis & 1 == 1);
        let terms: usize = terms.map(|axis| shape[axis]).product();
        let (rows, capabilities) = (
            inputs[0].view().len().checked_div(terms).unwrap_or(out.view().len()),
            lowering.capabilities(),
        );
        // Small jobs gain more from sharing a shader. And nothing may have to be cut.
        let is_whole = inputs.iter().chain([out]).all(|operand| operand.place().is_some())
            && rows.saturating_mul(size_of::<[u64; RUN]>()) <= capabilities.max_binding;
        if !lowering.prefers("fused fold", !is_small(rows, terms)) || !is_whole {
            return Ok([None, None]);
        }
        // Besides the inputs there are the output and some states. A prologue replaces the first.
        let room = capabilities.slabs - inputs.len() - 2;
        let prologue = Fused::prologue(lowering, room + 1)?;
        let room = prologue.as_ref().map_or(room, |it| room + 1 - it.operands.len());
        Ok([prologue, Fused::epilogue(lowering, out, room)?])
    }

    /// [`lower`](Self::lower) with the [`neighbours`](Self::neighbours) that it took.
    pub(super) fn lower_between(
        self,
        lowering: &mut Lowering<'_>,
        output: &Operand,
        inputs: &[Operand],
        neighbours: &Neighbours,
    ) -> Result<()> {
        let rule = Rule { kind: self.kind, input: inputs[0].dtype(), output: output.dtype() };
        lowering.require(rule.input)?;
        let mut planner =
            Planner { fold: self, rule, shape: inputs[0].shape(), packed: false, neighbours };
        if self.kind.gives_position() {
            countable(planner.only(true, planner.shape).iter().product())?;
        }
        let origin = &SmallVec::<[usize; 8]>::from_elem(0, planner.shape.len());
        let (source, carried) = (Source::Terms, None);
        let sink = if self.kind.spread().is_some() { Sink::Row } else { Sink::Result };
        let whole = Pass { source, inputs, carried, sink, output, origin };
        let can_pack = whole.is_placed() && planner.can_pack(&whole);
        let pays = lowering.prefers("packed fold", can_pack && planner.packing_pays(&whole));
        planner.packed = can_pack && pays;
        match sink {
            Sink::Row => planner.normalise(lowering, whole),
            _ => planner.reduce(lowering, whole),
        }
    }
}

impl Pass<'_> {
    fn is_placed(&self) -> bool {
        self.inputs.iter().chain([self.output]).all(|operand| operand.place().is_some())
    }

    /// Calls `each` in order with pieces whose operands lie in one slab apiece.
    fn pieces(
        self,
        lowering: &mut Lowering<'_>,
        carried: &Operand,
        mut each: impl FnMut(&mut Lowering<'_>, Pass<'_>) -> Result<()>,
    ) -> Result<()> {
        let operands: Vec<_> =
            [self.output, carried].into_iter().chain(self.inputs).cloned().collect();
        let axis_of = &|axis, _| Some(axis);
        let cuts = Cuts { outputs: 0, axes: self.origin.len(), axis_of, complete: true };
        // Pieces of one row may not run together, as those that `split` lowers itself do.
        let mut pieces = Vec::new();
        lowering.split(&operands, cuts, &mut |_, operands, origin| {
            pieces.push((operands.to_vec(), origin.to_vec()));
            Ok(())
        })?;
        pieces.iter().try_for_each(|(it, origin)| {
            each(
                lowering,
                Pass { output: &it[0], carried: Some(&it[1]), inputs: &it[2..], origin, ..self },
            )
        })
    }
}

impl Planner<'_> {
    fn is_term(&self, axis: usize) -> bool {
        self.fold.axes >> axis & 1 == 1
    }

    /// The shape with extent one along all axes but those of the terms, or of the rows.
    fn only(&self, terms: bool, shape: &[usize]) -> Shape {
        let extent = |(axis, &extent)| if self.is_term(axis) == terms { extent } else { 1 };
        shape.iter().enumerate().map(extent).collect()
    }

    /// The words from one state to the next: a power of two, so that none crosses slabs.
    fn state_words(&self) -> usize {
        let slots = if self.packed { RUN } else { self.rule.slots().next_power_of_two() };
        slots * self.rule.accumulator().size().div_ceil(4)
    }

    fn packing_pays(&self, whole: &Pass<'_>) -> bool {
        let [rows, terms] = self.walks(whole).map(|walk| walk.len());
        terms >= PACKED.0 && rows.saturating_mul(terms) >= PACKED.1
    }

    /// Whether the terms lie along one axis, for all values of any parameters.
    fn is_flat(&self, pass: &Pass<'_>, terms: &Walk) -> bool {
        let fused = self.fused(pass).into_iter().flatten().flat_map(|it| &it.operands);
        let mut operands = pass.inputs.iter().chain([pass.output]).chain(fused);
        let may_part = self.fold.axes.count_ones() > 1 && operands.any(|it| it.freedom.parts);
        terms.rank() == 1 && (pass.source == Source::States || !may_part)
    }

    /// The neighbours that a pass runs.
    fn fused(&self, pass: &Pass<'_>) -> [Option<&Fused>; 2] {
        let [prologue, epilogue] = self.neighbours.each_ref().map(Option::as_ref);
        [
            prologue.filter(|_| pass.source != Source::States),
            epilogue.filter(|_| pass.sink != Sink::State),
        ]
    }

    /// The innermost axis of the terms.
    fn grain(&self) -> Option<usize> {
        (0..self.shape.len()).rfind(|&axis| self.is_term(axis) && self.shape[axis] > 1)
    }

    /// Whether each row of each operand is a run of aligned vectors.
    fn can_pack(&self, whole: &Pass<'_>) -> bool {
        let [rows, terms] = self.walks(whole);
        let Some(axis) = self.grain() else { return false };
        let is_vectors = |operand: &Operand| {
            let mut across =
                (0..self.shape.len()).filter(|&it| !self.is_term(it) && self.shape[it] > 1);
            (operand.dtype().size(), operand.stride(axis)) == (4, 4)
                && operand.stays_aligned(VECTOR)
                && across.all(|it| operand.stride(it).unsigned_abs().is_multiple_of(VECTOR))
        };
        (self.is_flat(whole, &terms) && terms.len().is_multiple_of(RUN))
            && self.rule.accumulator().size() == 4
            // Rows that repeat could need more states than a binding holds.
            && rows.len().saturating_mul(terms.len()) <= whole.inputs[0].view().span().len()
            && whole.inputs.iter().all(is_vectors)
            && (whole.sink != Sink::Row || is_vectors(whole.output))
    }

    fn is_packed(&self, pass: &Pass<'_>) -> bool {
        self.packed && pass.source != Source::States
    }

    /// Room for states, seen as the first word of each.
    fn states(&self, lowering: &mut Lowering<'_>, shape: &[usize]) -> Result<Operand> {
        let words = self.state_words();
        let memory = lowering.scratch(DType::U32, &[Shape::count(shape)?, words])?;
        let dense = Layout::contiguous(shape)?;
        let strides: Strides =
            dense.view().strides().iter().map(|it| it * words as isize).collect();
        memory.restride(shape, &strides, 0)
    }

    fn normalise(&self, lowering: &mut Lowering<'_>, whole: Pass<'_>) -> Result<()> {
        if whole.is_placed() {
            let form = self.arrange(lowering, &whole)?;
            if !form.in_parts {
                self.task(lowering, &whole, &form);
                return Ok(());
            }
        }
        let totals = self.states(lowering, &self.only(false, self.shape))?;
        let inputs = &whole.inputs[..1 + usize::from(self.rule.kind.pairs())];
        self.reduce(lowering, Pass { inputs, sink: Sink::State, output: &totals, ..whole })?;
        lowering.barrier();
        Pass { source: Source::Nothing, ..whole }.pieces(lowering, &totals, |lowering, piece| {
            let form = self.arrange(lowering, &piece)?;
            self.task(lowering, &piece, &form);
            Ok(())
        })
    }

    fn reduce(&self, lowering: &mut Lowering<'_>, whole: Pass<'_>) -> Result<()> {
        if whole.is_placed() {
            return self.reduce_piece(lowering, whole);
        }
        let carried = match whole.sink {
            Sink::State => whole.output.clone(),
            _ => self.states(lowering, whole.output.shape())?,
        };
        whole.pieces(lowering, &carried, |lowering, mut piece| {
            let mut axes = (0..self.shape.len()).filter(|&axis| self.is_term(axis));
            let end = |axis: usize| piece.origin[axis] + piece.inputs[0].shape()[axis];
            if let Some(carried) = piece.carried
                && axes.clone().any(|axis| end(axis) < self.shape[axis])
            {
                (piece.sink, piece.output) = (Sink::State, carried);
            }
            match axes.any(|axis| piece.origin[axis] > 0) {
                true => lowering.barrier(),
                false => piece.carried = None,
            }
            self.reduce_piece(lowering, piece)
        })
    }

    fn reduce_piece(&self, lowering: &mut Lowering<'_>, pass: Pass<'_>) -> Result<()> {
        let form = self.arrange(lowering, &pass)?;
        if !form.in_parts && !self.is_packed(&pass) {
            self.task(lowering, &pass, &form);
            return Ok(());
        }
        let mut shape = self.only(false, pass.inputs[0].shape());
        shape[self.fold.axes.trailing_zeros() as usize] = form.teams.parts();
        let partial = self.states(lowering, &shape)?;
        let first = Pass { carried: None, sink: Sink::State, output: &partial, ..pass };
        self.task(lowering, &first, &Form { walks: self.walks(&first), ..form });
        lowering.barrier();
        let inputs = std::slice::from_ref(&partial);
        self.reduce_piece(lowering, Pass { source: Source::States, inputs, ..pass })
    }

    fn walks(&self, pass: &Pass<'_>) -> [Walk; 2] {
        let (x, shape) = (&pass.inputs[0], pass.inputs[0].shape());
        let input = |k: usize| pass.inputs.get(k).unwrap_or(x);
        let across = [x, input(1), pass.output, pass.carried.unwrap_or(x)];
        let fused = self.fused(pass);
        let count =
            if fused.iter().any(Option::is_some) { EPILOGUE + MOST_OPERANDS } else { PROLOGUE };
        let of_fused = |k: usize, axis| {
            fused[usize::from(k >= EPILOGUE)].map_or(0, |it| it.stride(k % MOST_OPERANDS, axis))
        };
        let along = |k, axis: usize| match k {
            PROLOGUE.. => of_fused(k, axis),
            2 if pass.sink == Sink::Row => pass.output.stride(axis),
            2 if pass.source == Source::Terms && self.rule.kind.gives_position() => {
                self.position_stride(axis) as isize
            }
            2 => 0,
            _ => input(k.min(2)).stride(axis),
        };
        let mut terms = Walk::unordered(&self.only(true, shape), count, along);
        if self.is_packed(pass) {
            terms.restep(0, terms.len() / RUN, RUN);
        }
        let across =
            |k: usize, axis| across.get(k).map_or_else(|| of_fused(k, axis), |it| it.stride(axis));
        [Walk::unordered(&self.only(false, shape), count, across), terms]
    }

    /// How far a step along an axis moves a term's row-major position.
    fn position_stride(&self, axis: usize) -> usize {
        let inner = (axis + 1..self.shape.len()).filter(|&inner| self.is_term(inner));
        usize::from(self.is_term(axis)) * inner.map(|inner| self.shape[inner]).product::<usize>()
    }

    fn arrange(&self, lowering: &mut Lowering<'_>, pass: &Pass<'_>) -> Result<Form> {
        let walks = self.walks(pass);
        let [rows, terms] = &walks;
        let small = lowering.holds("small fold", is_small(rows.len(), terms.len()));
        let whole = Teams::new(lanes(small), rows, terms, 0)?;
        if small {
            return Ok(Form {
                teams: whole.grown_to_depth(SHALLOWEST),
                walks,
                small,
                in_parts: false,
            });
        }
        let few_lanes = lowering.capabilities().few_lanes;
        let whole = if few_lanes { whole.shrunk_to_depth(DEPTH) } else { whole };
        let room = lowering.capabilities().max_binding / (4 * self.state_words() * rows.len());
        let busy = whole.depth().saturating_mul(whole.groups()) / BUSY_GROUPS;
        let mut depth = if few_lanes { DEPTH } else { busy.clamp(SHALLOWEST, DEPTH) };
        if pass.source != Source::Nothing {
            depth = depth.max(whole.depth().div_ceil(room.max(1)));
            // Cutting a row in two is not worth a pass.
            depth = if whole.depth() <= (2 * depth).min(DEPTH) { DEPTH } else { depth };
        }
        ensure!(depth <= DEEPEST, Unsupported, "the parts of so many long rows exceed a binding");
        let natural = whole.with_depth(depth);
        let settled = whole.with_chunk(lowering.settle("fold's chunk", natural.chunk()));
        let teams = if settled.parts() <= room { settled.grown_to_depth(DEEPEST) } else { natural };
        countable(teams.groups())?;
        let in_parts = lowering.prefers("fold in parts", teams.parts() > 1) || teams.parts() > 1;
        Ok(Form { teams, walks, small, in_parts })
    }

    fn task(&self, lowering: &mut Lowering<'_>, pass: &Pass<'_>, form: &Form) {
        let (rule, Pass { source, sink, inputs, output, carried, origin }) = (self.rule, *pass);
        let Form { teams, ref walks, small, .. } = *form;
        let flat = (!small || source == Source::States) && self.is_flat(pass, &walks[1]);
        let flat = lowering.holds("flat fold", flat);
        let subgroups =
            self.fold.subgroups && !small && sink != Sink::Row && teams.size == lanes(small);
        let (resumes, packed) = (carried.is_some(), self.is_packed(pass));
        let (fused, along) = (self.fused(pass), self.grain().filter(|_| packed));
        let [prologue, epilogue] = fused.map(|it| Some(it?.steps(lowering, along)));
        let kernel = Folding {
            rule,
            source,
            resumes,
            sink,
            small,
            flat,
            packed,
            subgroups,
            prologue,
            epilogue,
        };
        let task = teams.record(lowering.task(kernel, teams.groups()));
        let steps: usize = fused.iter().flatten().map(|it| it.recipe.accesses()).sum();
        let elements = teams.depth() * if packed { RUN } else { 1 };
        task.effort(lanes(small), elements * (inputs.len() + slowness(rule.input) + steps));
        task.word(rule.input.size()).word(rule.output.size());
        let x = inputs.first().filter(|_| fused[0].is_none());
        for operand in [x, inputs.get(1), inputs.get(2), Some(output), carried] {
            task.address(operand.unwrap_or(output));
        }
        let parts_axis = (teams.parts() > 1).then(|| self.fold.axes.trailing_zeros() as usize);
        task.signed(parts_axis.map_or(0, |axis| output.stride(axis)));
        let position = (0..origin.len()).map(|axis| origin[axis] * self.position_stride(axis));
        task.word(if rule.kind.gives_position() { position.sum() } else { 0 });
        for parameter in self.fold.parameters {
            task.number(parameter, rule.accumulator());
        }
        task.walk(&walks[0]).walk(&walks[1]);
        fused.into_iter().flatten().for_each(|it| it.record(task, output));
    }
}

fn is_small(rows: usize, terms: usize) -> bool {
    terms <= SMALL.0 && rows.saturating_mul(terms) <= SMALL.1
}
