//! One context's engine and stream, and a convolution on them.
//!
//! oneDNN is fast in layouts of its own, so operands are reordered into memory from the context,
//! where limits and counters see it. The library caches the primitives that it has compiled.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;

use ndkeel_core::{Result, ensure};
use ndkeel_memory::Context;

use crate::convolution::Convolution;
use crate::library::{Argument, Desc, Handle, Library, Owned};

// From `dnnl_types.h`.
const CPU: c_int = 1;
const IN_ORDER: u32 = 1;

/// An operand's role in an execution, and the query and index that give its chosen layout.
type Role = (c_int, c_int, c_int);
const SOURCE: Role = (1, 129, 0);
const WEIGHTS: Role = (33, 131, 0);
const BIAS: Role = (41, 131, 1);
const DESTINATION: Role = (17, 133, 0);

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
            let engine = library.create("make an engine", library.api.engine_destroy, |out| {
                (library.api.engine_create)(out, CPU, 0)
            })?;
            let stream = library.create("make a stream", library.api.stream_destroy, |out| {
                (library.api.stream_create)(out, engine.0, IN_ORDER)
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
        let (library, plan) = (self.library, self.library.plan(&self.engine, convolution)?);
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
                let chosen = (library.api.primitive_desc_query_md)(plan.0, role.1, role.2);
                let memory = self.memory(own.desc(), start.cast())?;
                if (library.api.memory_desc_equal)(own.desc(), chosen) != 0 {
                    memories.push((role, memory));
                    continue;
                }
                let block = context.block((library.api.memory_desc_get_size)(chosen))?;
                let staged = self.memory(chosen, block.view_mut::<u8>()?.as_mut_ptr())?;
                blocks.push(block);
                if role == DESTINATION {
                    reorder_back = Some((chosen, staged.0, own, memory));
                } else {
                    self.reorder((own.desc(), memory.0), (chosen, staged.0))?;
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
                self.reorder((chosen, staged), (own.desc(), memory.0))
            })
        }
    }

    /// Wraps memory that holds what `desc` describes for as long as the result is used.
    unsafe fn memory(&self, desc: Desc, start: *mut u8) -> Result<Owned> {
        let library = &self.library;
        // SAFETY: the caller's promise.
        library.create("wrap an operand", library.api.memory_destroy, |out| unsafe {
            (library.api.memory_create)(out, desc, self.engine.0, start.cast())
        })
    }

    /// Copies between two live memories, each given with its descriptor.
    unsafe fn reorder(&self, from: (Desc, Handle), to: (Desc, Handle)) -> Result<()> {
        let (library, engine) = (&self.library, self.engine.0);
        // SAFETY: the caller's promise.
        unsafe {
            let plan =
                library.create("plan a reorder", library.api.primitive_desc_destroy, |out| {
                    (library.api.reorder_primitive_desc_create)(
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
                library.create("compile a kernel", library.api.primitive_destroy, |out| {
                    (library.api.primitive_create)(out, plan.0)
                })?;
            library.check(
                "run a kernel",
                (library.api.primitive_execute)(
                    primitive.0,
                    self.stream.0,
                    count,
                    arguments.as_ptr(),
                ),
            )?;
            library.check("finish a kernel", (library.api.stream_wait)(self.stream.0))
        }
    }
}
