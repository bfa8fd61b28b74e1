//! The ops that make a tensor from numbers, random ones included.

use ndkeel_core::{DType, Extent, Result, Scalar, Whole, ensure};

use super::row::*;
use super::{Resolved, Type, broadcasts_to, count, dtype_at, gives};
use crate::random::Distribution;
use crate::{Action, Args, Op};

const DTYPE: Param = param("dtype", Kind::DType).or(L::Name("float32"));

rows! {
    /// A tensor from nested lists of numbers.
    Creation 0 ASARRAY "asarray": ANY, asarray, [param("values", Values), DTYPE];
    /// A tensor of zeros.
    Creation 1 ZEROS "zeros": ANY, full,
        [SHAPE, DTYPE, param("value", Fixed).or(L::Int(0))];
    /// A tensor of ones.
    Creation 2 ONES "ones": ANY, full,
        [SHAPE, DTYPE, param("value", Fixed).or(L::Int(1))];
    /// A tensor of one value.
    Creation 3 FULL "full": ANY, full, [SHAPE, param("fill_value", Operand), DTYPE];
    /// The identity matrix.
    Creation 4 EYE "eye": NUMBERS, eye,
        [param("n", Int), DTYPE, param("value", Fixed).or(L::Int(1))];
    /// From `start` in steps, up to but without `stop`.
    Creation 5 ARANGE "arange": NUMBERS, arange,
        [param("start", Number), param("stop", Number), param("step", Number).or(L::Int(1)),
         DTYPE];
    /// `num` evenly spaced values, with both ends.
    Creation 6 LINSPACE "linspace": FLOATS, linspace,
        [param("start", Real), param("stop", Real), param("num", Int), DTYPE];

    /// Uniform numbers from `low` up to but without `high`.
    Random 0 RANDOM_UNIFORM "random_uniform": FLOATS, uniform,
        [SHAPE, param("low", Real).or(L::Int(0)), param("high", Real).or(L::Int(1)), DTYPE];
    /// Normally distributed numbers.
    Random 1 RANDOM_NORMAL "random_normal": FLOATS, normal,
        [SHAPE, param("mean", Real).or(L::Int(0)), param("std", Real).or(L::Int(1)), DTYPE];
    /// Uniform integers from `low` up to but without `high`.
    Random 2 RANDOM_INTEGERS "random_integers": INTEGERS, integers,
        [SHAPE, param("low", Int), param("high", Int), param("dtype", Kind::DType).or(L::Name("int64"))];
    /// True, or 1, with chance `p`.
    Random 3 RANDOM_BERNOULLI "random_bernoulli": ANY, bernoulli,
        [SHAPE, param("p", Real), param("dtype", Kind::DType).or(L::Name("bool"))];
}

fn asarray<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    gives(dtype_at(args, 0)?, inputs[0].shape, Action::Cast)
}

fn full<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let shape = args.extents()?;
    broadcasts_to("the value", inputs[0].shape, &shape)?;
    gives(dtype_at(args, 0)?, shape, Action::Cast)
}

fn eye<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (n, dtype) = (count::<E>("n", args.size(0)?)?, dtype_at(args, 1)?);
    ensure!(inputs[0] == Type::new(dtype, &[]), DType, "the diagonal must be a 0-d {dtype}");
    gives(dtype, [n.clone(), n], Action::Band { low: 0, high: 0 })
}

fn arange<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (reals, dtype) = (args.reals(), dtype_at(args, 3)?);
    let [start, stop, step] = [reals[0], reals[1], reals[2]];
    ensure!(reals.iter().all(|x| x.is_finite()), Argument, "the bounds and step must be finite");
    ensure!(step != 0.0, Argument, "the step is zero");
    let distance = args.size::<E::Signed>(1)?.minus(&args.size(0)?);
    if distance.fixed().is_none() {
        let (step, whole) = (args.index(2)?, reals.iter().all(|x| x.fract() == 0.0));
        let plain = whole && args.size::<E::Signed>(2)?.is(step);
        ensure!(plain, Unsupported, "a free length needs whole numbers and a fixed step");
        let (distance, size) = (distance.times(&Whole::of(step.signum())), step.saturating_abs());
        let len = count::<E>("the length", distance.plus(&Whole::of(size - 1)).over(size))?;
        return gives(dtype, [len], Action::Count { start: args.index(0)?, step });
    }
    if reals.iter().zip(args.indices()).all(|(&real, &whole)| real == whole as f64) {
        let [start, stop, step] = [args.index(0)?, args.index(1)?, args.index(2)?];
        let len = if (start < stop) == (step > 0) { start.abs_diff(stop) } else { 0 };
        let len = E::of(len.div_ceil(step.unsigned_abs()).try_into().unwrap_or(i64::MAX));
        return gives(dtype, [len], Action::Count { start, step });
    }
    let len = ((stop - start) / step).ceil();
    gives(
        dtype,
        [E::of(len.max(0.0) as i64)],
        Action::Ramp { start, step, last: start + (len - 1.0) * step },
    )
}

fn linspace<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (start, stop, num) = (args.real(0)?, args.real(1)?, count::<E>("num", args.size(0)?)?);
    let (step, last) = if num.most() > 1 {
        ((stop - start) / (num.most() - 1) as f64, stop)
    } else {
        (0.0, start)
    };
    gives(dtype_at(args, 1)?, [num], Action::Ramp { start, step, last })
}

fn random<E: Extent>(
    args: Args<'_>,
    dtype: DType,
    distribution: Distribution,
) -> Result<Resolved<E>> {
    gives(dtype, args.extents()?, Action::Random(distribution))
}

fn uniform<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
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

fn normal<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (mean, std) = (args.real(0)?, args.real(1)?);
    let valid = mean.is_finite() && std.is_finite() && std >= 0.0;
    ensure!(valid, Argument, "mean {mean} and std {std} describe no distribution");
    random(args, dtype_at(args, 0)?, Distribution::Normal { mean, std })
}

fn integers<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (low, high, dtype) = (args.index(0)?, args.index(1)?, dtype_at(args, 2)?);
    ensure!(low < high, Argument, "low ({low}) must be less than high ({high})");
    Scalar::from(low).to_bits_checked(dtype)?;
    Scalar::from(high - 1).to_bits_checked(dtype)?;
    random(args, dtype, Distribution::Integers { low, count: high.abs_diff(low) })
}

fn bernoulli<E: Extent>(_: Op, _: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let p = args.real(0)?;
    ensure!((0.0..=1.0).contains(&p), Argument, "p ({p}) must lie between 0 and 1");
    let threshold = (p * (1u64 << 32) as f64).round() as u64;
    random(args, dtype_at(args, 0)?, Distribution::Bernoulli { threshold })
}
