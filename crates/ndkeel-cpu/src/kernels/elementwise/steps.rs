//! Assembles a program of loops, and decides where each of its values lives.

use ndkeel_core::{DType, Result, error};
use ndkeel_ops::formula::Formula;
use ndkeel_surface::Chain;
use smallvec::SmallVec;

use super::geometry::Geometry;
use super::registers::{self, Ahead, Instruction, LoopCall};
use super::tiled::{Access, Stream, Tiled};
use crate::kernels::kernel::NANOS_PER_BYTE;
use crate::loops::{self, LANES, Loop, Splat};
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;
use crate::simd::Level;
use crate::simd::cache::{LINE, UNCACHED};
use crate::simd::copy::copier;

/// The most inputs and outputs that a program may have together.
pub(crate) const MOST_OPERANDS: usize = 32;

/// The nanoseconds for an element of any step, and for one of an operand that is not contiguous.
const STEP_COST: f32 = 0.05;
const STAGING_COST: f32 = 0.4;

/// Values are numbered in a byte. Besides operands and steps, each half-precision value may be
/// widened once and each step's result narrowed, and each output may need a move.
const _: () = assert!(3 * MOST_OPERANDS + 3 * Chain::MAX_STEPS <= 256);

#[derive(Clone, Copy)]
struct Value {
    dtype: DType,
    /// The same number as float32, once a half-precision value has been widened.
    widened: Option<u8>,
    /// The last step that reads it.
    last_use: usize,
    /// Where it is kept: the value's own number, or that of the output that it is written to.
    home: u8,
    repeated: bool,
    /// Whether it is an output too large for any cache.
    uncached: bool,
    tile: Option<u32>,
}

/// The operands are the first values, and each step adds one.
pub(super) struct Assembler<'a> {
    level: Level,
    operands: &'a [Operand<'a>],
    inputs: usize,
    values: &'a mut SmallVec<[Value; 256]>,
    steps: &'a mut SmallVec<[LoopCall; 256]>,
    /// The nanoseconds of arithmetic for each element.
    weight: f32,
}

impl<'a> Assembler<'a> {
    /// Runs `build` on an assembler of `operands`, of which the first `inputs` are read and the
    /// rest are written. Its lists are several kilobytes, and stay in this frame.
    pub(super) fn with(
        level: Level,
        operands: &'a [Operand<'a>],
        inputs: usize,
        build: &mut dyn FnMut(&mut Assembler<'_>) -> Result<()>,
    ) -> Result<()> {
        let (values, steps) = (&mut SmallVec::new(), &mut SmallVec::new());
        let mut assembler = Assembler { level, operands, inputs, values, steps, weight: 0.0 };
        operands.iter().for_each(|operand| _ = assembler.value(operand.dtype));
        build(&mut assembler)
    }

    fn value(&mut self, dtype: DType) -> u8 {
        let home = self.values.len() as u8;
        self.values.push(Value {
            dtype,
            widened: None,
            last_use: 0,
            home,
            repeated: false,
            uncached: false,
            tile: None,
        });
        home
    }

    fn dtype(&self, value: u8) -> DType {
        self.values[usize::from(value)].dtype
    }

    fn emit(&mut self, run: Loop, operands: &[u8], result: DType) -> u8 {
        operands
            .iter()
            .for_each(|&from| self.values[usize::from(from)].last_use = self.steps.len());
        let from = std::array::from_fn(|n| operands[n.min(operands.len() - 1)]);
        let to = self.value(result);
        self.steps.push(LoopCall {
            run,
            from,
            to,
            repeated: 0,
            once: false,
            tile: None,
            streamed: false,
            ahead: Ahead::default(),
            instruction: None,
        });
        to
    }

    /// Lets the latest step run in registers, if it is of float32.
    fn allow(&mut self, instruction: Option<Instruction>, dtype: DType) {
        let latest = self.steps.len() - 1;
        self.steps[latest].instruction = instruction.filter(|_| dtype == DType::F32);
    }

    /// Applies a formula. Half precision goes through float32 and back.
    pub(super) fn map(&mut self, formula: Formula, operands: &[u8]) -> Result<u8> {
        let dtype = self.dtype(operands[0]);
        let run = loops::formula(self.level, formula, dtype.compute());
        let run =
            run.ok_or_else(|| error!(Unsupported, "the CPU has no {} for {dtype}", formula.op()))?;
        let wide: SmallVec<[u8; 3]> = operands.iter().map(|&operand| self.widen(operand)).collect();
        self.weight += loops::weight(formula.op(), dtype);
        let result =
            self.emit(run, &wide, if formula.is_test() { DType::Bool } else { dtype.compute() });
        self.allow(Instruction::of(formula), dtype);
        Ok(if formula.is_test() { result } else { self.narrow(result, dtype) })
    }

    pub(super) fn select(&mut self, operands: [u8; 3]) -> u8 {
        let dtype = self.dtype(operands[1]);
        self.emit(loops::selector(self.level, dtype.size()), &operands, dtype)
    }

    pub(super) fn cast(&mut self, value: u8, to: DType) -> u8 {
        self.emit(loops::converter(self.level, self.dtype(value), to), &[value], to)
    }

    /// The value in the dtype that it is computed in.
    pub(super) fn widen(&mut self, value: u8) -> u8 {
        let Value { dtype, widened, .. } = self.values[usize::from(value)];
        let wide = widened.unwrap_or_else(|| self.narrow(value, dtype.compute()));
        self.values[usize::from(value)].widened = Some(wide);
        wide
    }

    /// Casts, unless the value has that dtype already.
    pub(super) fn narrow(&mut self, value: u8, to: DType) -> u8 {
        if self.dtype(value) == to { value } else { self.cast(value, to) }
    }

    /// Makes the kernel that writes `results`, one for each output.
    pub(super) fn finish(
        &mut self,
        results: impl Iterator<Item = u8>,
        in_order: bool,
        kernel: &mut Tiled,
    ) {
        let lone = self.steps.len() == 1 || registers::suits(self.level, self.steps);
        let geometry = Geometry::new(self.operands, in_order, lone);
        kernel.reset(&geometry);
        let area = geometry.rows.size * geometry.columns.size;
        let run = if geometry.packed { area } else { geometry.columns.size };

        let mut each = self.weight + STEP_COST * self.steps.len() as f32;
        for (n, operand) in self.operands.iter().enumerate() {
            let (down, across) =
                (geometry.step(operand, geometry.down), geometry.step(operand, geometry.across));
            let size = operand.dtype.size();
            let flows = |step| {
                across == step
                    && (!geometry.packed || down == step * geometry.across.extent as isize)
            };
            let access = if flows(0) {
                let constant = operand.view.steps().all(|(_, step)| step == 0);
                let place = kernel.set_aside(size_of::<Splat>());
                if constant { Access::Constant(place) } else { Access::Repeated(place) }
            } else if flows(1) {
                Access::Direct
            } else if geometry.packed
                && !in_order
                && down == 0
                && geometry.outer.iter().all(|&span| geometry.step(operand, span) == 0)
            {
                Access::Pattern(copier(self.level, size), kernel.set_aside(area * size))
            } else {
                Access::Staged(copier(self.level, size), kernel.set_aside(area * size))
            };
            self.values[n].uncached = !in_order
                && matches!(access, Access::Direct)
                && operand.view.len() * size >= UNCACHED
                && self.operands[..self.inputs]
                    .iter()
                    .all(|input| input.start.0 != operand.start.0);
            each += match access {
                Access::Constant(_) | Access::Repeated(_) | Access::Pattern(..) => 0.0,
                Access::Staged(..) => STAGING_COST,
                _ => size as f32 * NANOS_PER_BYTE,
            };
            self.values[n].repeated = matches!(access, Access::Constant(_) | Access::Repeated(_));
            let outer = geometry.outer.iter().map(|&span| geometry.step(operand, span));
            kernel.add_stream(
                Stream { start: operand.start, down, across, size: size as isize, access },
                outer,
            );
        }
        kernel.inputs = self.inputs;
        kernel.cost = each * self.operands[self.inputs].view.len() as f32;

        for (output, result) in (self.inputs..).zip(results) {
            self.deliver(result, output);
        }
        let widest = self.values.iter().map(|value| value.dtype.size()).max().unwrap_or(1);
        self.place(run.max(LANES) * widest, kernel);
        kernel.streamed = kernel.steps.iter().any(|step| step.streamed);
        kernel.runner = registers::compile(self.level, &mut kernel.steps);
        kernel.look_ahead();
    }

    /// Has a value written to an output: by its own step, unless that would overwrite an input that
    /// a later step reads.
    fn deliver(&mut self, result: u8, output: usize) {
        let own_step = usize::from(result) - self.operands.len();
        let start = self.operands[output].start.0;
        let mut inputs = self.operands[..self.inputs].iter().zip(self.values.iter());
        let early =
            inputs.any(|(input, value)| input.start.0 == start && value.last_use > own_step);
        let Value { dtype, home, .. } = self.values[usize::from(result)];
        let taken = early || home != result;
        let written = if taken {
            let moved = self.emit(loops::mover(self.level, dtype.size()), &[result], dtype);
            self.allow(Some(Instruction::moving()), dtype);
            moved
        } else {
            result
        };
        self.values[usize::from(written)].home = output as u8;
    }

    /// Gives each intermediate a tile of `bytes`, which it hands on after its last use.
    fn place(&mut self, bytes: usize, kernel: &mut Tiled) {
        let mut free = SmallVec::<[u32; 32]>::new();
        for (number, mut step) in self.steps.iter().copied().enumerate() {
            let from = step.from.map(|from| self.values[usize::from(from)]);
            step.repeated = (0..3).map(|n| u8::from(from[n].repeated) << n).sum();
            let Value { home, last_use, .. } = self.values[usize::from(step.to)];
            step.streamed = self.values[usize::from(home)].uncached && last_use <= number;
            let result = &mut self.values[usize::from(step.to)];
            if result.home == step.to {
                // The extra line keeps tiles from sharing the low bits of their addresses.
                result.tile = Some(
                    free.pop()
                        .unwrap_or_else(|| kernel.set_aside(Scratch::room::<u8>(bytes) + LINE)),
                );
                result.repeated = step.repeated == 0b111;
            }
            (step.to, step.tile, step.once) = (result.home, result.tile, result.repeated);
            for operand in step.from {
                let value = &mut self.values[usize::from(operand)];
                free.extend(value.tile.take_if(|_| value.last_use == number));
            }
            step.from = from.map(|value| value.home);
            kernel.steps.push(step);
        }
    }
}
