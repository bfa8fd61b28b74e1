//! NumPy's spelling of a dtype: a byte order, a kind and a size, as in `<f4`.

use ndkeel_core::{DType, DTypeSet, Result, error};

/// How `ml_dtypes` and MLX save bfloat16. NumPy's own two raw bytes have no order: `|V2`.
const BFLOAT16: &str = "<V2";

/// The dtype, and whether it is big-endian.
pub(super) fn parse(descr: &str) -> Result<(DType, bool)> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let known = DTypeSet::ANY.iter().find(|&dtype| code_of(dtype).as_deref() == Some(code));
    if let Some(dtype) = known.or((descr == BFLOAT16).then_some(DType::BF16)) {
        return Ok((dtype, descr.starts_with('>') && dtype.size() > 1));
    }
    let what = match code.chars().next() {
        Some('O') => "Python objects",
        Some('U' | 'S' | 'a') => "strings",
        Some('c') => "complex numbers",
        Some('M' | 'm') => "dates or durations",
        Some('V') => "raw bytes",
        Some('f') => "floats of this size",
        _ => "an unknown kind",
    };
    Err(error!(DType, "the dtype '{descr:.40}' ({what}) is not supported"))
}

pub(super) fn of(dtype: DType) -> Result<String> {
    let code = code_of(dtype).ok_or_else(|| {
        error!(DType, "NumPy's formats cannot hold {dtype}; cast to float32, or use .safetensors")
    })?;
    Ok(format!("{}{code}", if dtype.size() == 1 { '|' } else { '<' }))
}

fn code_of(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        _ if dtype.is_signed() => 'i',
        _ if dtype.is_integer() => 'u',
        _ => return None,
    };
    Some(format!("{kind}{}", dtype.size()))
}
