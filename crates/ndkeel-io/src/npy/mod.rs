//! NumPy's .npy format: a magic string, a version, the length of a header, the header, the elements.
//!
//! The header is parsed here and not by a library, since a general reader of Python literals
//! accepts unbounded nesting and refuses the `10L` that Python 2 wrote.

mod descr;
mod header;

use std::io::{Read, Write};

use ndkeel_core::{DType, Result, ensure, error};

use crate::TensorInfo;
use crate::source::io_error;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// The name of the one array in a .npy file. It is what `numpy.savez` calls an unnamed array.
pub(crate) const NAME: &str = "arr_0";

/// Only a structured dtype needs more than a few hundred bytes of header.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// NumPy starts the elements at a multiple of this, so that a mapped file is aligned.
const ALIGNMENT: usize = 64;

/// Reads the header of a file of `len` bytes, and returns it with the position of the elements.
pub(crate) fn read_header(file: &mut dyn Read, len: u64) -> Result<(TensorInfo, u64)> {
    let mut start = [0; 8];
    file.read_exact(&mut start).map_err(io_error)?;
    ensure!(start.starts_with(MAGIC), Format, "this is not a .npy array");
    let width = match (start[6], start[7]) {
        (1, 0) => 2,
        (2 | 3, 0) => 4,
        (major, minor) => {
            return Err(error!(
                Format,
                "unknown .npy version {major}.{minor}; 1.0 to 3.0 are read"
            ));
        }
    };
    let mut size = [0; 4];
    file.read_exact(&mut size[..width]).map_err(io_error)?;
    let size = u32::from_le_bytes(size) as usize;
    let end = (start.len() + width + size) as u64;
    ensure!(
        end <= len,
        Format,
        "the file is truncated: its header claims {end} of its {len} bytes"
    );
    ensure!(
        size <= MAX_HEADER_BYTES,
        Format,
        "a header of {size} bytes is over the limit of {MAX_HEADER_BYTES}"
    );
    let mut text = vec![0; size];
    file.read_exact(&mut text).map_err(io_error)?;
    let info = header::parse(&String::from_utf8_lossy(&text))?;
    info.check_fits(len - end)?;
    Ok((info, end))
}

/// Writes row-major, little-endian elements as version 1.0, which every reader knows.
pub(crate) fn write(
    file: &mut dyn Write,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> Result<()> {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    let comma = if shape.len() == 1 { "," } else { "" };
    let (descr, extents) = (descr::of(dtype)?, extents.join(", "));
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({extents}{comma}), }}");
    let before = MAGIC.len() + 4;
    let size = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let text = format!("{text:0$}\n", size - 1);
    // The limit on rank keeps the size far below 65,536.
    let header = [MAGIC, &[1, 0], &(size as u16).to_le_bytes(), text.as_bytes()].concat();
    file.write_all(&header).and_then(|()| file.write_all(bytes)).map_err(io_error)
}
