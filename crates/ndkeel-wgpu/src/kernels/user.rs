//! A user's WGSL op, in the frame that [`CustomOp::wgsl`](ndkeel_platform::CustomOp::wgsl) describes.

use std::fmt::{self, Write};
use std::sync::Arc;

use ndkeel_core::{DType, Result, ensure};

use crate::lower::{Cuts, Kernel, Lowering, Walk, Work};
use crate::wgsl::{Shader, Stores, cast, name};

const LANES: usize = 64;
/// Nothing is known of what one element costs.
const GUESSED_ACCESSES: usize = 64;
/// Far more than anyone writes by hand, and little enough for the compiler to answer quickly.
const LONGEST_SOURCE: usize = 1 << 20;

#[derive(PartialEq, Eq, Hash)]
struct UserOp {
    source: Arc<str>,
    /// The output's and then the inputs'.
    dtypes: Vec<DType>,
}

impl fmt::Debug for UserOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the op's WGSL")
    }
}

/// The type in which the user's code sees elements of `dtype`.
fn seen_as(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_signed() => DType::I32,
        _ => DType::U32,
    }
}

pub(crate) fn lower(lowering: &mut Lowering<'_>, work: &Work, source: &str) -> Result<()> {
    let len = source.len();
    ensure!(
        len <= LONGEST_SOURCE,
        Shader,
        "{len} bytes of WGSL exceed the limit of {LONGEST_SOURCE}"
    );
    ensure!(work.outputs().len() == 1, Unsupported, "a WGSL op has exactly one output");
    for operand in &work.operands {
        lowering.require(operand.dtype())?;
        let len = operand.view().len();
        ensure!(len >> 32 == 0, Unsupported, "a WGSL op cannot number {len} elements in 32 bits");
    }
    let (reals, indices) = (&work.args.reals, &work.args.indices);
    let cuts = Cuts { outputs: 1, axes: 0, axis_of: &|_, _| None, complete: false };
    lowering.split(&work.operands, cuts, &mut |lowering, operands, _| {
        let dtypes = operands.iter().map(|operand| operand.dtype()).collect();
        let groups = operands[0].view().len().div_ceil(LANES);
        let task = lowering.task(UserOp { source: source.into(), dtypes }, groups);
        task.effort(LANES, GUESSED_ACCESSES).at_most();
        task.word(reals.len()).word(indices.len());
        // Room for where each operand's part of the record starts.
        let starts = task.words.len();
        task.words.resize(starts + operands.len(), 0);
        task.words.extend(reals.iter().map(|&real| (f64::from_bits(real) as f32).to_bits()));
        task.words.extend(indices.iter().map(|&index| index as u32));
        for (k, operand) in operands.iter().enumerate() {
            task.words[starts + k] = task.words.len() as u32;
            let walk = Walk::new(operand.shape(), 1, |_, axis| operand.stride(axis));
            task.word(operand.view().len()).address(operand).walk(&walk);
        }
        Ok(())
    })
}

impl Kernel for UserOp {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { source, dtypes } = cases[0];
        let mut exports = vec!["real".to_owned(), "index".to_owned()];
        let mut inputs = String::new();
        for (k, &dtype) in dtypes.iter().enumerate().skip(1) {
            let (function, seen) = (format!("in{}", k - 1), seen_as(dtype));
            let value = cast(&format!("load_{}(locate({k}u, i))", name(dtype)), dtype, seen);
            let _ = writeln!(
                inputs,
                "fn {function}(i: u32) -> {0} {{\n    return select({0}(), {value}, i < count({k}u));\n}}",
                name(seen)
            );
            exports.push(function);
        }
        Shader::new(include_str!("user.wgsl"), LANES, Stores::of(dtypes[0]))
            .with("$OPERANDS", dtypes.len())
            .with("$INPUTS", inputs)
            .with("$CONVERTED", cast("value", seen_as(dtypes[0]), dtypes[0]))
            .with_dtype("$SEEN", seen_as(dtypes[0]))
            .with_dtype("$OUT", dtypes[0])
            .around(source, exports)
    }
}
