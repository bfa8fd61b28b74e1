//! Elements that depend on where they are: ramps, bands and random numbers.
//!
//! The position is one more operand of the walk. It has strides but no memory.

use ndkeel_core::{DType, Layout, Result, ensure};
use ndkeel_ops::random::Distribution;

use crate::lower::{Cuts, Kernel, Lowering, Operand, Task, Walk};
use crate::wgsl::{Shader, Stores, cast};

const LANES: usize = 64;
/// A fixed-point ramp's largest value has about this many bits, which leaves room for the sign.
const RAMP_BITS: i32 = 61;
/// The exponents for which a fixed-point ramp's scale is a normal float32.
const RAMP_EXPONENTS: std::ops::Range<i32> = -60..120;

/// Each has a WGSL file that defines `element`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    Count,
    Ramp,
    FixedRamp,
    Band,
    Uniform,
    Normal,
    Integers,
    Bernoulli,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Positional {
    rule: Rule,
    dtype: DType,
}

impl Kernel for Positional {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { rule, dtype } = *cases[0];
        let real = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let (source, gives) = match rule {
            Rule::Count => (include_str!("count.wgsl"), DType::I64),
            Rule::Ramp => (include_str!("ramp.wgsl"), DType::F64),
            Rule::FixedRamp => (include_str!("fixed_ramp.wgsl"), DType::F32),
            Rule::Band => (include_str!("band.wgsl"), dtype),
            Rule::Uniform => (include_str!("uniform.wgsl"), real),
            Rule::Normal => (include_str!("normal.wgsl"), real),
            Rule::Integers => (include_str!("integers.wgsl"), DType::I64),
            Rule::Bernoulli => (include_str!("bernoulli.wgsl"), DType::U32),
        };
        Shader::new([include_str!("frame.wgsl"), source].join("\n"), LANES, Stores::of(dtype))
            .with("$CONVERTED", cast("value", gives, dtype))
            .with_dtype("$OUT", dtype)
            .with_dtype("$REAL", real)
    }
}

pub(super) fn count(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    start: i64,
    step: i64,
) -> Result<()> {
    numbered(lowering, Rule::Count, out, &|task| _ = task.pair(start as u64).pair(step as u64))
}

pub(super) fn ramp(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [start, step, last]: [f64; 3],
) -> Result<()> {
    let end = (out.view().len() as u64).saturating_sub(1);
    let exponent = start.abs().max(last.abs()).max(f64::MIN_POSITIVE).log2().ceil() as i32;
    let narrow = out.dtype().is_float() && out.dtype() != DType::F64;
    if !(narrow && RAMP_EXPONENTS.contains(&exponent) && end >> 32 == 0) {
        lowering.require(DType::F64)?;
        return numbered(lowering, Rule::Ramp, out, &|task| {
            task.pair(end).pair(start.to_bits()).pair(step.to_bits()).pair(last.to_bits());
        });
    }
    // Most adapters have no float64, and float32 arithmetic would drift along a long ramp.
    let unit = 2f64.powi(exponent - RAMP_BITS);
    let fine_step = (step / unit * 2f64.powi(32)) as i128;
    numbered(lowering, Rule::FixedRamp, out, &|task| {
        task.word(end as usize).pair((start / unit) as i64 as u64);
        task.word(fine_step as u32 as usize).pair((fine_step >> 32) as u64);
        task.number(unit, DType::F32).number(start, DType::F32).number(last, DType::F32);
    })
}

pub(super) fn random(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    distribution: Distribution,
) -> Result<()> {
    let real = out.dtype().compute();
    let bits = |value: f64| ndkeel_core::Scalar::from(value).to_bits(real);
    let (rule, parameters) = match distribution {
        Distribution::Uniform { low, span, top } => {
            (Rule::Uniform, [bits(low), bits(span), bits(top), 0])
        }
        Distribution::Normal { mean, std } => (Rule::Normal, [bits(mean), bits(std), 0, 0]),
        Distribution::Integers { low, count } => (Rule::Integers, [low as u64, count, 0, 0]),
        Distribution::Bernoulli { threshold } => (Rule::Bernoulli, [threshold, 0, 0, 0]),
        _ => {
            return Err(ndkeel_core::error!(
                Unsupported,
                "there is no kernel for {distribution:?}"
            ));
        }
    };
    numbered(lowering, rule, out, &|task| {
        task.key();
        parameters.iter().for_each(|&bits| _ = task.pair(bits));
    })
}

/// Keeps the diagonals from `low` to `high`.
pub(super) fn band(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    input: &Operand,
    [low, high]: [i64; 2],
) -> Result<()> {
    let mut diagonal = vec![0; out.shape().len() - 2];
    diagonal.extend([-1, 1]);
    let operands = [out.clone(), input.broadcast_to(out.shape())?];
    lower(lowering, Rule::Band, &operands, &diagonal, &|task| {
        _ = task.pair(low as u64).pair(high as u64)
    })
}

/// Positions count the output's elements in row-major order.
fn numbered(
    lowering: &mut Lowering<'_>,
    rule: Rule,
    out: &Operand,
    parameters: &dyn Fn(&mut Task),
) -> Result<()> {
    lowering.require(out.dtype())?;
    let order = Layout::contiguous(out.shape())?;
    lower(lowering, rule, std::slice::from_ref(out), order.view().strides(), parameters)
}

/// An element's position is the sum of its indices, each times its axis's weight.
fn lower(
    lowering: &mut Lowering<'_>,
    rule: Rule,
    operands: &[Operand],
    weights: &[isize],
    parameters: &dyn Fn(&mut Task),
) -> Result<()> {
    let mut kernel = Positional { rule, dtype: operands[0].dtype() };
    if rule == Rule::Band && kernel.dtype.size() > 1 {
        kernel.dtype = super::bits_of(kernel.dtype);
    }
    let cuts =
        Cuts { outputs: 1, axes: weights.len(), axis_of: &|axis, _| Some(axis), complete: true };
    lowering.split(operands, cuts, &mut |lowering, operands, origin| {
        let (out, input) = (&operands[0], &operands[operands.len() - 1]);
        let walk = Walk::unordered(out.shape(), 3, |k, axis| {
            [out.stride(axis), input.stride(axis), weights[axis]][k]
        });
        // A lane adds a 32-bit offset to the least position of its piece.
        let reaches = out.shape().iter().zip(weights).map(|(&n, weight)| (n as isize - 1) * weight);
        let below: isize = reaches.clone().filter(|&reach| reach < 0).sum();
        let width: usize = reaches.map(isize::unsigned_abs).sum();
        ensure!(width >> 32 == 0, Unsupported, "a strided output has more than 2^32 elements");
        let corner: isize =
            origin.iter().zip(weights).map(|(&at, weight)| at as isize * weight).sum();

        let task = lowering.task(kernel, walk.len().div_ceil(LANES));
        task.word(walk.len()).walk(&walk).address(out).address(input);
        parameters(task.pair((corner + below) as u64).signed(-below));
        Ok(())
    })
}
