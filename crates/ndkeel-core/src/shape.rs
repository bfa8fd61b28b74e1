//! Shapes and axes.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::{Dim, Extent, Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The most elements that a shape may describe, so that its size in bytes fits an `isize`.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// The axes that a shape or its strides hold without allocating.
pub(crate) const INLINE: usize = 5;

/// A tensor's extent along each axis. It dereferences to a slice.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape<E = usize>(SmallVec<[E; INLINE]>);

/// A shape that may follow parameters.
pub type Dims = Shape<Dim>;

impl<E: Extent> Shape<E> {
    /// The most elements that `extents` can have, or an error past the limits of rank and size.
    #[inline]
    pub fn count(extents: &[E]) -> Result<usize> {
        let rank = extents.len();
        ensure!(rank <= MAX_RANK, Shape, "{rank} axes are more than the limit of {MAX_RANK}");
        // An empty shape's other extents still multiply into its strides, so they must fit too.
        let (mut room, mut empty) = (1usize, false);
        for extent in extents.iter().map(|extent| extent.most().max(0) as usize) {
            (room, empty) = (room.saturating_mul(extent.max(1)), empty | (extent == 0));
        }
        ensure!(room <= MAX_ELEMENTS, Shape, "the shape {extents:?} has too many elements");
        Ok(if empty { 0 } else { room })
    }

    /// The shape that both operands broadcast to, by NumPy's rule.
    #[inline]
    pub fn broadcast(a: &[E], b: &[E]) -> Result<Self> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Self::from(long);
        for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if extent.is(1) {
                extent.clone_from(other);
            } else if !other.is(1) && other != extent {
                return Err(error!(Shape, "shapes do not broadcast"));
            }
        }
        Ok(shape)
    }

    /// The number of elements.
    pub fn product(&self) -> E {
        self.iter().fold(E::of(1), |product, extent| product.times(extent))
    }

    /// Appends an axis.
    #[inline]
    pub fn push(&mut self, extent: E) {
        self.0.push(extent);
    }
}

/// A copy that spares the usual few items a call of `memcpy`, which costs more than they do.
#[inline(always)]
pub(crate) fn small<T: Clone + Default>(items: &[T]) -> SmallVec<[T; INLINE]> {
    let padded = std::array::from_fn(|n| items.get(n).cloned().unwrap_or_default());
    if items.len() <= INLINE {
        SmallVec::from_buf_and_len(padded, items.len())
    } else {
        items.into()
    }
}

/// The position of `axis` among `rank` axes; a negative one counts from the end.
#[inline]
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis } as usize;
    ensure!(position < rank, Shape, "axis {axis} is out of range for {rank} axes");
    Ok(position)
}

/// The bit mask of distinct `axes`, with bit 0 for the first axis. `None` stands for every axis.
pub fn resolve_axes(axes: Option<&[i64]>, rank: usize) -> Result<u64> {
    ensure!(rank <= MAX_RANK, Shape, "{rank} axes are more than the limit of {MAX_RANK}");
    let Some(axes) = axes else { return Ok((1 << rank) - 1) };
    axes.iter().try_fold(0, |mask, &axis| {
        let bit = 1 << resolve_axis(axis, rank)?;
        ensure!(mask & bit == 0, Shape, "axis {axis} is given twice");
        Ok(mask | bit)
    })
}

impl<E> Deref for Shape<E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        &self.0
    }
}

impl<E> DerefMut for Shape<E> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [E] {
        &mut self.0
    }
}

impl AsRef<[usize]> for Shape {
    #[inline]
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<E: Extent> From<&[E]> for Shape<E> {
    #[inline]
    fn from(extents: &[E]) -> Self {
        Self(small(extents))
    }
}

impl<E: Extent> From<&Shape<E>> for Shape<E> {
    #[inline]
    fn from(shape: &Self) -> Self {
        Self::from(&shape[..])
    }
}

impl<E: Extent, const N: usize> From<[E; N]> for Shape<E> {
    #[inline]
    fn from(extents: [E; N]) -> Self {
        Self::from(&extents[..])
    }
}

impl<E: Extent> From<Vec<E>> for Shape<E> {
    fn from(extents: Vec<E>) -> Self {
        Self::from(&extents[..])
    }
}

impl<E> FromIterator<E> for Shape<E> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = E>>(extents: I) -> Self {
        Self(extents.into_iter().collect())
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self[..] == other[..]
    }
}

impl<E: fmt::Debug> fmt::Debug for Shape<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl<E: fmt::Debug> fmt::Display for Shape<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
