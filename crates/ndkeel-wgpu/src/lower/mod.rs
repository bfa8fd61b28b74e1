//! From a job to tasks: the passes that run it, each a kernel with a count of workgroups and a
//! record of words.
//!
//! Nothing here knows where an operand's memory is, only how it lies across slabs. So a job can be
//! lowered before it has memory, and its tasks serve every job like it.
//!
//! Kernels never see a device's limits. [`Lowering::split`] hands them operands that each lie in
//! one slab, and the device takes care of bindings and of how many workgroups fit a dispatch.

mod freedom;
mod kernel;
mod lowering;
mod operand;
mod split;
mod task;
mod tuner;
mod walk;
mod work;

pub(crate) use self::freedom::Freedom;
pub(crate) use self::kernel::{AnyKernel, Kernel};
pub(crate) use self::lowering::{Lowered, Lowering, Offers};
pub(crate) use self::operand::{Operand, Place, VECTOR};
pub(crate) use self::split::{Cuts, run_in_one_slab};
pub(crate) use self::task::{Effort, Task};
pub(crate) use self::tuner::{Matrices, Tuned, Tuner, Untuned};
pub(crate) use self::walk::Walk;
pub(crate) use self::work::{Work, recipe, root_bytes};
