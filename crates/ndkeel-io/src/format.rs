//! Telling formats apart: by content when reading, since files get renamed, and by extension when
//! writing.

use std::io::Read;
use std::path::Path;

use ndkeel_core::{Result, error};

use crate::source::io_error;
use crate::{gguf, npy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Npz,
    Safetensors,
    Gguf,
    /// The index of sharded safetensors.
    Shards,
}

/// What people have in hand when they believe that they have a tensor file, by its first bytes.
const MISTAKES: [(&[u8], &str); 6] = [
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"\x89HDF", "an HDF5 file; convert it to .npz or .safetensors"),
    (b"\x80", "a Python pickle; convert it to .npz or .safetensors"),
    (b"<!DOCTYPE", "a web page; the download may have failed"),
    (b"<html", "a web page; the download may have failed"),
];

/// Enough for the longest signature.
const SIGNATURE_BYTES: u64 = 32;

impl Format {
    pub(crate) fn of_content(file: impl Read) -> Result<Self> {
        let mut start = Vec::new();
        file.take(SIGNATURE_BYTES).read_to_end(&mut start).map_err(io_error)?;
        match start[..] {
            [] => Err(error!(Format, "the file is empty")),
            _ if start.starts_with(npy::MAGIC) => Ok(Self::Npy),
            _ if start.starts_with(gguf::MAGIC) => Ok(Self::Gguf),
            // The length of a safetensors header may start with a brace too, but has zeros.
            _ if start.trim_ascii_start().starts_with(b"{") && !start.contains(&0) => {
                Ok(Self::Shards)
            }
            // The first member of a zip archive, or the end record of an empty one.
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Self::Npz),
            // The length of a JSON object, and its first character.
            [_, _, _, _, _, _, _, _, b'{', ..] => Ok(Self::Safetensors),
            // The reference implementation also reads a header that is padded in front.
            [_, _, _, _, 0, 0, 0, 0, b' ' | b'\t' | b'\r' | b'\n', ..] => Ok(Self::Safetensors),
            _ => Err(match MISTAKES.iter().find(|row| start.starts_with(row.0)) {
                Some((_, what)) => error!(Format, "this is {what}"),
                None if start.len() <= 8 => error!(Format, "the file is truncated"),
                None => error!(Format, "this is not a .npy, .npz, .safetensors or .gguf file"),
            }),
        }
    }

    /// The format that a name asks for. One with no extension, such as `/dev/stdout`, gets `.npy`.
    pub(crate) fn of_name(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match (name.rsplit_once('.'), path.extension()) {
            (Some((_, "npz")), _) => Ok(Self::Npz),
            (Some((_, "safetensors")), _) => Ok(Self::Safetensors),
            (Some((_, "npy")), _) | (_, None) => Ok(Self::Npy),
            (_, Some(other)) => Err(error!(
                Argument,
                "cannot write a .{} file; the name must end in .npy, .npz or .safetensors",
                other.display()
            )),
        }
    }
}
