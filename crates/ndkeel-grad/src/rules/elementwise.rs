//! Records the gradients that stand beside the elementwise formulas, and that of `rope`.

use std::cell::RefCell;

use ndkeel::ops::formula::{Argument, Formula, Term, Tracer};
use ndkeel::{Op, Operand, Result, Runtime, Tensor, ops::Args};
use ndkeel_core::error;

use super::{Call, Gradients};
use crate::shapes::widened;

/// A term is a place among the results so far. An error is passed on to all that follow from it.
struct Recorder<'a>(&'a Runtime, RefCell<Vec<Result<Tensor>>>);

impl Recorder<'_> {
    fn push(&self, result: Result<Tensor>) -> usize {
        self.1.borrow_mut().push(result);
        self.1.borrow().len() - 1
    }

    fn get(&self, term: usize) -> Result<Tensor> {
        self.1.borrow()[term].clone()
    }
}

impl Tracer for Recorder<'_> {
    type Value = usize;

    fn apply(&self, op: Op, operands: &[Argument<usize>]) -> usize {
        let operand = |operand: &Argument<usize>| -> Result<Box<dyn Operand>> {
            Ok(match *operand {
                Argument::Value(term) => Box::new(self.get(term)?),
                Argument::Number(number) => Box::new(number),
            })
        };
        self.push(operands.iter().map(operand).collect::<Result<Vec<_>>>().and_then(|operands| {
            self.0.apply(op, &operands.iter().map(AsRef::as_ref).collect::<Vec<_>>(), Args::NONE)
        }))
    }
}

pub(super) fn formula(call: &Call<'_>, formula: Formula) -> Result<Gradients> {
    let recorder = Recorder(call.rt, RefCell::default());
    let term = |tensor: &Tensor| Term(&recorder, recorder.push(widened(tensor)));
    let (operands, y, g): (Vec<_>, _, _) =
        (call.inputs.iter().map(term).collect(), term(call.y), term(call.g));
    let gradient = |n| match formula.gradient(n, &operands, y, g) {
        Some(term) => recorder.get(term.1),
        None => Err(error!(Unsupported, "it has no rule")),
    };
    call.wanted.iter().enumerate().map(|(n, want)| want.then(|| gradient(n)).transpose()).collect()
}

pub(super) fn rope(call: &Call<'_>, interleaved: bool) -> Result<Gradients> {
    let (g, half) = (call.g, call.g.extent(-1)? / 2);
    let halves = |x: &Tensor| -> Result<[Tensor; 2]> {
        let x = widened(x)?;
        Ok(match interleaved {
            true => [x.slice(-1, Some(0), None, 2)?, x.slice(-1, Some(1), None, 2)?],
            false => [x.narrow(-1, 0, &half)?, x.narrow(-1, &half, &half)?],
        })
    };
    let turned = |sine: bool| {
        let ([a, b], [first, second]) = (halves(&call.inputs[0])?, halves(g)?);
        if sine { (second * a)? - (first * b)? } else { (first * a)? + (second * b)? }
    };
    let back = || g.rope(&call.inputs[1], &call.inputs[2].negative()?, interleaved);
    call.each([&back, &|| turned(false), &|| turned(true)])
}
