//! An elementwise job as a short straight-line program, so that a backend has one path for a single
//! op and for a fused chain.

use ndkeel_core::DType;
use ndkeel_ops::formula::Formula;
use ndkeel_ops::{Action, Op};

use crate::Job;

/// The program that gives one element of each output from one element of each input.
///
/// Values are numbered: first the job's inputs, then each step's result. Every step rounds to its
/// dtype, as it would on its own. An output may be an input, so all loads come before any store.
#[derive(Clone, Copy, Debug)]
pub struct Chain<'a> {
    /// The steps of a job that was not fused, and how many there are.
    own: ([i64; 4], usize),
    fused: &'a [i64],
    stores: &'a [i64],
}

impl<'a> Chain<'a> {
    /// The most steps that the planner puts in a chain.
    #[doc(hidden)]
    pub const MAX_STEPS: usize = 32;

    #[inline]
    pub(crate) fn of(job: &Job<'a>) -> Option<Self> {
        if job.op == Op::FUSED {
            let mut lists = job.args.int_arrays().iter();
            return Some(Self { own: ([0; 4], 0), fused: lists.next()?, stores: lists.next()? });
        }
        if !job.action.is_elementwise() {
            return None;
        }
        let (inputs, result) = (job.inputs(), job.output().dtype);
        let (mut steps, mut len) = ([0; 4], 0);
        let mut add = |op, dtype, result, operands| {
            (steps[len], len) = (Step { op, dtype, result, operands }.pack(), len + 1);
            (inputs.len() + len - 1) as u8
        };
        let last = if job.action == Action::Chain {
            // Half precision beside float32 numbers: widen, compute, and round once.
            let mut operands = [0, 1, 2];
            for (operand, _) in operands.iter_mut().zip(inputs).filter(|it| it.1.dtype == result) {
                *operand = add(Op::ASTYPE, result, DType::F32, [*operand, 0, 0]);
            }
            let wide = add(job.op, DType::F32, DType::F32, operands);
            add(Op::ASTYPE, DType::F32, result, [wide, 0, 0])
        } else {
            add(job.op, inputs[inputs.len() - 1].dtype, result, [0, 1, 2])
        };
        let stores = std::slice::from_ref(&[0, 1, 2, 3, 4, 5, 6][usize::from(last)]);
        Some(Self { own: (steps, len), fused: &[], stores })
    }

    /// The steps, in order. There is at least one.
    #[inline]
    pub fn steps(self) -> impl Iterator<Item = Step> + Clone + 'a {
        self.own.0.into_iter().take(self.own.1).chain(self.fused.iter().copied()).map(Step::unpack)
    }

    /// For each of the job's outputs, the number of the step's result that it gets.
    #[inline]
    pub fn stores(self) -> impl ExactSizeIterator<Item = usize> + Clone + 'a {
        self.stores.iter().map(|&value| value as usize)
    }
}

/// One op of a [`Chain`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub(crate) op: Op,
    pub(crate) dtype: DType,
    pub(crate) result: DType,
    pub(crate) operands: [u8; 3],
}

impl Step {
    /// The op that it came from.
    #[inline]
    pub fn op(self) -> Op {
        self.op
    }

    /// [`Action::Map`], [`Action::Select`] or [`Action::Cast`].
    #[inline]
    pub fn action(self) -> Action {
        let other = if self.op == Op::WHERE { Action::Select } else { Action::Cast };
        Formula::of(self.op).map_or(other, Action::Map)
    }

    /// The dtype of its operands, but for a selection's first, which is bool.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The dtype of its result.
    #[inline]
    pub fn result(self) -> DType {
        self.result
    }

    /// The numbers of the values that it reads.
    #[inline]
    pub fn operands(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        let arity = match self.action() {
            Action::Map(formula) => formula.arity(),
            Action::Select => 3,
            _ => 1,
        };
        self.operands.into_iter().take(arity).map(usize::from)
    }

    #[inline]
    pub(crate) fn pack(self) -> i64 {
        let ([x, y, z, _], [a, b, c]) = (self.op.code().to_le_bytes(), self.operands);
        i64::from_le_bytes([x, y, z, self.dtype.code(), self.result.code(), a, b, c])
    }

    #[inline]
    fn unpack(word: i64) -> Self {
        const PACKED: &str = "only `pack` makes steps";
        let [_, _, _, dtype, result, a, b, c] = word.to_le_bytes();
        let [dtype, result] = [dtype, result].map(|n| DType::from_code(n.into()).expect(PACKED));
        let op = Op::from_code(word as u64 & 0xff_ffff).expect(PACKED);
        Self { op, dtype, result, operands: [a, b, c] }
    }
}
