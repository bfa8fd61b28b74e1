//! One context's engine and stream, and a convolution on them.
//!
//! oneDNN is fast in layouts of its own, so operands are reordered into memory from the context,
//! where limits and counters see it. The library caches the primitives that it has compiled.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use ndkeel_core::{Result, ensure};
use ndkeel_memory::Context;

use crate::convolution::{Convolution, Tensor};
use crate::library::{Argument, Destroy, Handle, Library, MemoryDesc, Status};

// From `dnnl_types.h`.
const CPU: c_int = 1;
const IN_ORDER: u32 = 1;
const F32: c_int = 3;
const ANY_FORMAT: c_int = 1;
const FORWARD_INFERENCE: c_int = 96;
const DIRECT: c_int = 1;

/// An operand's role in an execution, and the query and index that give its chosen layout.
type Role = (c_int, c_int, c_int);
const SOURCE: Role = (1, 129, 0);
const WEIGHTS: Role = (33, 131, 0);
const BIAS: Role = (41, 131, 1);
const DESTINATION: Role = (17, 133, 0);

/// A handle that is destroyed when it is dropped.
struct Owned(Handle, Destroy);

// SAFETY: oneDNN's objects may be used by any one thread at a time.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is the function that destroys its kind.
        unsafe { (self.1)(self.0) };
    }
}

impl Library {
    fn create(
        &self,
        what: &str,
        destroy: Destroy,
        create: impl FnOnce(*mut Handle) -> Status,
    ) -> Result<Owned> {
        let mut handle = null_mut();
        self.check(what, create(&raw mut handle))?;
        Ok(Owned(handle, destroy))
    }

    /// Describes a tensor as it lies, or leaves its layout to the primitive.
    fn describe(&self, tensor: &Tensor, any: bool) -> Result<MemoryDesc> {
        let (mut desc, rank) = ([0; _], tensor.rank as c_int);
        // SAFETY: `desc` has room for a descriptor, and the rank is within that of `Dims`.
        self.check("describe an operand", unsafe {
            match any {
                true => (self.memory_desc_init_by_tag)(
                    &mut desc,
                    rank,
                    &tensor.extents,
                    F32,
                    ANY_FORMAT,
                ),
                false => (self.memory_desc_init_by_strides)(
                    &mut desc,
                    rank,
                    &tensor.extents,
                    F32,
                    &tensor.strides,
                ),
            }
        })?;
        Ok(desc)
    }
}

pub(crate) struct Session {
    library: Library,
    // The stream goes before its engine does.
    stream: Owned,
    engine: Owned,
}

impl Session {
    pub(crate) fn new(library: Library) -> Result<Self> {
        // SAFETY: each is given a place for its handle, and the engine is live.
        unsafe {
            let engine = library.create("make an engine", library.engine_destroy, |out| {
                (library.engine_create)(out, CPU, 0)
            })?;
            let stream = library.create("make a stream", library.stream_destroy, |out| {
                (library.stream_create)(out, engine.0, IN_ORDER)
            })?;
            Ok(Self { library, stream, engine })
        }
    }

    /// Each slice runs from its operand's first element to its last.
    pub(crate) fn convolve(
        &mut self,
        context: &Context,
        convolution: &Convolution,
        inputs: &[&[f32]],
        output: &mut [f32],
    ) -> Result<()> {
        let (library, plan) = (self.library, self.plan(convolution)?);
        let inputs = inputs.iter().map(|input| (input.as_ptr().cast_mut(), input.len()));
        let operands = convolution.inputs.iter().zip([SOURCE, WEIGHTS, BIAS]).zip(inputs);
        let operands = operands
            .chain([((&convolution.output, DESTINATION), (output.as_mut_ptr(), output.len()))]);
        let (mut blocks, mut memories, mut reorder_back) = (Vec::new(), Vec::new(), None);
        for ((tensor, role), (start, len)) in operands {
            ensure!(
                len == tensor.span,
                Argument,
                "an operand has {len} elements, not {}",
                tensor.span
            );
            let own = library.describe(tensor, false)?;
            // SAFETY: the plan is live and has this operand. The slice holds what `own` describes,
            // and a block has the size of `chosen` and stays in `blocks`. Inputs are only read.
            unsafe {
                let chosen = (library.primitive_desc_query_md)(plan.0, role.1, role.2);
                let memory = self.memory(&own, start.cast())?;
                if (library.memory_desc_equal)(&own, chosen) != 0 {
                    memories.push((role, memory));
                    continue;
                }
                let block = context.block((library.memory_desc_get_size)(chosen))?;
                let staged = self.memory(chosen, block.view_mut::<u8>()?.as_mut_ptr())?;
                blocks.push(block);
                if role == DESTINATION {
                    reorder_back = Some((chosen, staged.0, own, memory));
                } else {
                    self.reorder((&own, memory.0), (chosen, staged.0))?;
                }
                memories.push((role, staged));
            }
        }
        let arguments: Vec<_> = memories
            .iter()
            .map(|(role, memory)| Argument { role: role.0, memory: memory.0 })
            .collect();
        // SAFETY: every operand has live memory in the layout that the plan chose.
        unsafe {
            self.execute(&plan, &arguments)?;
            reorder_back.map_or(Ok(()), |(chosen, staged, own, memory)| {
                self.reorder((chosen, staged), (&own, memory.0))
            })
        }
    }

    /// The primitive descriptor, in which oneDNN has chosen a kernel and its layouts.
    fn plan(&self, convolution: &Convolution) -> Result<Owned> {
        let (library, Convolution { inputs, output, stride, gaps, padding }) =
            (&self.library, convolution);
        let inputs =
            inputs.iter().map(|input| library.describe(input, true)).collect::<Result<Vec<_>>>()?;
        let (output, bias) =
            (library.describe(output, true)?, inputs.get(2).map_or(null(), std::ptr::from_ref));
        let (mut desc, describe) = ([0; _], library.dilated_convolution_forward_desc_init);
        // SAFETY: `desc` has room, the other descriptors are complete, and the bias may be null.
        unsafe {
            let status = describe(
                &mut desc,
                FORWARD_INFERENCE,
                DIRECT,
                &inputs[0],
                &inputs[1],
                bias,
                &output,
                stride,
                gaps,
                padding,
                padding,
            );
            library.check("describe the convolution", status)?;
            library.create("plan the convolution", library.primitive_desc_destroy, |out| {
                (library.primitive_desc_create)(out, &desc, null_mut(), self.engine.0, null_mut())
            })
        }
    }

    /// Wraps memory that holds what `desc` describes for as long as the result is used.
    unsafe fn memory(&self, desc: *const MemoryDesc, start: *mut u8) -> Result<Owned> {
        let library = &self.library;
        // SAFETY: the caller's promise.
        library.create("wrap an operand", library.memory_destroy, |out| unsafe {
            (library.memory_create)(out, desc, self.engine.0, start.cast())
        })
    }

    /// Copies between two live memories, each given with its descriptor.
    unsafe fn reorder(
        &self,
        from: (*const MemoryDesc, Handle),
        to: (*const MemoryDesc, Handle),
    ) -> Result<()> {
        let (library, engine) = (&self.library, self.engine.0);
        // SAFETY: the caller's promise.
        unsafe {
            let plan = library.create("plan a reorder", library.primitive_desc_destroy, |out| {
                (library.reorder_primitive_desc_create)(
                    out,
                    from.0,
                    engine,
                    to.0,
                    engine,
                    null_mut(),
                )
            })?;
            let arguments = [(SOURCE, from.1), (DESTINATION, to.1)];
            self.execute(&plan, &arguments.map(|(role, memory)| Argument { role: role.0, memory }))
        }
    }

    /// Runs a plan, and waits. The arguments are live, and are those that it expects.
    unsafe fn execute(&self, plan: &Owned, arguments: &[Argument]) -> Result<()> {
        let (library, count) = (&self.library, arguments.len() as c_int);
        // SAFETY: the caller's promise. The primitive runs on the thread that made it, as its
        // scratch memory requires.
        unsafe {
            let primitive =
                library.create("compile a kernel", library.primitive_destroy, |out| {
                    (library.primitive_create)(out, plan.0)
                })?;
            library.check(
                "run a kernel",
                (library.primitive_execute)(primitive.0, self.stream.0, count, arguments.as_ptr()),
            )?;
            library.check("finish a kernel", (library.stream_wait)(self.stream.0))
        }
    }
}
