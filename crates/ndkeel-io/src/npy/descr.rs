//! NumPy's spellings of a dtype. It writes a byte order, a kind and a size, as in `<f4`. It reads
//! whatever `numpy.dtype` does, so other writers also use a letter, `<f`, or a name, `float32`.

use std::ffi::c_long;

use ndkeel_core::{DType, DTypeSet, Result, error};

/// How `ml_dtypes` and MLX save bfloat16. NumPy's own two raw bytes have no order: `|V2`.
const BFLOAT16: &str = "<V2";

/// C's types: their letters, their names, and the kind and size that NumPy gives them on this host.
const C_TYPES: [(&[&str], &[&str], char, usize); 16] = [
    (&["?"], &["bool_", "bool8"], 'b', 1),
    (&["b"], &["byte"], 'i', 1),
    (&["B"], &["ubyte"], 'u', 1),
    (&["h"], &["short"], 'i', 2),
    (&["H"], &["ushort"], 'u', 2),
    (&["i"], &["intc"], 'i', 4),
    (&["I"], &["uintc"], 'u', 4),
    (&["l"], &["long"], 'i', size_of::<c_long>()),
    (&["L"], &["ulong"], 'u', size_of::<c_long>()),
    (&["q"], &["longlong"], 'i', 8),
    (&["Q"], &["ulonglong"], 'u', 8),
    (&["n", "p"], &["int", "int_", "intp", "int0"], 'i', size_of::<isize>()),
    (&["N", "P"], &["uint", "uintp", "uint0"], 'u', size_of::<usize>()),
    (&["e"], &["half"], 'f', 2),
    (&["f"], &["single"], 'f', 4),
    (&["d"], &["double", "float", "float_"], 'f', 8),
];

/// What has no dtype here: its letters, and how its names start.
const UNSUPPORTED: [(&str, &[&str], &str); 6] = [
    ("O", &["object"], "Python objects"),
    ("USTac", &["str", "bytes", "unicode"], "strings"),
    ("FDG", &["c"], "complex numbers"),
    ("Mm", &["datetime", "timedelta"], "dates or durations"),
    ("V", &["void"], "raw bytes"),
    ("fg", &["float", "longdouble"], "floats of this size"),
];

/// The dtype, and whether it is big-endian.
pub(super) fn parse(descr: &str) -> Result<(DType, bool)> {
    // A letter may have an order before it, but a name may not.
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let c_type = C_TYPES.iter().find(|row| row.0.contains(&code) || row.1.contains(&descr));
    let sized = || Some((code.chars().next()?, code.get(1..)?.trim_start().parse().ok()?));
    let wanted = c_type.map(|row| (row.2, row.3)).or_else(sized);
    let fits = |dtype: DType| match kind_of(dtype) {
        _ if descr == dtype.name() => true,
        Some(kind) => wanted == Some((kind, dtype.size())),
        None => dtype == DType::BF16 && descr == BFLOAT16,
    };
    match DTypeSet::ANY.iter().find(|&dtype| fits(dtype)) {
        Some(dtype) => Ok((dtype, descr.starts_with('>') && dtype.size() > 1)),
        None => Err(error!(DType, "the dtype '{descr:.40}' ({}) is not supported", describe(code))),
    }
}

fn describe(code: &str) -> &'static str {
    let named = |starts: &[&str]| code.len() > 1 && starts.iter().any(|it| code.starts_with(it));
    let by_name = UNSUPPORTED.iter().find(|row| named(row.1));
    let by_letter = || UNSUPPORTED.iter().find(|row| code.starts_with(|it| row.0.contains(it)));
    by_name.or_else(by_letter).map_or("an unknown kind", |row| row.2)
}

pub(super) fn of(dtype: DType) -> Result<String> {
    let kind = kind_of(dtype).ok_or_else(|| {
        error!(DType, "NumPy's formats cannot hold {dtype}; cast to float32, or use .safetensors")
    })?;
    Ok(format!("{}{kind}{}", if dtype.size() == 1 { '|' } else { '<' }, dtype.size()))
}

fn kind_of(dtype: DType) -> Option<char> {
    match dtype {
        DType::Bool => Some('b'),
        DType::F16 | DType::F32 | DType::F64 => Some('f'),
        DType::BF16 => None,
        _ if dtype.is_signed() => Some('i'),
        _ => dtype.is_integer().then_some('u'),
    }
}
