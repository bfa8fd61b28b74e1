//! NumPy's .npz format: a zip archive of .npy files, each named after its array.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use ndkeel::Tensor;
use ndkeel_core::{Error, Result, ensure, error};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::source::{Reader, io_error};
use crate::{TensorInfo, npy};

const SUFFIX: &str = ".npy";

/// Deflate spends at least two bits on a run of 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 258 * 4;

pub(crate) struct Archive {
    zip: ZipArchive<Reader>,
    /// Each array's position among the members.
    arrays: BTreeMap<String, usize>,
    len: u64,
}

impl Archive {
    pub(crate) fn open(reader: Reader) -> Result<Self> {
        let len = reader.len();
        let zip = ZipArchive::new(reader).map_err(zip_error)?;
        ensure!(
            !zip.file_names().any(|name| name.ends_with("/data.pkl")),
            Format,
            "this is a PyTorch checkpoint, which holds a pickle; convert it to .safetensors"
        );
        let array = |index| Some((array_name(zip.name_for_index(index)?)?.to_owned(), index));
        let arrays = (0..zip.len()).filter_map(array).collect();
        Ok(Self { zip, arrays, len })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.arrays.keys().cloned().collect()
    }

    /// Hands the header and the elements of one of [`names`](Self::names) to `consume`.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        consume: impl FnOnce(TensorInfo, &mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let mut zip = self.zip.clone();
        let mut member = zip.by_index(self.arrays[name]).map_err(zip_error)?;
        // The directory's sizes are claims too.
        let stored = member.compression() == CompressionMethod::Stored;
        let ratio = if stored { 1 } else { MAX_DEFLATE_RATIO };
        let len = member.size().min(member.compressed_size().min(self.len).saturating_mul(ratio));
        let (info, _) = npy::read_header(&mut member, len)?;
        consume(info, &mut member)
    }
}

fn array_name(member: &str) -> Option<&str> {
    let (name, suffix) = member.split_at_checked(member.len().checked_sub(SUFFIX.len())?)?;
    // The macOS Finder gives each file that it zips a twin with the same extension.
    (suffix.eq_ignore_ascii_case(SUFFIX) && !name.starts_with("__MACOSX/")).then_some(name)
}

/// Reads a member to its end, which is where its checksum is compared.
pub(crate) fn finish(member: &mut dyn Read) -> Result<()> {
    let extra = io::copy(&mut member.take(1), &mut io::sink()).map_err(io_error)?;
    ensure!(extra == 0, Format, "the array is longer than its header claims");
    Ok(())
}

pub(crate) fn write(
    file: impl Write + Seek,
    tensors: &[(&str, &Tensor)],
    method: CompressionMethod,
) -> Result<()> {
    // NumPy too always leaves room for 64-bit sizes.
    let options = SimpleFileOptions::default().compression_method(method).large_file(true);
    let mut zip = ZipWriter::new(file);
    for &(name, tensor) in tensors {
        let member = format!("{name}{SUFFIX}");
        ensure!(member.len() <= u16::MAX.into(), Argument, "the name {name:.40}... is too long");
        zip.start_file(member, options).map_err(zip_error)?;
        npy::write(&mut zip, tensor.dtype(), &tensor.shape(), &tensor.to_bytes()?)
            .map_err(|error| error.context(name))?;
    }
    zip.finish().map(drop).map_err(zip_error)
}

fn zip_error(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => io_error(cause),
        ZipError::InvalidArchive(why) => {
            error!(Format, "the archive is truncated or damaged: {why}")
        }
        other => error!(Format, "{other}"),
    }
}
