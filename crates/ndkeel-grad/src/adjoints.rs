//! The gradients that have reached each block so far.
//!
//! They belong to memory rather than to tensors, which makes views and writes right without a rule
//! for either. Most are of a whole block under some order and shape, and are only summed. The others
//! are added into a dense image of the block.

use std::cmp::Reverse;

use ahash::AHashMap;
use ndkeel::{Dim, Keep, Layout, Result, Runtime, Tensor, surface::Value};
use ndkeel_core::SharedLayout;

use crate::shapes::{dims, inverse, is_one};

/// How a value is used by the step that its gradient is taken for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// It is the whole of a new block.
    Defined,
    Overwritten,
    Kept,
}

#[derive(Default)]
struct Adjoint {
    /// Each for the elements of a layout, which does not repeat any.
    terms: Vec<(Layout<Dim>, Tensor)>,
    image: Option<Tensor>,
}

pub(crate) struct Adjoints<'a> {
    rt: &'a Runtime,
    blocks: AHashMap<u64, Adjoint>,
}

impl<'a> Adjoints<'a> {
    pub(crate) fn new(rt: &'a Runtime) -> Self {
        Self { rt, blocks: AHashMap::new() }
    }

    /// A value's tensor, which keeps its block in the plan while it lives, and its layout.
    fn open(&self, value: Value) -> Result<(Tensor, Layout<Dim>)> {
        self.rt.with_recording(|recording| {
            Ok((recording.tensor(value), recording.graph().layout(value).symbolic().into_owned()))
        })
    }

    /// `g` has the value's dtype and shape.
    pub(crate) fn add(&mut self, value: Value, mut g: Tensor) -> Result<()> {
        let (x, mut layout) = self.open(value)?;
        let repeats = |(extent, step): (&Dim, &Dim)| step.fixed() == Some(0) && !is_one(extent);
        let axes = layout.shape().iter().zip(layout.strides()).map(repeats).zip(0..);
        let repeated: Vec<i64> = axes.filter_map(|(yes, axis)| yes.then_some(axis)).collect();
        if layout.shape().iter().any(|extent| extent.fixed() == Some(0)) {
            return Ok(());
        }
        if !repeated.is_empty() {
            (g, layout) = (g.sum(Keep(&repeated[..]))?, layout.without_repeats());
        }
        let adjoint = self.blocks.entry(x.block().id()).or_default();
        // Summed at once, a gradient that comes from many places is held only once.
        match adjoint.terms.last_mut().filter(|last| last.0.is_same(&layout)) {
            Some((_, sum)) => *sum = (&*sum + g)?,
            None => adjoint.terms.push((layout, g)),
        }
        Ok(())
    }

    /// The gradient of a value, unless none has reached its block.
    pub(crate) fn take(&mut self, value: Value, using: Use) -> Result<Option<Tensor>> {
        let (x, layout) = self.open(value)?;
        let Some(Adjoint { terms, image }) = self.blocks.remove(&x.block().id()) else {
            return Ok(None);
        };
        let (mut sum, mut rest) = (None::<Tensor>, Vec::new());
        for (own, g) in &terms {
            match (rearranged(g, own, &layout)?, &sum) {
                (Some(g), Some(before)) => sum = Some((before + g)?),
                (Some(g), None) => sum = Some(g),
                (None, _) => rest.push((own, g)),
            }
        }
        if image.is_none() && rest.is_empty() {
            if using == Use::Kept {
                self.blocks.insert(x.block().id(), Adjoint { terms, image });
            }
            return Ok(sum);
        }
        let image = match image {
            Some(image) => image,
            None if using == Use::Defined => self.rt.zeros(x.extents(), x.dtype())?,
            None => self.rt.zeros([x.block().len() / x.dtype().size()], x.dtype())?,
        };
        for (own, g) in rest.into_iter().chain(sum.as_ref().map(|sum| (&layout, sum))) {
            self.view(&image, own)?.in_place().add(g)?;
        }
        let own = self.view(&image, &layout)?;
        if using == Use::Defined {
            return Ok(Some(own));
        }
        let g = own.copy()?;
        if using == Use::Overwritten {
            own.assign(0)?;
        }
        self.blocks.insert(x.block().id(), Adjoint { terms: Vec::new(), image: Some(image) });
        Ok(Some(g))
    }

    fn view(&self, image: &Tensor, layout: &Layout<Dim>) -> Result<Tensor> {
        let layout = SharedLayout::from(layout.clone());
        self.rt.with_recording(|recording| {
            let value = recording.graph().input(image.block(), image.dtype(), &layout)?;
            Ok(recording.tensor(value))
        })
    }
}

/// A gradient for `from` as one for `to`, if both are the same gapless stretch of memory.
fn rearranged(g: &Tensor, from: &Layout<Dim>, to: &Layout<Dim>) -> Result<Option<Tensor>> {
    if from.is_same(to) {
        return Ok(Some(g.clone()));
    }
    let alike = from.offset() == to.offset() && from.shape().product() == to.shape().product();
    let Some((theirs, own)) = memory_order(from).zip(memory_order(to)).filter(|_| alike) else {
        return Ok(None);
    };
    let shape = dims(own.iter().map(|&axis| &to.shape()[axis as usize]));
    g.permute_dims(theirs)?.reshape(shape)?.permute_dims(inverse(&own)).map(Some)
}

/// The order of axes in which a layout is row-major, if there is one.
fn memory_order(layout: &Layout<Dim>) -> Option<Vec<i64>> {
    let mut order: Vec<_> = (0..layout.shape().len() as i64).collect();
    order.sort_by_key(|&axis| Reverse(layout.strides()[axis as usize].bounds().1));
    layout.permute(&order).is_ok_and(|sorted| sorted.is_row_major()).then_some(order)
}
