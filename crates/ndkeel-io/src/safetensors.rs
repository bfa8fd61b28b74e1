//! The .safetensors format: the length of a JSON header, the header, and the tensors' bytes with
//! no gaps. The `safetensors` crate parses and checks the header. The bytes are streamed here, so
//! that neither reading nor writing holds a whole file in memory.

use std::cmp::Reverse;
use std::io::{Read, Write};

use ndkeel::Tensor;
use ndkeel_core::{DType, Result, ensure, error};
use safetensors::Dtype;
use safetensors::tensor::{self, Metadata};

use crate::TensorInfo;
use crate::float8::Float8;
use crate::source::{Reader, io_error};

const DTYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

/// The reference implementation's limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header's key for free-form text, which no tensor may have as its name.
const METADATA_KEY: &str = "__metadata__";

pub(crate) struct Header {
    tensors: Metadata,
    /// Where the tensors' offsets count from.
    start: u64,
}

impl Header {
    pub(crate) fn read(mut file: Reader) -> Result<Self> {
        let mut size = [0; 8];
        file.read_exact(&mut size).map_err(io_error)?;
        let (size, len) = (u64::from_le_bytes(size), file.len());
        let start = size.saturating_add(8);
        ensure!(
            start <= len,
            Format,
            "the file is truncated: its header claims {start} of its {len} bytes"
        );
        ensure!(
            size <= MAX_HEADER_BYTES,
            Format,
            "a header of {size} bytes is over the limit of {MAX_HEADER_BYTES}"
        );
        let mut json = vec![0; size as usize];
        file.read_exact(&mut json).map_err(io_error)?;
        let tensors: Metadata = serde_json::from_slice(&json)
            .map_err(|cause| error!(Format, "the header is malformed: {cause}"))?;
        let (claimed, held) = (tensors.data_len() as u64, len - start);
        let fault = if claimed > held { "truncated" } else { "too long" };
        ensure!(
            claimed == held,
            Format,
            "the file is {fault}: the header claims {claimed} bytes of tensors, but {held} follow"
        );
        Ok(Self { tensors, start })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.tensors.offset_keys()
    }

    pub(crate) fn metadata(&self, key: &str) -> Option<&str> {
        self.tensors.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// A tensor's header, and the position of its elements.
    pub(crate) fn find(&self, name: &str) -> Result<(TensorInfo, u64)> {
        let entry = self.tensors.info(name).ok_or_else(|| error!(NotFound, "no such tensor"))?;
        let float8 = match entry.dtype {
            Dtype::F8_E4M3 => Some(Float8::E4m3fn),
            Dtype::F8_E5M2 => Some(Float8::E5m2),
            _ => None,
        };
        let loaded = float8.map_or(entry.dtype, |_| Dtype::F16);
        let Some(&(_, dtype)) = DTYPES.iter().find(|row| row.0 == loaded) else {
            let what = if entry.dtype == Dtype::C64 { "complex numbers" } else { "tiny floats" };
            return Err(error!(DType, "the dtype {} ({what}) is not supported", entry.dtype));
        };
        let mut info = TensorInfo::new(dtype, &entry.shape)?;
        info.float8 = float8;
        Ok((info, self.start + entry.data_offsets.0 as u64))
    }
}

pub(crate) fn write(mut file: impl Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    // With the widest elements first, every tensor is aligned and so can be mapped.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let mut entries = Vec::new();
    let mut end = 0usize;
    for &(name, tensor) in &tensors {
        ensure!(name != METADATA_KEY, Argument, "the format reserves the name {METADATA_KEY}");
        let Some(&(dtype, _)) = DTYPES.iter().find(|row| row.1 == tensor.dtype()) else {
            return Err(error!(DType, "{name}: .safetensors cannot hold {}", tensor.dtype()));
        };
        let start = end;
        end = end.saturating_add(TensorInfo::new(tensor.dtype(), &tensor.shape())?.bytes());
        let (shape, data_offsets) = (tensor.shape().to_vec(), (start, end));
        entries.push((name.to_owned(), tensor::TensorInfo { dtype, shape, data_offsets }));
    }
    let header = Metadata::new(None, entries).map_err(|cause| error!(Format, "{cause}"))?;
    let mut json = serde_json::to_vec(&header).map_err(|cause| error!(Format, "{cause}"))?;
    json.resize(json.len().next_multiple_of(8), b' ');
    let size = json.len() as u64;
    ensure!(
        size <= MAX_HEADER_BYTES,
        Argument,
        "a header of {size} bytes is over the limit of {MAX_HEADER_BYTES}"
    );
    file.write_all(&size.to_le_bytes()).and_then(|()| file.write_all(&json)).map_err(io_error)?;
    tensors.iter().try_for_each(|(_, tensor)| file.write_all(&tensor.to_bytes()?).map_err(io_error))
}
