//! One job that may run now.

use std::{any::Any, fmt, ops::Range};

use bytemuck::Pod;
use ndkeel_core::{Element, Error, Result, error};
use ndkeel_memory::Context;
use ndkeel_ops::random::Key;
use ndkeel_surface::{Array, Job};

use crate::{Commands, HostArray, HostArrayMut};

/// A job whose blocks are allocated and borrowed, and that nothing else runs beside. Only the
/// executor makes one.
pub struct Invocation<'a> {
    job: &'a Job<'a>,
    key: Key,
    commands: Option<&'a mut dyn Commands>,
}

impl<'a> Invocation<'a> {
    /// The caller holds the job's borrows for `'a`, and makes no other invocation meanwhile.
    #[inline]
    pub(crate) fn new(job: &'a Job<'a>, key: Key, commands: Option<&'a mut dyn Commands>) -> Self {
        Self { job, key, commands }
    }

    /// The job.
    #[inline]
    pub fn job(&self) -> &'a Job<'a> {
        self.job
    }

    /// The device's context, whose slots keep a helper's handles.
    pub fn context(&self) -> &'a Context {
        self.job.output().block().context()
    }

    /// A random job's stream.
    #[inline]
    pub fn key(&self) -> Key {
        self.key
    }

    /// The `n`-th input on the host; `u8` stands for bool. One that shares memory with an output is
    /// copied, so ask for inputs before writing.
    pub fn input<T: Element + Pod>(&self, n: usize) -> Result<HostArray<'a, T>> {
        HostArray::of_input(self, n)
    }

    /// The `n`-th output on the host; `u8` stands for bool. Every element must be written.
    pub fn output<T: Element + Pod>(&mut self, n: usize) -> Result<HostArrayMut<'_, T>> {
        HostArrayMut::of_output(self, n)
    }

    /// The device's handle: on a GPU, a `wgpu::Device`.
    pub fn device<D: Any>(&self) -> Result<&D> {
        let commands = self.commands.as_ref().ok_or_else(no_commands)?;
        commands.device().downcast_ref().ok_or_else(wrong_type::<D>)
    }

    /// Where to record work: on a GPU, a `wgpu::CommandEncoder`.
    pub fn encoder<E: Any>(&mut self) -> Result<&mut E> {
        let commands = self.commands.as_mut().ok_or_else(no_commands)?;
        commands.encoder().downcast_mut().ok_or_else(wrong_type::<E>)
    }

    /// The buffer that holds an operand, and the bytes of it that the operand spans: on a GPU, a
    /// `wgpu::Buffer`. Operands often share a buffer, so bind all of them as `read_write`.
    pub fn buffer<B: Any>(&self, array: Array<'_>) -> Result<(&B, Range<u64>)> {
        let (buffer, range) = self.commands.as_ref().ok_or_else(no_commands)?.buffer(array)?;
        Ok((buffer.downcast_ref().ok_or_else(wrong_type::<B>)?, range))
    }

    /// Runs WGSL with one invocation for each output element, as [`CustomOp::wgsl`] describes.
    ///
    /// [`CustomOp::wgsl`]: crate::CustomOp::wgsl
    pub fn dispatch(&mut self, source: &str) -> Result<()> {
        self.commands.as_mut().ok_or_else(no_commands)?.dispatch(self.job, source)
    }
}

fn no_commands() -> Error {
    error!(Unsupported, "this device takes no commands; use the typed views")
}

fn wrong_type<T>() -> Error {
    error!(Argument, "this device has no {}", std::any::type_name::<T>())
}

impl fmt::Debug for Invocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Invocation").field(self.job).finish()
    }
}
