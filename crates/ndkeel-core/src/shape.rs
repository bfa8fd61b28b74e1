//! Shapes and axes.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::{Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The most elements that a shape may describe, so that its size in bytes fits an `isize`.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// The axes that a shape or its strides hold without allocating.
pub(crate) const INLINE: usize = 5;

/// A tensor's extent along each axis. It dereferences to a slice.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; INLINE]>);

impl Shape {
    /// The number of elements in `extents`, or an error past the limits of rank and size.
    #[inline]
    pub fn count(extents: &[usize]) -> Result<usize> {
        let rank = extents.len();
        ensure!(rank <= MAX_RANK, Shape, "{rank} axes are more than the limit of {MAX_RANK}");
        // An empty shape's other extents still multiply into its strides, so they must fit too.
        let (mut room, mut empty) = (1usize, false);
        for &extent in extents {
            (room, empty) = (room.saturating_mul(extent.max(1)), empty | (extent == 0));
        }
        ensure!(room <= MAX_ELEMENTS, Shape, "the shape {extents:?} has too many elements");
        Ok(if empty { 0 } else { room })
    }

    /// The shape that both operands broadcast to, by NumPy's rule.
    #[inline]
    pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Self> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Self::from(long);
        for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *extent == 1 {
                *extent = other;
            } else if other != 1 && other != *extent {
                return Err(error!(Shape, "shapes do not broadcast"));
            }
        }
        Ok(shape)
    }

    /// Appends an axis.
    #[inline]
    pub fn push(&mut self, extent: usize) {
        self.0.push(extent);
    }
}

/// A copy that spares the usual few items a call of `memcpy`, which costs more than they do.
#[inline(always)]
pub(crate) fn small<T: Copy + Default>(items: &[T]) -> SmallVec<[T; INLINE]> {
    let padded = std::array::from_fn(|n| items.get(n).copied().unwrap_or_default());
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

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl AsRef<[usize]> for Shape {
    #[inline]
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(extents: &[usize]) -> Self {
        Self(small(extents))
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        Self::from(&shape[..])
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(extents: [usize; N]) -> Self {
        Self::from(&extents[..])
    }
}

impl From<Vec<usize>> for Shape {
    fn from(extents: Vec<usize>) -> Self {
        Self::from(&extents[..])
    }
}

impl FromIterator<usize> for Shape {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(extents: I) -> Self {
        Self(extents.into_iter().collect())
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self[..] == other[..]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
