//! Typed views of an invocation's operands in host memory.
#![allow(unsafe_code)]

use std::{borrow::Cow, ptr::NonNull};

use bytemuck::Pod;
use ndkeel_core::{DType, Element, Result, View, ensure, error};
use ndkeel_surface::Array;

use crate::Invocation;

/// An input: the memory that it spans, and where in that its elements lie.
#[derive(Debug)]
pub struct HostArray<'a, T: Clone> {
    span: Cow<'a, [T]>,
    view: View<'a>,
}

/// An output: the memory that it spans, and where in that its elements lie. What lies between the
/// elements belongs to other tensors.
#[derive(Debug)]
pub struct HostArrayMut<'a, T> {
    span: &'a mut [T],
    view: View<'a>,
}

/// The array's span, and its view counted from the start of that.
fn locate<T: Element>(array: Array<'_>) -> Result<(NonNull<[T]>, View<'_>)> {
    let stored = if array.dtype() == DType::Bool { DType::U8 } else { array.dtype() };
    ensure!(stored == T::DTYPE, DType, "{array} is not of {}", T::DTYPE);
    let (view, block) = (array.view(), array.block());
    if view.is_empty() {
        return Ok((NonNull::slice_from_raw_parts(NonNull::dangling(), 0), view));
    }
    let start = block.host_ptr();
    let start = start.ok_or_else(|| error!(Unsupported, "{block} has no host address"))?;
    let span = view.span();
    // SAFETY: an array lies inside its block.
    let first = unsafe { start.cast::<T>().add(span.start) };
    let view = View::new(view.shape(), view.strides(), view.offset() - span.start)?;
    Ok((NonNull::slice_from_raw_parts(first, span.len()), view))
}

impl<'a, T: Element + Pod> HostArray<'a, T> {
    pub(crate) fn of_input(call: &Invocation<'a>, n: usize) -> Result<Self> {
        let input = call.job().input(n)?;
        let (span, view) = locate::<T>(input)?;
        // SAFETY: the span is aligned, borrowed for `'a`, and any bits are a `T`. No output is lent
        // while `call` is shared, and the slice outlives this function only if it meets none.
        let span = unsafe { span.as_ref() };
        let meets = |output: &Array<'_>| {
            let [a, b] = [input, *output].map(|it| (it.block().offset(), it.bytes()));
            let (start, end) =
                ((a.0 + a.1.start).max(b.0 + b.1.start), (a.0 + a.1.end).min(b.0 + b.1.end));
            input.block().same_root(output.block()) && start < end
        };
        let shared = call.job().outputs().iter().any(meets);
        Ok(Self { span: if shared { span.to_vec().into() } else { span.into() }, view })
    }

    /// The positions of the elements in [`span`](Self::span).
    pub fn view(&self) -> View<'a> {
        self.view
    }

    /// The memory from the first element to the last.
    pub fn span(&self) -> &[T] {
        &self.span
    }

    /// The elements, if they lie one after another in row-major order.
    pub fn as_slice(&self) -> Option<&[T]> {
        self.view.is_contiguous().then_some(&self.span)
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> {
        let dense = self.view.is_contiguous();
        (0..self.view.len()).map(move |n| self.span[if dense { n } else { self.view.position(n) }])
    }
}

impl<'a, T: Element + Pod> HostArrayMut<'a, T> {
    pub(crate) fn of_output(call: &'a mut Invocation<'_>, n: usize) -> Result<Self> {
        let output = call.job().outputs().get(n);
        let (mut span, view) =
            locate::<T>(*output.ok_or_else(|| error!(Argument, "output {n} is missing"))?)?;
        // SAFETY: the span is aligned and its root is borrowed exclusively, with no job beside this
        // one. `call` stays borrowed, so no other output is lent, and inputs here were copied.
        Ok(Self { span: unsafe { span.as_mut() }, view })
    }

    /// The positions of the elements in [`span`](Self::span).
    pub fn view(&self) -> View<'a> {
        self.view
    }

    /// The memory from the first element to the last.
    pub fn span(&mut self) -> &mut [T] {
        self.span
    }

    /// The elements, if they lie one after another in row-major order.
    pub fn as_slice(&mut self) -> Option<&mut [T]> {
        self.view.is_contiguous().then_some(self.span)
    }

    /// Writes the elements in row-major order.
    pub fn fill(&mut self, values: impl IntoIterator<Item = T>) {
        if let Some(elements) = self.as_slice() {
            return elements.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        }
        self.view.offsets().zip(values).for_each(|(at, value)| self.span[at] = value);
    }
}
