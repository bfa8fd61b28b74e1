//! What becomes of a finished sum: the bias, the rounding to the output's dtype, and any
//! elementwise job that follows, all as one recipe whose first input is the sum.

use ndkeel_core::Result;
use ndkeel_ops::Op;
use ndkeel_ops::formula::Formula;
use smallvec::SmallVec;

use crate::kernels::fused::{Fused, MOST_OPERANDS};
use crate::lower::{Lowering, Operand};
use crate::wgsl::{Operation, Recipe};

pub(super) struct LastStep {
    pub(super) recipe: Recipe,
    /// The output and then the recipe's other inputs, all of one shape.
    pub(super) operands: SmallVec<[Operand; MOST_OPERANDS]>,
}

impl LastStep {
    /// The sum is multiplied by any `unit`, and then any `bias` is added. Both broadcast to the output.
    pub(super) fn new(out: &Operand, [unit, bias]: [Option<&Operand>; 2]) -> Result<Self> {
        let wide = out.dtype().compute();
        let steps = [unit.map(|it| (Op::MULTIPLY, it)), bias.map(|it| (Op::ADD, it))];
        let dtypes = steps.iter().flatten().map(|step| step.1.dtype());
        let mut recipe = Recipe::new([wide].into_iter().chain(dtypes));
        let (mut operands, mut sum) = (SmallVec::from_iter([out.clone()]), 0);
        for (op, operand) in steps.into_iter().flatten() {
            let formula = Formula::of(op).expect("the op is elementwise");
            let widened = recipe.push(Operation::Cast, &[operands.len() as u16], wide);
            sum = recipe.push(Operation::Map(formula), &[sum, widened], wide);
            operands.push(operand.broadcast_to(out.shape())?);
        }
        let rounded = recipe.push(Operation::Cast, &[sum], out.dtype());
        recipe.outputs.push(rounded);
        Ok(Self { recipe, operands })
    }

    /// Takes in the epilogue that is on offer, if all its operands can be bound as they are.
    pub(super) fn take_epilogue(&mut self, lowering: &mut Lowering<'_>) -> Result<()> {
        if self.operands.iter().any(|operand| operand.place().is_none()) {
            return Ok(());
        }
        let room = MOST_OPERANDS - self.operands.len();
        let Some(epilogue) = Fused::epilogue(lowering, &self.operands[0], room)? else {
            return Ok(());
        };
        let (own, others) = (self.recipe.inputs.len() as u16, &epilogue.recipe.inputs[1..]);
        let mut fused = Recipe::new(self.recipe.inputs.iter().chain(others).copied());
        let sum = fused.append(&self.recipe, (0..own).collect());
        let inputs = sum.into_iter().chain((own..).take(others.len())).collect();
        fused.outputs = fused.append(&epilogue.recipe, inputs);
        self.recipe = fused;
        self.operands.extend(epilogue.operands);
        Ok(())
    }

    pub(super) fn operands_with(&self, factors: [Operand; 2]) -> SmallVec<[Operand; 4]> {
        self.operands.iter().cloned().chain(factors).collect()
    }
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
