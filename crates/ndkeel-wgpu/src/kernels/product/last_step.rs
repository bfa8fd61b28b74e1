//! What becomes of a finished sum: the bias, the rounding to the output's dtype, and any
//! elementwise job that follows, all as one recipe whose first input is the sum.

use ndkeel_core::Result;
use ndkeel_ops::Op;
use ndkeel_ops::formula::Formula;
use smallvec::SmallVec;

use crate::lower::{Lowering, Operand, Work};
use crate::wgsl::{Operation, Recipe};

/// The output and the recipe's other inputs, whose offsets a shader finds as one vector.
pub(super) const MOST_OPERANDS: usize = 4;

pub(super) struct LastStep {
    pub(super) recipe: Recipe,
    /// The output and then the recipe's other inputs, all of one shape.
    pub(super) operands: SmallVec<[Operand; MOST_OPERANDS]>,
}

impl LastStep {
    /// The bias broadcasts to the output.
    pub(super) fn new(out: &Operand, bias: Option<&Operand>) -> Result<Self> {
        let wide = out.dtype().compute();
        let mut recipe = Recipe::new([wide].into_iter().chain(bias.map(Operand::dtype)));
        let mut operands = SmallVec::from_iter([out.clone()]);
        let mut sum = 0;
        if let Some(bias) = bias {
            operands.push(bias.broadcast_to(out.shape())?);
            let add = Formula::of(Op::ADD).expect("add is elementwise");
            let widened = recipe.push(Operation::Cast, &[1], wide);
            sum = recipe.push(Operation::Map(add), &[sum, widened], wide);
        }
        let rounded = recipe.push(Operation::Cast, &[sum], out.dtype());
        recipe.outputs.push(rounded);
        Ok(Self { recipe, operands })
    }

    /// Takes in the epilogue that is on offer, if all its operands can be bound as they are.
    pub(super) fn take_epilogue(&mut self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (out, float64) = (self.operands[0].clone(), lowering.capabilities().float64);
        let is_sum = |input: &Operand| {
            (input.dtype(), input.shape(), input.place()) == (out.dtype(), out.shape(), out.place())
                && (0..out.shape().len()).all(|axis| input.stride(axis) == out.stride(axis))
        };
        let wanted = |work: &Work| {
            let others = work.inputs().iter().filter(|input| !is_sum(input));
            is_sum(work.output())
                && work.recipe.as_ref().is_some_and(|recipe| float64 || !recipe.needs_float64())
                && self.operands.len() + others.clone().count() <= MOST_OPERANDS
                && self.operands.iter().chain(others).all(|operand| operand.place().is_some())
        };
        let Some(work @ Work { recipe: Some(epilogue), .. }) = lowering.take_epilogue(wanted)
        else {
            return Ok(());
        };

        let others: Vec<_> = work.inputs().iter().filter(|input| !is_sum(input)).collect();
        let own = self.recipe.inputs.len() as u16;
        let dtypes = self.recipe.inputs.iter().copied().chain(others.iter().map(|it| it.dtype()));
        let mut fused = Recipe::new(dtypes);
        let sum = append(&mut fused, &self.recipe, (0..own).collect());
        let mut next = own..;
        let inputs =
            work.inputs().iter().map(|it| if is_sum(it) { Some(sum) } else { next.next() });
        let result = append(&mut fused, epilogue, inputs.flatten().collect());
        fused.outputs.push(result);
        self.recipe = fused;
        for other in others {
            self.operands.push(other.broadcast_to(out.shape())?);
        }
        Ok(())
    }

    pub(super) fn operands_with(&self, factors: [Operand; 2]) -> SmallVec<[Operand; 4]> {
        self.operands.iter().cloned().chain(factors).collect()
    }
}

/// Adds the steps of `other` with these registers as its inputs, and returns that of its output.
fn append(recipe: &mut Recipe, other: &Recipe, mut registers: Vec<u16>) -> u16 {
    for step in &other.steps {
        let operands = step.operands.map(|register| registers[usize::from(register)]);
        registers.push(recipe.push(step.kind, &operands, step.dtype));
    }
    registers[usize::from(other.outputs[0])]
}

/// WGSL for `fn <function>(problem, offsets, sum) -> bits`, which runs a recipe at the element
/// whose operands lie at `offsets`.
pub(super) fn wgsl(recipe: &Recipe, function: &str) -> String {
    let loads = recipe.inputs.iter().enumerate().skip(1).map(|(k, dtype)| {
        format!(", load_bytes{}(plus(problem.last[{k}], offsets[{k}]))", dtype.size())
    });
    format!(
        "fn {function}(problem: Problem, offsets: vec4<u32>, sum: vec2<u32>) -> vec2<u32> {{\n    \
         return {function}_recipe(sum{})[0];\n}}\n{}",
        loads.collect::<String>(),
        recipe.function(&format!("{function}_recipe")),
    )
}
