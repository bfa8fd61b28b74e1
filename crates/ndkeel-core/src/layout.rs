//! An owned strided layout, and the view ops: they move no data.

use smallvec::SmallVec;

use crate::shape::INLINE;
use crate::view::Contiguity;
use crate::{Dim, Extent, Guard, Point, Symbol, Whole};
use crate::{Result, Shape, Strides, View, ensure, error, resolve_axes, resolve_axis};

type Steps<E> = SmallVec<[<E as Extent>::Signed; INLINE]>;

/// The owned form of a [`View`]. Axes given as `i64` count from the end when negative.
///
/// A `Layout<Dim>` follows parameters. Each of its view ops gives what the plain one would at every
/// point that its [guards](Self::guards) allow, or fails.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout<E: Extent = usize> {
    shape: Shape<E>,
    strides: Steps<E>,
    offset: E,
    facts: E::Facts,
}

impl Layout {
    /// The row-major layout of `shape`, from position zero.
    #[inline(always)]
    pub fn contiguous(shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        let (facts, rank) = (Contiguity::whole(Shape::count(&shape)?), shape.len());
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
        Ok(Self { shape, strides, offset: 0, facts })
    }

    /// Borrows the layout.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View { shape: &self.shape, strides: &self.strides, offset: self.offset, run: self.facts }
    }

    /// The same layout, `by` elements further on.
    #[inline]
    pub fn shifted(mut self, by: isize) -> Result<Self> {
        if by != 0 && !self.view().is_empty() {
            self.offset = self.offset.wrapping_add_signed(by);
            View::new(&self.shape, &self.strides, self.offset)?;
        }
        Ok(self)
    }

    /// `len` elements from `start` along one axis. Unlike a slice, it must fit.
    pub fn narrow(&self, axis: i64, start: i64, len: i64) -> Result<Self> {
        self.narrow_to(axis, start as isize, len as isize)
    }

    /// The same elements in row-major order under another shape, in which one extent may be −1
    /// for "the rest". The layout is `None` when no strides can express it and a copy is needed.
    pub fn reshape(&self, extents: &[i64]) -> Result<Option<Self>> {
        self.reshape_to(bytemuck::cast_slice(extents))
    }
}

impl Layout<Dim> {
    /// The plain layout at a point, which must satisfy the guards.
    pub fn at(&self, point: &Point) -> Result<Layout> {
        self.facts.iter().try_for_each(|guard| guard.check(point))?;
        let shape: Shape = self.shape.iter().map(|extent| extent.at(point) as usize).collect();
        let strides: Strides = self.strides.iter().map(|step| step.at(point) as isize).collect();
        let offset = if shape.contains(&0) { 0 } else { self.offset.at(point) as usize };
        let facts = View::new(&shape, &strides, offset)?.run;
        Ok(Layout { shape, strides, offset, facts })
    }

    /// A range of positions that holds every element at every point.
    pub fn span(&self) -> std::ops::Range<usize> {
        let (mut first, mut last) = (self.offset.clone(), self.offset.clone());
        for (extent, stride) in self.steps() {
            let end = if stride.bounds().1 > 0 { &mut last } else { &mut first };
            *end = (extent - 1) * stride + &*end;
        }
        first.bounds().0.max(0) as usize..last.bounds().1.max(0) as usize + 1
    }

    /// What it asks of the parameters beyond their bounds.
    pub fn guards(&self) -> &[Guard] {
        &self.facts
    }

    /// Calls `visit` for each appearance of a symbol.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let numbers = self.shape.iter().chain(&self.strides).chain([&self.offset]);
        numbers.for_each(|dim| dim.for_each_symbol(visit));
        self.facts.iter().flat_map(Guard::symbols).for_each(|symbol| visit(&symbol));
    }
}

impl<E: Extent> Layout<E> {
    /// The row-major layout of `shape`, from position zero.
    pub fn row_major(shape: Shape<E>) -> Result<Self> {
        Shape::count(&shape)?;
        let (zero, mut step) = (E::Signed::of(0), E::Signed::of(1));
        let mut strides: Steps<E> = (shape.iter().rev())
            .map(|extent| {
                let next = if extent.is(0) { step.clone() } else { step.times(&extent.signed()) };
                std::mem::replace(&mut step, next)
            })
            .collect();
        strides.reverse();
        let mut facts = E::facts(&shape, &strides, None);
        let valid = shape.iter().all(|extent| E::require(&zero, &extent.signed(), &mut facts));
        ensure!(valid, Shape, "{shape} can have a negative extent");
        Ok(Self { shape, strides, offset: E::of(0), facts })
    }

    #[inline]
    fn with(&self, shape: Shape<E>, strides: Steps<E>, offset: E) -> Self {
        Self { facts: E::facts(&shape, &strides, Some(&self.facts)), shape, strides, offset }
    }

    /// The extent along each axis.
    #[inline]
    pub fn shape(&self) -> &Shape<E> {
        &self.shape
    }

    /// The elements from one place to the next along each axis.
    pub fn strides(&self) -> &[E::Signed] {
        &self.strides
    }

    /// The extent and stride of each axis that may not have exactly one element, outermost first.
    fn steps(&self) -> impl DoubleEndedIterator<Item = (&E, &E::Signed)> {
        self.shape.iter().zip(&self.strides).filter(|axis| !axis.0.is(1))
    }

    /// Whether both always have the same elements in the same order.
    pub fn is_same(&self, other: &Self) -> bool {
        self.shape == other.shape && self.offset == other.offset && self.steps().eq(other.steps())
    }

    /// Whether the elements always lie one after another in row-major order.
    pub fn is_row_major(&self) -> bool {
        let next =
            |run: E, (n, step): (&E, &E::Signed)| (run.signed() == *step).then(|| run.times(n));
        self.steps().rev().try_fold(E::of(1), next).is_some()
    }

    /// The position of the element whose indices are all zero.
    pub fn offset(&self) -> &E {
        &self.offset
    }

    /// The same elements once each: an axis that was broadcast gets the extent one.
    pub fn without_repeats(&self) -> Self {
        let axes = self.shape.iter().zip(&self.strides);
        let shape = axes.map(|(n, step)| if step.is(0) { E::of(1) } else { n.clone() }).collect();
        self.with(shape, crate::shape::small(&self.strides), self.offset.clone())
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
        let flipped = (0..self.shape.len()).filter(|axis| mask >> axis & 1 == 1);
        Ok(flipped.fold(self.clone(), |layout, axis| {
            let extent = self.shape[axis].signed();
            layout.every(axis, &extent.minus(&E::Signed::of(1)), extent, -1)
        }))
    }

    /// Python's `start:stop:step` along one axis: bounds count from the end when negative, and
    /// are clamped.
    #[inline]
    pub fn slice(
        &self,
        axis: i64,
        start: Option<i64>,
        stop: Option<i64>,
        step: i64,
    ) -> Result<Self> {
        let axis = resolve_axis(axis, self.shape.len())?;
        ensure!(step != 0, Argument, "the step is zero");
        let (extent, of) = (self.shape[axis].signed(), E::Signed::of);
        // Numbers beyond the axis all mean the same, and could overflow.
        let reach = extent.most() + 1;
        let step = step.clamp(-reach, reach);
        let (low, high) =
            if step > 0 { (of(0), extent.clone()) } else { (of(-1), extent.minus(&of(1))) };
        let place = |at: Option<i64>, default: &E::Signed| {
            let Some(at) = at.map(|at| at.clamp(-reach, reach)) else { return Ok(default.clone()) };
            let at = if at < 0 { extent.plus(&of(at)) } else { of(at) };
            Ok(sorted(sorted(at, low.clone())?.1, high.clone())?.0)
        };
        let (from, to) = if step > 0 { (&low, &high) } else { (&high, &low) };
        let (start, stop) = (place(start, from)?, place(stop, to)?);
        let distance = sorted(stop.minus(&start).times(&of(step.signum())), of(0))?.1;
        Ok(self.every(axis, &start, distance.plus(&of(step.abs() - 1)).over(step.abs()), step))
    }

    /// `len` elements from `start` along one axis. Unlike a slice, it must fit.
    #[inline]
    pub fn narrow_to(&self, axis: i64, start: E::Signed, len: E::Signed) -> Result<Self> {
        let index = resolve_axis(axis, self.shape.len())?;
        let (extent, zero, mut facts) = (&self.shape[index], E::Signed::of(0), self.facts.clone());
        let fits = E::require(&zero, &start, &mut facts)
            && E::require(&zero, &len, &mut facts)
            && E::require(&start.plus(&len), &extent.signed(), &mut facts);
        ensure!(
            fits,
            Shape,
            "{len} elements from {start} do not fit axis {axis}, which has {extent}"
        );
        let mut part = self.every(index, &start, len, 1);
        part.facts = E::facts(&part.shape, &part.strides, Some(&facts));
        Ok(part)
    }

    /// `count` elements along one axis, `step` apart, which lie inside it.
    #[inline(always)]
    fn every(&self, axis: usize, start: &E::Signed, count: E::Signed, step: i64) -> Self {
        let (mut shape, mut strides) =
            (Shape::from(&self.shape[..]), crate::shape::small(&self.strides));
        let (mut offset, stride) = (self.offset.clone(), &self.strides[axis]);
        if count.most() > 1 {
            strides[axis] = stride.times(&E::Signed::of(step));
        }
        shape[axis] = E::unsigned(count);
        if !shape.iter().any(|extent| extent.is(0)) {
            offset = E::unsigned(offset.signed().plus(&start.times(stride)));
        }
        self.with(shape, strides, offset)
    }

    /// Repeats along new leading axes, and along axes of extent one.
    pub fn broadcast_to(&self, shape: &[E]) -> Result<Self> {
        Shape::count(shape)?;
        let fits = Shape::broadcast(&self.shape, shape).is_ok_and(|both| both[..] == *shape);
        ensure!(fits, Shape, "cannot broadcast to {shape:?}");
        let mut strides = Steps::<E>::from_elem(E::Signed::of(0), shape.len());
        let own = self.shape.iter().zip(&self.strides).rev();
        for (slot, (_, stride)) in strides.iter_mut().rev().zip(own).filter(|it| !it.1.0.is(1)) {
            slot.clone_from(stride);
        }
        let mut wide = self.with(shape.into(), strides, self.offset.clone());
        let zero = E::Signed::of(0);
        let valid = shape.iter().all(|extent| E::require(&zero, &extent.signed(), &mut wide.facts));
        ensure!(valid, Shape, "{shape:?} can have a negative extent");
        Ok(wide)
    }

    /// Inserts an axis of extent one, which becomes axis `axis`.
    pub fn expand_dims(&self, axis: i64) -> Result<Self> {
        let axis = resolve_axis(axis, self.shape.len() + 1)?;
        let (before, after) = self.shape.split_at(axis);
        let shape: Shape<E> = before.iter().chain(&[E::of(1)]).chain(after).cloned().collect();
        Shape::count(&shape)?;
        let mut strides = self.strides.clone();
        strides.insert(axis, E::Signed::of(0));
        Ok(self.with(shape, strides, self.offset.clone()))
    }

    /// Removes the given axes, which must have extent one; `None` removes all such axes.
    pub fn squeeze(&self, axes: Option<&[i64]>) -> Result<Self> {
        let mask = resolve_axes(axes, self.shape.len())?;
        let named = |axis: usize| mask >> axis & 1 == 1;
        for (axis, extent) in self.shape.iter().enumerate().filter(|it| named(it.0) && !it.1.is(1))
        {
            ensure!(axes.is_none(), Shape, "axis {axis} has extent {extent}, not 1");
            let stays = extent.fixed().is_some() || E::of(2).is_at_most(extent);
            ensure!(stays, Unsupported, "the rank would depend on whether {extent} is 1");
        }
        Ok(self
            .select((0..self.shape.len()).filter(|&axis| !named(axis) || !self.shape[axis].is(1))))
    }

    /// The same elements in row-major order under another shape, in which one extent may be −1
    /// for "the rest". The layout is `None` when strides cannot always express it.
    pub fn reshape_to(&self, extents: &[E::Signed]) -> Result<Option<Self>> {
        let Self { shape, mut strides, .. } = Self::row_major(self.complete(extents)?)?;
        if shape.iter().any(|extent| extent.is(0)) {
            return Ok(Some(self.with(shape, strides, E::of(0))));
        }
        // From the inside out, each new axis takes its elements from a run of old axes that step
        // evenly through memory.
        let mut old = self.steps().rev();
        let (mut left, mut stride) = (E::of(1), E::Signed::of(1));
        for (extent, slot) in shape.iter().zip(&mut strides).rev() {
            left = loop {
                if let Some(rest) = left.exactly_over(extent) {
                    break rest;
                }
                let Some((more, next)) = old.next() else { return Ok(None) };
                if left.is(1) {
                    stride = next.clone();
                } else if *next != stride.times(&left.signed()) {
                    return Ok(None);
                }
                left = left.times(more);
            };
            *slot = if extent.is(1) { E::Signed::of(0) } else { stride.clone() };
            stride = stride.times(&extent.signed());
        }
        Ok(Some(self.with(shape, strides, self.offset.clone())))
    }

    /// Replaces a −1 among `extents` so that they hold this layout's elements.
    fn complete(&self, extents: &[E::Signed]) -> Result<Shape<E>> {
        let len = self.shape.product();
        let refuse = || error!(Shape, "{len} elements do not fill the shape {extents:?}");
        let known = |extent: &E::Signed| {
            if extent.most() < 0 { E::of(1) } else { E::unsigned(extent.clone()) }
        };
        let mut shape: Shape<E> = extents.iter().map(known).collect();
        Shape::count(&shape)?;
        let mut open = extents.iter().enumerate().filter(|(_, extent)| extent.most() < 0);
        match (open.next(), open.next()) {
            (None, _) if shape.product() == len => {}
            (Some((axis, extent)), None) if extent.is(-1) => {
                shape[axis] = len.exactly_over(&shape.product()).ok_or_else(refuse)?;
            }
            _ => return Err(refuse()),
        }
        Ok(shape)
    }

    fn select(&self, axes: impl Iterator<Item = usize> + Clone) -> Self {
        let shape = axes.clone().map(|axis| self.shape[axis].clone()).collect();
        self.with(shape, axes.map(|axis| self.strides[axis].clone()).collect(), self.offset.clone())
    }
}

/// The lesser and the greater, if the parameters make no difference to which is which.
#[inline(always)]
fn sorted<N: Whole>(a: N, b: N) -> Result<(N, N)> {
    if a.is_at_most(&b) {
        return Ok((a, b));
    }
    let known = b.is_at_most(&a);
    ensure!(known, Unsupported, "the slice would be clamped for only some values: {a} against {b}");
    Ok((b, a))
}

impl From<View<'_>> for Layout {
    #[inline]
    fn from(view: View<'_>) -> Self {
        let strides = crate::shape::small(view.strides);
        Self { shape: view.shape.into(), strides, offset: view.offset, facts: view.run }
    }
}

impl Layout<Dim> {
    /// The symbolic form of a plain layout.
    pub(crate) fn constant(view: View<'_>) -> Self {
        let shape = view.shape.iter().map(|&extent| extent.into()).collect();
        let strides = view.strides.iter().map(|&stride| (stride as i64).into()).collect();
        Self { shape, strides, offset: view.offset.into(), facts: Vec::new() }
    }
}
