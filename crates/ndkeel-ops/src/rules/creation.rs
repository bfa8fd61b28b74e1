//! Rules of the ops that make a tensor from numbers, random ones included.

use ndkeel_core::{DType, Result, Scalar, ensure};

use super::{Resolved, Type, broadcasts_to, count, dtype_at, gives};
use crate::random::Distribution;
use crate::{Action, Args, Op};

pub(crate) fn asarray(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    gives(dtype_at(args, 0)?, inputs[0].shape, Action::Cast)
}

pub(crate) fn full(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    broadcasts_to("the value", inputs[0].shape, args.shape(0)?)?;
    gives(dtype_at(args, 0)?, args.shape(0)?, Action::Cast)
}

pub(crate) fn eye(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (n, dtype) = (count("n", args.index(0)?)?, dtype_at(args, 1)?);
    ensure!(inputs[0] == Type::new(dtype, &[]), DType, "the diagonal must be a 0-d {dtype}");
    gives(dtype, [n, n], Action::Band { low: 0, high: 0 })
}

pub(crate) fn arange(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (reals, dtype) = (args.reals(), dtype_at(args, 3)?);
    let [start, stop, step] = [reals[0], reals[1], reals[2]];
    ensure!(reals.iter().all(|x| x.is_finite()), Argument, "the bounds and step must be finite");
    ensure!(step != 0.0, Argument, "the step is zero");
    if reals.iter().zip(args.indices()).all(|(&real, &whole)| real == whole as f64) {
        let [start, stop, step] = [args.index(0)?, args.index(1)?, args.index(2)?];
        let len = if (start < stop) == (step > 0) { start.abs_diff(stop) } else { 0 };
        let len = len.div_ceil(step.unsigned_abs()) as usize;
        return gives(dtype, [len], Action::Count { start, step });
    }
    let len = ((stop - start) / step).ceil();
    gives(dtype, [len as usize], Action::Ramp { start, step, last: start + (len - 1.0) * step })
}

pub(crate) fn linspace(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (start, stop, num) = (args.real(0)?, args.real(1)?, count("num", args.index(0)?)?);
    let (step, last) =
        if num > 1 { ((stop - start) / (num - 1) as f64, stop) } else { (0.0, start) };
    gives(dtype_at(args, 1)?, [num], Action::Ramp { start, step, last })
}

fn random(args: Args<'_>, dtype: DType, distribution: Distribution) -> Result<Resolved> {
    gives(dtype, args.shape(0)?, Action::Random(distribution))
}

pub(crate) fn uniform(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let dtype = dtype_at(args, 0)?;
    ensure!(dtype.is_float(), DType, "takes floats, not {dtype}");
    let rounded = |x: f64, dtype| Scalar::from_bits(dtype, Scalar::from(x).to_bits(dtype)).to_f64();
    let (low, high) = (rounded(args.real(0)?, dtype), rounded(args.real(1)?, dtype));
    let span = rounded(high - low, dtype.compute());
    ensure!(span.is_finite() && span >= 0.0, Argument, "{low} to {high} is not a range of {dtype}");
    // The neighbour below: floats of one sign are ordered as their bits are.
    let bits = Scalar::from(if high == 0.0 { -0.0 } else { high }).to_bits(dtype);
    let top = Scalar::from_bits(dtype, if high > 0.0 { bits - 1 } else { bits + 1 }).to_f64();
    random(args, dtype, Distribution::Uniform { low, span, top: top.max(low) })
}

pub(crate) fn normal(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (mean, std) = (args.real(0)?, args.real(1)?);
    let valid = mean.is_finite() && std.is_finite() && std >= 0.0;
    ensure!(valid, Argument, "mean {mean} and std {std} describe no distribution");
    random(args, dtype_at(args, 0)?, Distribution::Normal { mean, std })
}

pub(crate) fn integers(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (low, high, dtype) = (args.index(0)?, args.index(1)?, dtype_at(args, 2)?);
    ensure!(low < high, Argument, "low ({low}) must be less than high ({high})");
    Scalar::from(low).to_bits_checked(dtype)?;
    Scalar::from(high - 1).to_bits_checked(dtype)?;
    random(args, dtype, Distribution::Integers { low, count: high.abs_diff(low) })
}

pub(crate) fn bernoulli(_: Op, _: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let p = args.real(0)?;
    ensure!((0.0..=1.0).contains(&p), Argument, "p ({p}) must lie between 0 and 1");
    let threshold = (p * (1u64 << 32) as f64).round() as u64;
    random(args, dtype_at(args, 0)?, Distribution::Bernoulli { threshold })
}
