//! Elementwise jobs that run inside another kernel, on its input as it is loaded or on its result
//! before it is stored.

use std::fmt::Write;

use ndkeel_core::Result;
use smallvec::SmallVec;

use super::map::Lie;
use crate::lower::{Lowering, Operand, Task, VECTOR, Work};
use crate::wgsl::Recipe;

/// The operands that a shader finds the offsets of as one vector.
pub(super) const MOST_OPERANDS: usize = 4;

/// The elements in a vector.
const RUN: usize = 4;

#[derive(Clone)]
pub(super) struct Fused {
    /// It has one output. Its inputs are the operands, after the kernel's result if it is an epilogue.
    pub(super) recipe: Recipe,
    /// With the shape of the array that the kernel reads or writes.
    pub(super) operands: SmallVec<[Operand; MOST_OPERANDS]>,
}

/// What of a [`Fused`] its shader depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Steps {
    recipe: Recipe,
    lies: SmallVec<[Lie; MOST_OPERANDS]>,
}

/// Whether a kernel with `room` for more operands can run a recipe over these.
fn can_run(
    lowering: &Lowering<'_>,
    room: usize,
) -> impl Fn(&Work, &mut dyn Iterator<Item = &Operand>) -> bool + use<> {
    let float64 = lowering.capabilities().float64;
    move |work, operands| {
        let operands: SmallVec<[_; MOST_OPERANDS]> = operands.collect();
        work.recipe.as_ref().is_some_and(|recipe| float64 || !recipe.needs_float64())
            && operands.len() <= room.min(MOST_OPERANDS)
            && operands.iter().all(|operand| operand.place().is_some())
    }
}

impl Fused {
    /// Takes the prologue that is on offer, if it is elementwise, its inputs are at most `room`, and
    /// none of them lies across the grain of the array that it makes.
    pub(super) fn prologue(lowering: &mut Lowering<'_>, room: usize) -> Result<Option<Self>> {
        let can_run = can_run(lowering, room);
        let wanted = |work: &Work| {
            let out = work.output();
            let grain = (0..out.shape().len()).rfind(|&axis| out.view().strides()[axis] == 1);
            let is_along = |input: &Operand| {
                let step = |axis| input.broadcast_to(out.shape()).map(|it| it.stride(axis));
                grain.is_none_or(|it| step(it).is_ok_and(|it| it.unsigned_abs() <= VECTOR))
            };
            can_run(work, &mut work.inputs().iter()) && work.inputs().iter().all(is_along)
        };
        let Some(work @ Work { recipe: Some(recipe), .. }) = lowering.take_prologue(wanted) else {
            return Ok(None);
        };
        let operands = work.inputs().iter().map(|input| input.broadcast_to(work.output().shape()));
        Ok(Some(Self { recipe: recipe.clone(), operands: operands.collect::<Result<_>>()? }))
    }

    /// Takes the epilogue that is on offer for `out`, if its other inputs are at most `room`.
    pub(super) fn epilogue(
        lowering: &mut Lowering<'_>,
        out: &Operand,
        room: usize,
    ) -> Result<Option<Self>> {
        let is_result = |input: &Operand| {
            (input.dtype(), input.shape(), input.place()) == (out.dtype(), out.shape(), out.place())
                && (0..out.shape().len()).all(|axis| input.stride(axis) == out.stride(axis))
        };
        let can_run = can_run(lowering, room);
        let wanted = |work: &Work| {
            out.place().is_some()
                && is_result(work.output())
                && can_run(work, &mut work.inputs().iter().filter(|input| !is_result(input)))
        };
        let Some(work @ Work { recipe: Some(own), .. }) = lowering.take_epilogue(wanted) else {
            return Ok(None);
        };
        let others = work.inputs().iter().filter(|input| !is_result(input));
        let mut recipe = Recipe::new([out].into_iter().chain(others.clone()).map(Operand::dtype));
        let mut next = 1..;
        let inputs =
            work.inputs().iter().map(|it| if is_result(it) { Some(0) } else { next.next() });
        recipe.outputs = recipe.append(own, inputs.flatten().collect());
        let operands = others.map(|other| other.broadcast_to(out.shape()));
        Ok(Some(Self { recipe, operands: operands.collect::<Result<_>>()? }))
    }

    /// The same over other views of its operands.
    pub(super) fn map(self, view: impl Fn(&Operand) -> Result<Operand>) -> Result<Self> {
        Ok(Self { operands: self.operands.iter().map(view).collect::<Result<_>>()?, ..self })
    }

    /// The step of the `k`-th operand along an axis, or zero if there are not so many.
    pub(super) fn stride(&self, k: usize, axis: usize) -> isize {
        self.operands.get(k).map_or(0, |operand| operand.stride(axis))
    }

    /// For a kernel that takes one element at a time, or else runs of four `along` an axis.
    pub(super) fn steps(&self, lowering: &mut Lowering<'_>, along: Option<usize>) -> Steps {
        let mut lie = |operand: &Operand, along: usize| {
            let mut across = (0..operand.shape().len()).filter(|&axis| axis != along);
            let is_packed = (operand.dtype().size(), operand.stride(along)) == (4, 4)
                && operand.stays_aligned(VECTOR)
                && across.all(|axis| operand.stride(axis).unsigned_abs().is_multiple_of(VECTOR));
            match (lowering.holds("fused vectors", is_packed), operand.stride(along)) {
                (true, _) => Lie::Packed,
                (_, 0) => Lie::Repeated,
                _ => Lie::Strided,
            }
        };
        let lies = self.operands.iter().map(|it| along.map_or(Lie::Strided, |axis| lie(it, axis)));
        Steps { recipe: self.recipe.clone(), lies: lies.collect() }
    }

    /// `read_starts`. Where there is no operand it has the address of `any`.
    pub(super) fn record(&self, task: &mut Task, any: &Operand) {
        (0..MOST_OPERANDS).for_each(|k| _ = task.address(self.operands.get(k).unwrap_or(any)));
    }
}

impl Steps {
    /// Another recipe over the same operands.
    pub(super) fn with_recipe(&self, recipe: Recipe) -> Self {
        Self { recipe, lies: self.lies.clone() }
    }

    /// WGSL for `fn <function>(starts, offsets, steps, own) -> bits`, which runs the recipe over a run
    /// of four elements or of one. `steps` lead from a run to the next, and `own` is the kernel's result.
    pub(super) fn wgsl(&self, function: &str, in_fours: bool) -> String {
        let (run, own) =
            (if in_fours { RUN } else { 1 }, self.recipe.inputs.len() - self.lies.len());
        let (mut body, mut inputs) = (String::new(), vec![Vec::new(); run]);
        for (n, inputs) in inputs.iter_mut().enumerate().filter(|_| own > 0) {
            inputs.push(format!("own[{n}]"));
        }
        for (k, (lie, dtype)) in self.lies.iter().zip(&self.recipe.inputs[own..]).enumerate() {
            let (size, start) = (dtype.size(), format!("plus(starts[{k}], offsets[{k}])"));
            let _ = match lie {
                Lie::Packed => writeln!(body, "    let in{k} = load_quad({start});"),
                Lie::Repeated => writeln!(body, "    let in{k} = load_bytes{size}({start});"),
                Lie::Strided => writeln!(body, "    let step{k} = u32(i32(steps[{k}]) / {run});"),
            };
            for (n, inputs) in inputs.iter_mut().enumerate() {
                inputs.push(match lie {
                    Lie::Packed => format!("vec2(in{k}[{n}], 0u)"),
                    Lie::Repeated => format!("in{k}"),
                    Lie::Strided => format!("load_bytes{size}(plus({start}, {n}u * step{k}))"),
                });
            }
        }
        let results = inputs.iter().map(|it| format!("{function}_recipe({})[0]", it.join(", ")));
        let bits = format!("array<vec2<u32>, {run}>");
        format!(
            "fn {function}(starts: Starts, offsets: vec4<u32>, steps: vec4<u32>, own: {bits}) -> {bits} {{\n\
             {body}    return array({});\n}}\n{}",
            results.collect::<Vec<_>>().join(", "),
            self.recipe.function(&format!("{function}_recipe")),
        )
    }
}
