//! A weight times a few rows, as in decoding. It is bound by memory, so each weight is read once, in
//! vectors.
//!
//! A workgroup puts a stretch of `x` in its memory, computing it on the way if it has a first step.
//! A team of its lanes then takes four rows of the weight, and each lane a unit of each at a time.

use ndkeel_core::{DType, Result};
use ndkeel_ops::Action;

use super::contraction::{Axis, Contraction, OUTPUT, Role, is_packed};
use super::last_step;
use crate::kernels::fused::{Fused, MOST_OPERANDS, Steps};
use crate::kernels::quantized::{UNIT, Units};
use crate::kernels::teams::countable;
use crate::lower::{Kernel, Lowering, Operand, VECTOR, Walk, Work};
use crate::wgsl::{Operation, Recipe, Shader, Stores, name, switch};

pub(super) const LANES: usize = 256;
/// The rows of the weight that a team has.
const ROWS: usize = 4;
/// The words of `x` in a workgroup's memory.
const STAGED: usize = 2048;
/// Teams are no larger than gives this many workgroups, since each workgroup stages all of `x`.
const ENOUGH_GROUPS: usize = 256;
/// A smaller team would not read whole lines of a cache.
const SMALLEST_TEAM: usize = 16;
/// With fewer rows of floats than this, most teams would have none.
const FEWEST_COLUMNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Weights {
    /// A unit is 16 bytes.
    Floats(DType),
    Blocks(Units),
    /// Each unit of `x` is rounded to bytes, which multiply the codes four at a time.
    Integers(Units),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Matvec {
    weights: Weights,
    first: Steps,
    /// What gives the weight of an RMS norm, if `x` goes through one.
    norm: Option<Steps>,
    recipe: Recipe,
    /// Whether each four elements of the output are one vector.
    packed: bool,
    subgroups: bool,
}

/// What makes `x`, as float32.
pub(super) struct FirstStep {
    /// Its operands have the shape of the first factor.
    values: Fused,
    /// For an RMS norm of those values: its weight from the same operands, and its `eps`.
    norm: Option<(Recipe, f64)>,
}

/// A recipe that gives one of its inputs as float32.
fn widening(inputs: &[Operand], input: u16) -> Recipe {
    let mut recipe = Recipe::new(inputs.iter().map(Operand::dtype));
    let wide = recipe.push(Operation::Cast, &[input], DType::F32);
    recipe.outputs.push(wide);
    recipe
}

impl FirstStep {
    /// It only loads the first factor.
    pub(super) fn plain(contraction: &Contraction<'_>) -> Self {
        let operands: smallvec::SmallVec<_> =
            [contraction.factors[0].clone()].into_iter().collect();
        Self { values: Fused { recipe: widening(&operands, 0), operands }, norm: None }
    }

    /// Takes the prologue that is on offer, if its inputs can be bound beside the weight and the
    /// `last` step's operands.
    pub(super) fn take(
        lowering: &mut Lowering<'_>,
        contraction: &Contraction<'_>,
        last: usize,
    ) -> Result<Option<Self>> {
        let (room, shape) =
            (lowering.capabilities().slabs - last - 1, contraction.factors[0].shape());
        let spread = |it: &Operand| it.expand_dims(it.shape().len() - 1)?.broadcast_to(shape);
        let is_norm = |work: &Work| {
            matches!(work.action, Action::RmsNorm { .. })
                && work.output().dtype() == DType::F32
                && work.inputs().len() <= room
                && work.inputs().iter().all(|input| input.place().is_some())
        };
        if let Some(work @ Work { action: Action::RmsNorm { eps }, .. }) =
            lowering.take_prologue(is_norm)
        {
            let operands = work.inputs().iter().map(spread).collect::<Result<_>>()?;
            let values = Fused { recipe: widening(work.inputs(), 0), operands };
            return Ok(Some(Self { values, norm: Some((widening(work.inputs(), 1), *eps)) }));
        }
        let Some(mut values) = Fused::prologue(lowering, room)? else { return Ok(None) };
        let recipe = &mut values.recipe;
        recipe.outputs[0] = recipe.push(Operation::Cast, &[recipe.outputs[0]], DType::F32);
        Ok(Some(Self { values: values.map(spread)?, norm: None }))
    }
}

/// Whether the second factor is one matrix, whose rows are blocks or aligned vectors of floats.
pub(super) fn can_run(contraction: &Contraction<'_>) -> bool {
    let (weight, sizes) = (contraction.factors[1], contraction.sizes());
    let size = weight.dtype().size();
    let is_vectors = || {
        weight.dtype().compute() == DType::F32
            && !weight.freedom.matters()
            && weight.is_aligned(VECTOR)
            && contraction.terms[0].strides[1] == size as isize
            && (sizes.terms * size).is_multiple_of(VECTOR)
            && contraction
                .outputs
                .iter()
                .all(|it| it.strides[1].unsigned_abs().is_multiple_of(VECTOR))
            && sizes.columns >= FEWEST_COLUMNS
    };
    contraction.format.is_some() || contraction.image.is_none() && sizes.batch == 1 && is_vectors()
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    contraction: &Contraction<'_>,
    first: Option<&FirstStep>,
    (recipe, last): (&Recipe, &[Operand]),
) -> Result<()> {
    let (plain, sizes) = (FirstStep::plain(contraction), contraction.sizes());
    let first = first.unwrap_or(&plain);
    let kernel = Matvec::new(lowering, contraction, first, (recipe, last));
    let (unit, stage) = (kernel.weights.unit(), kernel.weights.stage());
    let largest = 1 << (sizes.terms.min(stage) / unit).clamp(1, LANES).ilog2();
    let filling = (ENOUGH_GROUPS * LANES * ROWS).div_ceil(sizes.rows * sizes.columns);
    let team = filling.next_power_of_two().max(SMALLEST_TEAM).min(largest);
    let groups = countable(sizes.columns.div_ceil(ROWS * LANES / team) * sizes.rows)?;

    let [rows, columns, _] = contraction.output_walks(last);
    let own = |axis: &Axis| if axis.role() == Role::Row { axis.extent } else { 1 };
    let shape: Vec<_> = contraction.outputs.iter().map(own).collect();
    let inputs = Walk::new(&shape, MOST_OPERANDS, |k, axis| first.values.stride(k, axis));
    let staging = sizes.terms.div_ceil(LANES) * first.values.recipe.accesses();
    let task = lowering.task(kernel, groups);
    task.effort(LANES, staging + sizes.terms.div_ceil(team * unit) * ROWS * unit.min(12));
    // The first factor may be only a name for what the first step makes.
    let bound = Contraction { factors: [contraction.factors[1]; 2], ..contraction.clone() };
    bound.record(task, last).word(sizes.rows).word(sizes.columns).word(sizes.terms).word(team);
    task.number(first.norm.as_ref().map_or(0.0, |norm| norm.1), DType::F32);
    task.walk(&rows).walk(&columns).walk(&inputs);
    first.values.record(task, &last[0]);
    (0..MOST_OPERANDS).for_each(|k| _ = task.signed(4 * first.values.stride(k, shape.len())));
    Ok(())
}

impl Weights {
    /// The weights of one row that a lane takes at a time.
    fn unit(self) -> usize {
        if let Self::Floats(dtype) = self { VECTOR / dtype.size() } else { UNIT }
    }

    /// The elements of `x` that a workgroup holds at a time.
    fn stage(self) -> usize {
        if matches!(self, Self::Integers(_)) { 4 * STAGED } else { STAGED }
    }
}

impl Matvec {
    pub(super) fn new(
        lowering: &mut Lowering<'_>,
        contraction: &Contraction<'_>,
        FirstStep { values, norm }: &FirstStep,
        (recipe, last): (&Recipe, &[Operand]),
    ) -> Self {
        let (capabilities, weight) = (lowering.capabilities(), contraction.factors[1]);
        let weights = match contraction.format.map(|format| Units::of(weight, format)) {
            Some(units) if capabilities.integer_dots => Weights::Integers(units),
            Some(units) => Weights::Blocks(units),
            None => Weights::Floats(weight.dtype()),
        };
        let [rows, columns, batch] = contraction.output_walks(last);
        let packed =
            last[0].dtype().size() == 4 && is_packed(&last[0], OUTPUT, [&columns, &rows, &batch]);
        let first = values.steps(lowering, Some(contraction.outputs.len()));
        Self {
            weights,
            norm: norm.as_ref().map(|(recipe, _)| first.with_recipe(recipe.clone())),
            first,
            recipe: recipe.clone(),
            packed: lowering.holds("packed matvec", packed),
            subgroups: capabilities.subgroups,
        }
    }

    fn output(&self) -> DType {
        self.recipe.dtype(self.recipe.outputs[0])
    }

    fn stores(&self) -> Stores {
        if self.packed { Stores::Quads } else { Stores::of(self.output()) }
    }

    /// Its functions, with `number` at the end of their names.
    fn functions(&self, number: usize) -> String {
        let suffix = number.to_string();
        let floats = |weights: &str| [include_str!("floats.wgsl"), weights].concat();
        let products = match self.weights {
            Weights::Integers(units) => {
                let text = include_str!("integers.wgsl");
                text.replace("$MINIMA", &units.has_minimum().to_string()) + &units.decoder(&suffix)
            }
            Weights::Blocks(units) => floats(include_str!("blocks.wgsl")) + &units.decoder(&suffix),
            Weights::Floats(dtype) => {
                floats(include_str!("vectors.wgsl")).replace("$WEIGHT", name(dtype))
            }
        };
        let (keep, store) = match self.packed {
            true => (
                "words = vec4(words.yzw, bits.x);".to_owned(),
                "store_quad(plus(problem.last[0], base.x + walk_offset(columns, 4u, column)), words);",
            ),
            false => {
                let size = self.output().size();
                (format!("store_bytes{size}(plus(problem.last[0], offsets.x), bits);"), "")
            }
        };
        let own = (include_str!("case.wgsl").to_owned() + &products)
            .replace("$UNIT", &self.weights.unit().to_string())
            .replace("$STAGE", &self.weights.stage().to_string())
            .replace("$HAS_NORM", &self.norm.is_some().to_string())
            .replace("$STORE_ONE", &keep)
            .replace("$STORE_FOUR", store)
            .replace("$GAINS", if self.norm.is_some() { "gains$N" } else { "first_step$N" })
            .replace("$N", &suffix);
        let gains = self.norm.iter().map(|norm| norm.wgsl(&format!("gains{number}"), true));
        own + &self.first.wgsl(&format!("first_step{number}"), true)
            + &gains.collect::<String>()
            + &last_step::wgsl(&self.recipe, &format!("last_step{number}"))
    }
}

impl Kernel for Matvec {
    /// The projections of one layer often differ in their formats.
    fn clan(&self) -> Option<u32> {
        Some(self.stores() as u32)
    }

    fn shader(cases: &[&Self]) -> Shader {
        let calls =
            (0..cases.len()).map(|number| format!("matvec{number}(task, group, lane, width);"));
        let functions = cases.iter().enumerate().map(|(number, case)| case.functions(number));
        let lanes = match cases[0].subgroups {
            true => include_str!("subgroups.wgsl"),
            false => include_str!("lanes.wgsl"),
        };
        let frame = [include_str!("../problem.wgsl"), include_str!("frame.wgsl"), lanes].concat();
        Shader::new(frame + &functions.collect::<String>(), LANES, cases[0].stores())
            .with("$CALLS", switch("case_of(task)", calls))
    }
}
