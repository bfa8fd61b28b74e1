//! Runs a program of cheap float32 steps with the latest result held in registers.
//!
//! A step over a tile loads and stores every element, which for an addition is most of its cost, and
//! memory stands idle meanwhile. Here a block of elements goes through all the steps before the next
//! is read, and only the results that are needed again are stored.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{MaybeUninit, transmute};

use ndkeel_ops::Op;
use ndkeel_ops::formula::{Body, Formula, Visitor};

use crate::loops::{FloatLane, Loop};
use crate::simd::{Isa, Level, Register as Vector, Simd, cache, multiversion};

/// The elements that are held: half of the registers, and enough to outweigh choosing a step.
pub(super) const BLOCK: usize = 64;
const WIDTH: usize = size_of::<Vector>() / size_of::<f32>();
/// Of a vector type, or the compiler would carry the block from step to step as single numbers.
type Held = [Vector; BLOCK / WIDTH];

/// The most steps in such a program.
pub(super) const MOST_STEPS: usize = 32;

/// Runs the steps over whole blocks of a run, given the address of each value.
pub(super) type Runner = unsafe fn(&[LoopCall], &[MaybeUninit<*mut u8>; 256], usize);

/// Where a formula's held operand is, and what its other one is. For `axpy` these are the last two,
/// and the first is a number.
#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    BeforeRun,
    BeforeNumber,
    AfterRun,
    AfterNumber,
}

/// Defines a code for each op and form. With them all in one `match`, choosing is a single jump.
macro_rules! codes {
    ($($op:ident: $($code:ident $form:ident),*;)*) => {
        #[derive(Clone, Copy)]
        enum Code { Load, Keep, Stream, $($($code,)*)* }

        impl Code {
            fn of(op: Op, form: Pairing) -> Option<Self> {
                match (op, form) {
                    $($((Op::$op, Pairing::$form) => Some(Self::$code),)*)*
                    _ => None,
                }
            }
        }

        const fn is_cheap(op: Op) -> bool {
            matches!(op, $(Op::$op)|*)
        }

        #[inline(always)]
        unsafe fn perform<S: Simd>(held: &mut Held, bound: &Bound, at: usize) {
            let (run, level) = (bound.place.wrapping_add(at), PhantomData::<S>);
            // SAFETY: the promise of `run`.
            unsafe {
                match bound.code {
                    Code::Load => {
                        cache::look_ahead(run, BLOCK);
                        *held = run.cast::<Held>().read_unaligned();
                    }
                    Code::Keep => run.cast::<Held>().write_unaligned(*held),
                    Code::Stream => {
                        let block = transmute::<Held, [f32; BLOCK]>(*held);
                        cache::store::<S, _>(run.cast(), block, cache::STREAMED);
                    }
                    $($(Code::$code => {
                        let apply = Apply { held, form: Pairing::$form, bound, at, level };
                        Formula::of(Op::$op).unwrap_unchecked().visit_float(apply);
                    })*)*
                }
            }
        }
    };
}

// Where the order of the operands makes no difference, the held one comes first.
codes! {
    ADD: Add BeforeRun, AddNumber BeforeNumber;
    MULTIPLY: Multiply BeforeRun, MultiplyNumber BeforeNumber;
    SUBTRACT: Less BeforeRun, LessNumber BeforeNumber, From AfterRun, FromNumber AfterNumber;
    DIVIDE: Over BeforeRun, OverNumber BeforeNumber, Under AfterRun, UnderNumber AfterNumber;
    MAXIMUM: Maximum BeforeRun, MaximumNumber BeforeNumber, MaximumAfter AfterRun;
    MINIMUM: Minimum BeforeRun, MinimumNumber BeforeNumber, MinimumAfter AfterRun;
    AXPY: AxpyOfX BeforeRun, AxpyOfY AfterRun;
    ABS: Abs BeforeRun;
    NEGATIVE: Negative BeforeRun;
    RELU: Relu BeforeRun;
    SQUARE: Square BeforeRun;
    SQRT: Sqrt BeforeRun;
    RSQRT: Rsqrt BeforeRun;
}

/// One call of a loop. Its operands and result are named by their numbers.
#[derive(Clone, Copy)]
pub(super) struct LoopCall {
    pub(super) run: Loop,
    pub(super) from: [u8; 3],
    pub(super) to: u8,
    /// The mask of operands that are the same throughout a run.
    pub(super) repeated: u8,
    /// Whether the result is too, and so is computed only once.
    pub(super) once: bool,
    /// Where in scratch memory the result goes, unless it is an output.
    pub(super) tile: Option<u32>,
    /// Whether the result is an output that no step reads, and is written past the cache.
    pub(super) streamed: bool,
    pub(super) ahead: Ahead,
    pub(super) instruction: Option<Instruction>,
}

/// What to prefetch before a step, counted from the start of a stream's current run.
#[derive(Clone, Copy, Default)]
pub(super) struct Ahead {
    pub(super) stream: u8,
    pub(super) bytes: [u16; 2],
}

/// A step as this module sees it.
#[derive(Clone, Copy, Default)]
pub(super) struct Instruction {
    /// A move has neither.
    formula: Option<Formula>,
    code: Option<Code>,
    /// The value to hold first, unless that is the last step's result.
    load: Option<u8>,
    other: u8,
    keep: bool,
}

/// A code with its addresses in one run.
struct Bound {
    code: Code,
    place: *mut f32,
    factor: *const f32,
}

impl Instruction {
    /// A move of float32.
    pub(super) fn moving() -> Self {
        Self::default()
    }

    /// A formula of float32, if it can be one.
    pub(super) fn of(formula: Formula) -> Option<Self> {
        is_cheap(formula.op()).then(|| Self { formula: Some(formula), ..Self::default() })
    }
}

/// Whether the steps are likely to [`compile`].
pub(super) fn suits(level: Level, steps: &[LoopCall]) -> bool {
    level.isa() != Isa::Portable
        && (2..=MOST_STEPS).contains(&steps.len())
        && steps.iter().all(|step| step.instruction.is_some())
}

/// Completes the steps' instructions and gives their runner, if they all can have one.
pub(super) fn compile(level: Level, steps: &mut [LoopCall]) -> Option<Runner> {
    if !suits(level, steps) {
        return None;
    }
    for n in 0..steps.len() {
        let LoopCall { from, repeated, tile, .. } = steps[n];
        let (mut own, latest) = (steps[n].instruction?, n.checked_sub(1).map(|n| steps[n].to));
        let (arity, is_number) =
            (own.formula.map_or(1, Formula::arity), |k| repeated >> k & 1 == 1);
        let (first, last) = (arity.saturating_sub(2), arity - 1);
        let held = if is_number(first) || latest == Some(from[last]) { last } else { first };
        let other = first + last - held;
        if is_number(held) || arity == 3 && !is_number(0) {
            return None;
        }
        if let Some(op) = own.formula.map(Formula::op) {
            let form =
                match (held == first || matches!(op, Op::ADD | Op::MULTIPLY), is_number(other)) {
                    (true, false) => Pairing::BeforeRun,
                    (true, true) => Pairing::BeforeNumber,
                    (false, false) => Pairing::AfterRun,
                    (false, true) => Pairing::AfterNumber,
                };
            own.code = Some(Code::of(op, form)?);
        }
        own.load = Some(from[held]).filter(|&value| latest != Some(value));
        (own.other, own.keep) = (from[other], tile.is_none());
        steps[n].instruction = Some(own);
        let reads = [own.load, (arity > 1).then_some(own.other)];
        for earlier in steps[..n].iter_mut().filter(|it| reads.contains(&Some(it.to))) {
            earlier.instruction.as_mut()?.keep = true;
        }
    }
    Some(run(level))
}

multiversion! { narrow
    unsafe fn run<S>(steps: &[LoopCall], places: &[MaybeUninit<*mut u8>; 256], len: usize) {
        if const { !S::VECTORS } {
            unreachable!("it has no such programs");
        } else {
            let (mut program, mut count) = ([const { MaybeUninit::uninit() }; 3 * MOST_STEPS], 0);
            // SAFETY: every step has an instruction, and every value a place with room for `len`
            // elements or, if it is a number, for one.
            unsafe {
                let place = |value: u8| places[usize::from(value)].assume_init().cast::<f32>();
                for step in steps {
                    let Instruction { code, load, other, keep, .. } = step.instruction.unwrap_unchecked();
                    let mut push = |code, value| {
                        program[count].write(Bound { code, place: place(value), factor: place(step.from[0]) });
                        count += 1;
                    };
                    load.into_iter().for_each(|value| push(Code::Load, value));
                    code.into_iter().for_each(|code| push(code, other));
                    if keep {
                        push(if step.streamed { Code::Stream } else { Code::Keep }, step.to);
                    }
                }
                let (program, mut held) = (program[..count].assume_init_ref(), std::mem::zeroed());
                for at in (0..len).step_by(BLOCK) {
                    for bound in program {
                        perform::<S>(&mut held, bound, at);
                    }
                }
            }
        }
    }
}

struct Apply<'a, S> {
    held: &'a mut Held,
    form: Pairing,
    bound: &'a Bound,
    at: usize,
    level: PhantomData<S>,
}

impl<S: Simd> Visitor<FloatLane<S, f32>> for Apply<'_, S> {
    type Output = ();

    #[inline(always)]
    fn visit<B: Body<FloatLane<S, f32>>>(self) {
        let first = matches!(self.form, Pairing::BeforeRun | Pairing::BeforeNumber);
        let number = matches!(self.form, Pairing::BeforeNumber | Pairing::AfterNumber);
        if const { is_cheap(B::OP) } {
            // SAFETY: only `perform` makes one, for addresses that `run` vouches for.
            unsafe {
                for (n, vector) in self.held.iter_mut().enumerate() {
                    let mut lanes = transmute::<Vector, [f32; WIDTH]>(*vector);
                    for (lane, value) in lanes.iter_mut().enumerate() {
                        let at = if number { 0 } else { self.at + n * WIDTH + lane };
                        let other = if B::ARITY > 1 { *self.bound.place.add(at) } else { *value };
                        let [a, b] = if first { [*value, other] } else { [other, *value] };
                        let [a, b, c] =
                            if B::ARITY == 3 { [*self.bound.factor, a, b] } else { [a, b, b] };
                        let new = |value| FloatLane::new(value, false);
                        *value = B::eval([new(a), new(b), new(c)]).value;
                    }
                    *vector = transmute::<[f32; WIDTH], Vector>(lanes);
                }
            }
        }
    }
}
