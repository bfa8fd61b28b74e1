//! Batches: recorded from calls, or packed by the caller.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;

use ndkeel::memory::Block;
use ndkeel::platform::Batch;
use ndkeel::surface::{Array, Surface};
use ndkeel::{Plan, Result};
use ndkeel_core::{ensure, error};
use parking_lot::Mutex;

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{items, place};
use crate::status::{NDKEEL_OK, guard, ndkeel_status};

enum Launchable {
    Recorded(Plan),
    Packed(Mutex<Batch>),
}

/// Calls `ops(user)` once, and records every op that it makes on this thread, running
/// none. Tensors that it makes and does not release are the results of each launch. If it gives
/// anything but `NDKEEL_OK`, there is no plan. It must return, not throw or jump out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_record(
    runtime: ndkeel_handle,
    ops: Option<unsafe extern "C" fn(user: *mut c_void) -> ndkeel_status>,
    user: *mut c_void,
    plan: *mut ndkeel_handle,
) -> ndkeel_status {
    let mut refusal = NDKEEL_OK;
    let status = guard(|| {
        let ops = ops.ok_or_else(|| error!(Argument, "ops is null"))?;
        // SAFETY: the caller's promise.
        unsafe { place(plan, "plan") }?;
        // The callback stays on this thread, unless that is one of rayon's, which C has none of.
        let user = AtomicPtr::new(user);
        let recorded = handles::runtime(runtime)?.record(|| {
            // SAFETY: the caller's promise.
            refusal = unsafe { ops(user.into_inner()) };
            ensure!(refusal == NDKEEL_OK, Recording, "the recording was abandoned");
            Ok(())
        });
        // The callback's own failure keeps its status and its message.
        if refusal == NDKEEL_OK {
            let handle = handles::insert(Launchable::Recorded(recorded?.0));
            // SAFETY: the caller's promise.
            unsafe { place(plan, "plan") }?.write(handle);
        }
        Ok(())
    });
    if refusal == NDKEEL_OK { status } else { refusal }
}

/// Checks and plans a surface that the caller packed. Block `n` of its table is the memory of
/// `tensors[n]`, which is contiguous, from its first element to its last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_surface_plan(
    runtime: ndkeel_handle,
    words: *const i64,
    word_count: usize,
    tensors: *const ndkeel_handle,
    tensor_count: usize,
    plan: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (words, tensors, plan) = unsafe {
            (
                items(words, word_count, "words")?,
                items(tensors, tensor_count, "tensors")?,
                place(plan, "plan")?,
            )
        };
        plan.write(handles::insert(Launchable::Packed(Mutex::new(load(runtime, words, tensors)?))));
        Ok(())
    })
}

/// Checks, plans and launches a surface in one call, as `ndkeel_surface_plan` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_surface_launch(
    runtime: ndkeel_handle,
    words: *const i64,
    word_count: usize,
    tensors: *const ndkeel_handle,
    tensor_count: usize,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (words, tensors) = unsafe {
            (items(words, word_count, "words")?, items(tensors, tensor_count, "tensors")?)
        };
        load(runtime, words, tensors)?.launch()
    })
}

/// Runs a plan's ops, with the result of running them in order.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_plan_launch(plan: ndkeel_handle) -> ndkeel_status {
    guard(|| match &*handles::get(plan, "plan")? {
        Launchable::Recorded(plan) => plan.launch(),
        Launchable::Packed(batch) => batch.lock().launch(),
    })
}

/// Makes later launches of a recorded plan use `other` in the place of `recorded`. Both have one
/// dtype, shape and strides.
#[unsafe(no_mangle)]
pub extern "C" fn ndkeel_plan_bind(
    plan: ndkeel_handle,
    recorded: ndkeel_handle,
    other: ndkeel_handle,
) -> ndkeel_status {
    guard(|| match &*handles::get(plan, "plan")? {
        Launchable::Recorded(plan) => {
            plan.bind(&*handles::tensor(recorded)?, &*handles::tensor(other)?)
        }
        Launchable::Packed(_) => Err(error!(Unsupported, "only a recorded plan can be bound anew")),
    })
}

fn load(runtime: ndkeel_handle, words: &[i64], tensors: &[ndkeel_handle]) -> Result<Batch> {
    let runtime = handles::runtime(runtime)?;
    let blocks = tensors.iter().enumerate().map(|(n, &tensor)| {
        memory(tensor).map_err(|error| error.context(format_args!("block {n}")))
    });
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    runtime.executor().plan(Surface::from_words(runtime.context(), words, &blocks)?, &[])
}

fn memory(tensor: ndkeel_handle) -> Result<Block> {
    let tensor = handles::tensor(tensor)?;
    let (block, layout) = (tensor.block(), tensor.layout());
    ensure!(tensor.format().is_none(), DType, "{tensor:?} is quantised; convert it first");
    ensure!(layout.view().is_contiguous(), Argument, "{tensor:?} is not contiguous");
    let bytes = Array::new(block, tensor.dtype(), layout.view())?.bytes();
    if bytes.len() == block.len() {
        Ok(block.clone())
    } else {
        block.sub_block(bytes.start, bytes.len())
    }
}
