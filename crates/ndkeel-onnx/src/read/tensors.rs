//! The tensors that a file holds, as frozen tensors on the host.

use bytemuck::cast_slice;
use bytes::Bytes;
use ndkeel::memory::Pages;
use ndkeel::{DType, Layout, Runtime, Shape, Tensor};
use ndkeel_core::{Result, ensure, error};

use super::proto;
use super::source::{Source, Span};
use crate::port::dtype;

/// A smaller tensor is copied, which costs less than keeping track of its pages.
const WORTH_MAPPING: usize = 4096;

/// The codes of uint4 and int4.
pub(crate) const NIBBLES: [i32; 2] = [21, 22];

/// The dtype that a stored tensor gets: four bits widen to eight.
pub(crate) fn stored_dtype(code: i32) -> Result<DType> {
    NIBBLES
        .iter()
        .position(|&it| it == code)
        .map_or_else(|| dtype(code.into()), |n| Ok([DType::U8, DType::I8][n]))
}

pub(crate) fn load(host: &Runtime, source: &mut Source, stored: &proto::Tensor) -> Result<Tensor> {
    let dtype = stored_dtype(stored.data_type)?;
    let shape = stored.dims.iter().map(|&it| usize::try_from(it)).collect::<Result<Shape, _>>();
    let layout = Layout::contiguous(shape.map_err(|_| error!(Format, "an extent is negative"))?)?;
    let (len, is_packed) = (layout.view().len(), NIBBLES.contains(&stored.data_type));
    let needed = if is_packed { len.div_ceil(2) } else { len * dtype.size() };
    let span = match stored.data_location {
        0 if stored.raw_data.is_empty() => Source::of_bytes(listed(stored, dtype)).model,
        0 => source.model.with(stored.raw_data.clone()),
        _ => external(source, stored, needed)?,
    };
    let found = span.bytes.len();
    ensure!(
        found == needed,
        Format,
        "{dtype}{} needs {needed} bytes, and has {found}",
        layout.shape()
    );
    let is_aligned = span.bytes.as_ptr().addr().is_multiple_of(dtype.size());
    let block = if is_packed {
        let widen = |high: u8| if dtype == DType::I8 { (high as i8 >> 4) as u8 } else { high >> 4 };
        let values = span.bytes.iter().flat_map(|&pair| [widen(pair << 4), widen(pair)]);
        host.context().adopt_vec(values.take(len).collect())?
    } else if span.is_mapped() && is_aligned && needed >= WORTH_MAPPING {
        host.context().adopt_pages(span.clone())?
    } else {
        host.context().block_from_bytes(&span.bytes)?
    };
    if needed >= WORTH_MAPPING {
        span.release(0..needed);
    }
    host.from_block(block, dtype, layout)?.freeze()
}

/// The elements in the field for their type, where each takes 32 bits or more.
fn listed(stored: &proto::Tensor, dtype: DType) -> Bytes {
    let narrowed = |bytes: &[u8], size| {
        bytes.chunks(size).flat_map(|it| &it[..dtype.size()]).copied().collect()
    };
    match dtype {
        DType::F32 => Bytes::copy_from_slice(cast_slice(&stored.float_data)),
        DType::F64 => Bytes::copy_from_slice(cast_slice(&stored.double_data)),
        DType::I64 => Bytes::copy_from_slice(cast_slice(&stored.int64_data)),
        DType::U32 | DType::U64 => narrowed(cast_slice(&stored.uint64_data), 8),
        _ => narrowed(cast_slice(&stored.int32_data), 4),
    }
}

fn external(source: &mut Source, stored: &proto::Tensor, needed: usize) -> Result<Span> {
    let entry = |key| stored.external_data.iter().find(|it| it.key == key).map(|it| &*it.value);
    let number = |key, default| {
        entry(key).map_or(Ok(default), |it| {
            it.parse::<usize>().map_err(|_| error!(Format, "{it:?} is no {key}"))
        })
    };
    let location =
        entry("location").ok_or_else(|| error!(Format, "its external data has no location"))?;
    let (file, start) = (source.external(location)?, number("offset", 0)?);
    let (end, len) = (start.saturating_add(number("length", needed)?), file.bytes.len());
    ensure!(
        end <= len,
        Format,
        "{location:?} is truncated: it has {len} bytes, and this ends at {end}"
    );
    Ok(file.with(file.bytes.slice(start..end)))
}
