//! Writing tensors to files.

use std::collections::HashSet;
use std::path::Path;

use ndkeel::Tensor;
use ndkeel_core::{Result, ensure, error};
use zip::CompressionMethod;

use crate::format::Format;
use crate::replace::replace;
use crate::{npy, npz, safetensors};

/// Writes one tensor, from any device and with any strides.
///
/// The extension of `path` picks the format: `.npy`, or `.npz` or `.safetensors` with the tensor
/// named `arr_0`. Any other is an error, and a name that has none gets `.npy`. If writing fails, an
/// old file at `path` is left as it was.
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let path = path.as_ref();
    let saved = Format::of_name(path).and_then(|format| match format {
        Format::Npy => {
            let bytes = tensor.to_bytes()?;
            replace(path, |file| npy::write(file, tensor.dtype(), &tensor.shape(), &bytes))
        }
        _ => save_named(path, &[(npy::NAME, tensor)], CompressionMethod::Stored),
    });
    saved.map_err(|error| error.context(path.display()))
}

/// Fails if [`save`] would refuse the extension of `path`, so that a program can say so before it
/// does its work.
pub fn check_extension(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    Format::of_name(path).map(drop).map_err(|error| error.context(path.display()))
}

/// Writes named tensors as `.npz` or `.safetensors`, whichever `path` ends in.
///
/// If writing fails, an old file at `path` is left as it was.
pub fn save_all(path: impl AsRef<Path>, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let path = path.as_ref();
    save_named(path, tensors, CompressionMethod::Stored).map_err(|e| e.context(path.display()))
}

/// Like [`save_all`], but compresses the tensors. Only `.npz` can.
pub fn save_compressed(path: impl AsRef<Path>, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let path = path.as_ref();
    save_named(path, tensors, CompressionMethod::Deflated).map_err(|e| e.context(path.display()))
}

fn save_named(path: &Path, tensors: &[(&str, &Tensor)], method: CompressionMethod) -> Result<()> {
    let mut names = HashSet::new();
    for (name, _) in tensors {
        ensure!(names.insert(name), Argument, "two tensors are named {name:?}");
    }
    match Format::of_name(path) {
        Ok(Format::Npz) => replace(path, |file| npz::write(file, tensors, method)),
        _ if method != CompressionMethod::Stored => {
            Err(error!(Argument, "only a file that ends in .npz can be compressed"))
        }
        Ok(Format::Safetensors) => replace(path, |file| safetensors::write(file, tensors)),
        _ => Err(error!(Argument, "a file of named tensors must end in .npz or .safetensors")),
    }
}
