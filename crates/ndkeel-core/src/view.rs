//! A borrowed strided layout, and the questions that kernels and planners ask of one.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::shape::INLINE;
use crate::{Result, Shape, ensure};

/// The step between neighbours along each axis, in elements.
pub type Strides = SmallVec<[isize; INLINE]>;

/// Where a tensor's elements lie in its memory: element `i` is at `offset + Σ i[k] · strides[k]`.
///
/// Everything is counted in elements. Strides may be zero or negative. Every position lies between
/// zero and a bound that leaves room to multiply it by an element's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [isize],
    pub(crate) offset: usize,
    pub(crate) run: Contiguity,
}

/// The number of elements, if they lie one after another. Most views are like that, and with this
/// known the questions about them need no loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(unreachable_pub)]
pub struct Contiguity(usize);

impl Contiguity {
    const BROKEN: Self = Self(usize::MAX);

    #[inline]
    pub(crate) fn whole(len: usize) -> Self {
        Self(len)
    }

    /// The shape is within the limits.
    #[inline]
    pub(crate) fn of(shape: &[usize], strides: &[isize]) -> Self {
        let (mut len, mut even) = (1, true);
        for (&extent, &stride) in shape.iter().zip(strides).rev() {
            even &= extent == 1 || stride == len as isize;
            len *= extent;
        }
        if even || len == 0 { Self(len) } else { Self::BROKEN }
    }
}

impl<'a> View<'a> {
    /// One element with no axes, at position zero.
    pub const SCALAR: Self = Self { shape: &[], strides: &[], offset: 0, run: Contiguity(1) };

    /// Checks that the parts describe a view.
    #[inline]
    pub fn new(shape: &'a [usize], strides: &'a [isize], offset: usize) -> Result<Self> {
        const LIMIT: i128 = isize::MAX as i128 / 8;
        ensure!(shape.len() == strides.len(), Shape, "{shape:?} has strides {strides:?}");
        let empty = Shape::count(shape)? == 0;
        let (mut first, mut last, mut steepest) = (offset as i128, offset as i128, 0);
        for (&extent, &stride) in shape.iter().zip(strides) {
            let reach = extent.saturating_sub(1) as i128 * stride as i128;
            *(if reach < 0 { &mut first } else { &mut last }) += reach;
            steepest = steepest.max(stride.unsigned_abs() as i128);
        }
        ensure!(
            first >= if empty { -LIMIT } else { 0 } && last.max(steepest) <= LIMIT,
            Shape,
            "{shape:?} with strides {strides:?} at offset {offset} reaches outside memory"
        );
        Ok(Self { shape, strides, offset, run: Contiguity::of(shape, strides) })
    }

    /// The extent along each axis.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The step along each axis.
    #[inline]
    pub fn strides(self) -> &'a [isize] {
        self.strides
    }

    /// The position of the element whose indices are all zero.
    #[inline]
    pub fn offset(self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        if self.is_contiguous() { self.run.0 } else { product(self.shape) }
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.run.0 == 0
    }

    /// The extent and stride of each axis that has more than one element, outermost first.
    #[inline]
    pub fn steps(self) -> impl DoubleEndedIterator<Item = (usize, isize)> + Clone + 'a {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|axis| axis.0 > 1)
    }

    /// Whether the elements lie one after another in row-major order.
    #[inline]
    pub fn is_contiguous(self) -> bool {
        self.run != Contiguity::BROKEN
    }

    /// The smallest range of positions that holds every element.
    #[inline]
    pub fn span(self) -> Range<usize> {
        match self.run {
            Contiguity(0) => 0..0,
            Contiguity::BROKEN => span(self.shape, self.strides, self.offset),
            Contiguity(len) => self.offset..self.offset + len,
        }
    }

    /// Whether no two elements can share a position. It is exact for any view made by permuting,
    /// flipping, slicing and broadcasting, and errs toward `false` for others.
    #[inline]
    pub fn is_distinct(self) -> bool {
        self.is_contiguous() || is_distinct(self.shape, self.strides)
    }

    /// The strides with which to walk this view as if it had `shape`, which it must broadcast to.
    #[inline]
    pub fn broadcast_strides(self, shape: &[usize]) -> Strides {
        let mut strides: Strides = smallvec![0; shape.len()];
        let own = self.shape.iter().zip(self.strides).rev();
        for (slot, (&extent, &stride)) in strides.iter_mut().rev().zip(own) {
            *slot = if extent == 1 { 0 } else { stride };
        }
        strides
    }

    /// The position of the element that comes `index`-th in row-major order.
    #[inline]
    pub fn position(self, mut index: usize) -> usize {
        self.steps().rev().fold(self.offset, |position, (extent, stride)| {
            let along = index % extent;
            index /= extent;
            position.wrapping_add_signed(along as isize * stride)
        })
    }

    /// Every element's position, in row-major order. It divides for each, so kernels avoid it.
    pub fn offsets(self) -> impl ExactSizeIterator<Item = usize> + 'a {
        (0..self.len()).map(move |index| self.position(index))
    }
}

// The answers for views with gaps, which are never empty. They take a view's parts, so that the
// callers can keep it in registers.

#[inline(never)]
fn product(shape: &[usize]) -> usize {
    shape.iter().product()
}

#[inline(never)]
fn span(shape: &[usize], strides: &[isize], offset: usize) -> Range<usize> {
    let (mut first, mut last) = (offset as isize, offset as isize);
    for (&extent, &stride) in shape.iter().zip(strides) {
        let reach = (extent - 1) as isize * stride;
        (first, last) = (first + reach.min(0), last + reach.max(0));
    }
    first as usize..last as usize + 1
}

#[inline(never)]
fn is_distinct(shape: &[usize], strides: &[isize]) -> bool {
    let axes = strides.iter().map(|stride| stride.unsigned_abs()).zip(shape.iter().copied());
    let mut axes: SmallVec<[_; 8]> = axes.filter(|axis| axis.1 > 1).collect();
    axes.sort_unstable();
    let next = |reach, &(stride, n)| (stride > reach).then(|| reach + stride * (n - 1));
    axes.iter().try_fold(0usize, next).is_some()
}
