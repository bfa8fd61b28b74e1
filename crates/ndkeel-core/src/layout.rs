//! An owned strided layout, and the view ops: they move no data.

use crate::shape::INLINE;
use crate::view::Run;
use crate::{Result, Shape, Strides, View, ensure, error, resolve_axes, resolve_axis};

/// The owned form of a [`View`]. Axes given as `i64` count from the end when negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Shape,
    strides: Strides,
    offset: usize,
    run: Run,
}

impl Layout {
    /// The row-major layout of `shape`, from position zero.
    #[inline(always)]
    pub fn contiguous(shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        let (run, rank) = (Run::whole(Shape::count(&shape)?), shape.len());
        let fill = |strides: &mut [isize]| {
            let mut step = 1;
            for (axis, stride) in strides.iter_mut().enumerate().rev() {
                *stride = step;
                step *= shape.get(axis).map_or(1, |&extent| extent.max(1) as isize);
            }
        };
        // A loop of a fixed length keeps the usual few in registers.
        let strides = if rank <= INLINE {
            let mut few = [0; INLINE];
            fill(&mut few);
            Strides::from_buf_and_len(few, rank)
        } else {
            let mut many = Strides::from_elem(0, rank);
            fill(&mut many);
            many
        };
        Ok(Self { shape, strides, offset: 0, run })
    }

    fn new(shape: Shape, strides: Strides, offset: usize) -> Self {
        Self { run: Run::of(&shape, &strides), shape, strides, offset }
    }

    /// Borrows the layout.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View { shape: &self.shape, strides: &self.strides, offset: self.offset, run: self.run }
    }

    /// The extent along each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The axes in the order that `axes` lists them.
    pub fn permute(&self, axes: &[i64]) -> Result<Self> {
        let rank = self.shape.len();
        ensure!(axes.len() == rank, Shape, "{axes:?} is not an order of {rank} axes");
        resolve_axes(Some(axes), rank)?;
        Ok(self.select(axes.iter().map(|axis| axis.rem_euclid(rank as i64) as usize)))
    }

    /// Reverses the given axes, or all of them.
    pub fn flip(&self, axes: Option<&[i64]>) -> Result<Self> {
        let mask = resolve_axes(axes, self.shape.len())?;
        let mut flipped = (0..self.shape.len()).filter(|axis| mask >> axis & 1 == 1);
        flipped.try_fold(self.clone(), |layout, axis| layout.slice(axis as i64, None, None, -1))
    }

    /// Python's `start:stop:step` along one axis: bounds count from the end when negative, and
    /// are clamped.
    pub fn slice(
        &self,
        axis: i64,
        start: Option<i64>,
        stop: Option<i64>,
        step: i64,
    ) -> Result<Self> {
        let axis = resolve_axis(axis, self.shape.len())?;
        ensure!(step != 0, Argument, "the step is zero");
        let extent = self.shape[axis] as i64;
        let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
        let place = |at: i64| (if at < 0 { at + extent } else { at }).clamp(low, high);
        let (from, to) = if step > 0 { (low, high) } else { (high, low) };
        let (start, stop) = (start.map_or(from, place), stop.map_or(to, place));
        let distance = ((stop - start) * step.signum()).max(0) as u64;
        let count = distance.div_ceil(step.unsigned_abs()) as usize;

        let Self { mut shape, mut strides, mut offset, .. } = self.clone();
        shape[axis] = count;
        if !shape.contains(&0) {
            offset = offset.wrapping_add_signed(start as isize * strides[axis]);
        }
        if count > 1 {
            strides[axis] *= step as isize;
        }
        Ok(Self::new(shape, strides, offset))
    }

    /// `len` elements from `start` along one axis. Unlike a slice, it must fit.
    pub fn narrow(&self, axis: i64, start: i64, len: i64) -> Result<Self> {
        let extent = self.shape[resolve_axis(axis, self.shape.len())?];
        ensure!(
            start >= 0 && len >= 0 && len <= extent as i64 - start,
            Shape,
            "{len} elements from {start} do not fit axis {axis}, which has {extent}"
        );
        self.slice(axis, Some(start), Some(start + len), 1)
    }

    /// Repeats along new leading axes, and along axes of extent one.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Shape::count(shape)?;
        let fits = Shape::broadcast(&self.shape, shape).is_ok_and(|both| both[..] == *shape);
        ensure!(fits, Shape, "cannot broadcast to {shape:?}");
        let strides = self.view().broadcast_strides(shape);
        Ok(Self::new(shape.into(), strides, self.offset))
    }

    /// Inserts an axis of extent one, which becomes axis `axis`.
    pub fn expand_dims(&self, axis: i64) -> Result<Self> {
        let axis = resolve_axis(axis, self.shape.len() + 1)?;
        let (before, after) = self.shape.split_at(axis);
        let shape: Shape = before.iter().chain(&[1]).chain(after).copied().collect();
        Shape::count(&shape)?;
        let mut strides = self.strides.clone();
        strides.insert(axis, 0);
        Ok(Self::new(shape, strides, self.offset))
    }

    /// Removes the given axes, which must have extent one; `None` removes all such axes.
    pub fn squeeze(&self, axes: Option<&[i64]>) -> Result<Self> {
        let mask = resolve_axes(axes, self.shape.len())?;
        let named = |axis: usize| mask >> axis & 1 == 1;
        let all = 0..self.shape.len();
        match all.clone().find(|&axis| axes.is_some() && named(axis) && self.shape[axis] != 1) {
            Some(axis) => Err(error!(Shape, "axis {axis} has extent {}, not 1", self.shape[axis])),
            None => Ok(self.select(all.filter(|&axis| !named(axis) || self.shape[axis] != 1))),
        }
    }

    /// The same elements in row-major order under another shape, in which one extent may be −1
    /// for "the rest". The layout is `None` when no strides can express it and a copy is needed.
    pub fn reshape(&self, extents: &[i64]) -> Result<Option<Self>> {
        let mut reshaped = Self::contiguous(self.complete(extents)?)?;
        if self.view().is_empty() {
            return Ok(Some(reshaped));
        }
        // From the inside out, each new axis takes its elements from a run of old axes that step
        // evenly through memory.
        let mut old = self.view().steps().rev();
        let (mut left, mut stride) = (1, 1);
        for (&extent, slot) in reshaped.shape.iter().zip(&mut reshaped.strides).rev() {
            while left % extent != 0 {
                let Some((more, next)) = old.next() else { return Ok(None) };
                if left == 1 {
                    stride = next;
                } else if next != stride * left as isize {
                    return Ok(None);
                }
                left *= more;
            }
            *slot = if extent == 1 { 0 } else { stride };
            (left, stride) = (left / extent, stride * extent as isize);
        }
        Ok(Some(Self::new(reshaped.shape, reshaped.strides, self.offset)))
    }

    /// Replaces a −1 among `extents` so that they hold this layout's elements.
    fn complete(&self, extents: &[i64]) -> Result<Shape> {
        let len = self.view().len();
        let refuse = || error!(Shape, "{len} elements do not fill the shape {extents:?}");
        let mut shape: Shape = extents.iter().map(|extent| extent.unsigned_abs() as _).collect();
        let known = Shape::count(&shape)?;
        let mut open = extents.iter().enumerate().filter(|(_, extent)| **extent < 0);
        match (open.next(), open.next()) {
            (None, _) if known == len => {}
            (Some((axis, -1)), None) if known > 0 && len.is_multiple_of(known) => {
                shape[axis] = len / known;
            }
            _ => return Err(refuse()),
        }
        Ok(shape)
    }

    fn select(&self, axes: impl Iterator<Item = usize> + Clone) -> Self {
        let shape = axes.clone().map(|axis| self.shape[axis]).collect();
        Self::new(shape, axes.map(|axis| self.strides[axis]).collect(), self.offset)
    }
}

impl From<View<'_>> for Layout {
    #[inline]
    fn from(view: View<'_>) -> Self {
        let strides = crate::shape::small(view.strides);
        Self { shape: view.shape.into(), strides, offset: view.offset, run: view.run }
    }
}
