//! Elements in host memory as other libraries see them: an address, extents and strides.

use std::ptr::NonNull;

use ndkeel::{DType, Layout, Result, Runtime, Tensor};
use ndkeel_core::{View, ensure, error};

/// Where some elements lie in host memory. It keeps nothing alive.
#[derive(Clone, Debug)]
pub struct Strided {
    /// The element whose indices are all zero, or null if there is none.
    pub first: *mut u8,
    /// The type of the elements.
    pub dtype: DType,
    /// The extent along each axis.
    pub shape: Vec<usize>,
    /// The elements from one place to the next along each axis.
    pub strides: Vec<isize>,
    /// Whether they may not be written.
    pub read_only: bool,
}

impl Strided {
    /// The memory of a CPU tensor. A stride is negative only if it leads to another element.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let (block, dtype) = (tensor.block(), tensor.dtype());
        ensure!(block.context().is_host(), Unsupported, "{tensor:?} is not in host memory");
        ensure!(tensor.format().is_none(), DType, "{tensor:?} is quantised; convert it first");
        ensure!(block.is_initialized(), Uninitialized, "{tensor:?} has not been written");
        let layout = tensor.layout();
        let view = layout.view();
        let start = block.host_ptr().filter(|_| !view.is_empty());
        let first = |start: NonNull<u8>| start.as_ptr().wrapping_add(view.offset() * dtype.size());
        let step = |(&extent, &stride): (&usize, &isize)| {
            if extent > 1 && !view.is_empty() { stride } else { stride.saturating_abs() }
        };
        Ok(Self {
            first: start.map_or(std::ptr::null_mut(), first),
            dtype,
            shape: view.shape().to_vec(),
            strides: view.shape().iter().zip(view.strides()).map(step).collect(),
            read_only: block.is_frozen(),
        })
    }

    /// A tensor of a CPU runtime over this memory, frozen if that is read-only. `owner` is dropped
    /// when the last view is, or before this fails.
    ///
    /// # Safety
    ///
    /// The memory must be as described for as long as `owner` lives. Nobody else may write it while
    /// an op uses it, nor at all if it is read-only.
    pub unsafe fn adopt(&self, runtime: &Runtime, owner: impl Send + 'static) -> Result<Tensor> {
        let Self { first, dtype, ref shape, ref strides, read_only } = *self;
        if Layout::contiguous(&shape[..])?.view().is_empty() {
            return runtime.from_bytes(dtype, &shape[..], &[]);
        }
        let backward = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
        let reach = backward.map(|(extent, step)| step.unsigned_abs().saturating_mul(extent - 1));
        let layout = Layout::from(View::new(shape, strides, reach.fold(0, usize::saturating_add))?);
        let [before, len] =
            [layout.view().offset(), layout.view().span().end].map(|n| n * dtype.size());
        let start = NonNull::new(first.wrapping_sub(before)).filter(|_| !first.is_null());
        let start = start.ok_or_else(|| error!(Argument, "the tensor's data is null"))?;

        // SAFETY: the span is valid until `owner` is dropped, and is frozen at once if it is read-only.
        let block = unsafe { runtime.context().adopt_foreign(start, len, move || drop(owner)) }?;
        if read_only {
            block.freeze()?;
        }
        runtime.from_block(block, dtype, layout)
    }
}
