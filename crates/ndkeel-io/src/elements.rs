//! Making a tensor of the elements in a file.

use std::io::Read;

use ndkeel::memory::Block;
use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Layout, Result, Shape};

use crate::TensorInfo;
use crate::source::io_error;
use crate::window::Window;

/// Elements pass through a buffer of this size, so a load needs little more than its tensor.
const CHUNK_BYTES: usize = 1 << 20;

pub(crate) fn copy(runtime: &Runtime, info: &TensorInfo, file: &mut dyn Read) -> Result<Tensor> {
    let len = info.bytes();
    let block = runtime.context().block(len)?;
    let mut buffer = vec![0; len.min(CHUNK_BYTES)];
    for offset in (0..len.max(1)).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(len - offset)];
        let read = if info.float8.is_some() { chunk.len() / 2 } else { chunk.len() };
        file.read_exact(&mut chunk[..read]).map_err(io_error)?;
        info.float8.inspect(|float8| float8.widen(chunk));
        if info.big_endian {
            chunk.chunks_exact_mut(info.dtype().size()).for_each(<[u8]>::reverse);
        }
        block.copy_from_host(offset, chunk)?;
    }
    tensor(runtime, info, block)
}

pub(crate) fn adopt(runtime: &Runtime, info: &TensorInfo, elements: Window) -> Result<Tensor> {
    tensor(runtime, info, runtime.context().adopt_pages(elements)?)
}

fn tensor(runtime: &Runtime, info: &TensorInfo, block: Block) -> Result<Tensor> {
    let stored = runtime.from_block(block, info.stored().0, layout(info)?)?;
    info.format().map_or(Ok(stored.clone()), |format| stored.as_quantized(format))
}

/// Fortran order needs no copy: it is the transpose of a row-major tensor.
fn layout(info: &TensorInfo) -> Result<Layout> {
    if !info.fortran_order {
        return Layout::contiguous(info.stored().1);
    }
    let axes: Vec<_> = (0..info.shape().len() as i64).rev().collect();
    Layout::contiguous(info.shape().iter().rev().copied().collect::<Shape>())?.permute(&axes)
}
