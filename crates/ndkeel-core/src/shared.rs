//! Layouts as tensors and graphs hold them: shared, and either fixed or following parameters.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use crate::{Dim, Layout, Point, Result, View};

/// Each thread keeps this many layouts, by their hash. A program has few at any one time.
const KEPT: usize = 1024;

thread_local! {
    static INTERNED: RefCell<Vec<Option<Arc<Layout>>>> = RefCell::new(vec![None; KEPT]);
}

impl Layout {
    /// A shared copy of `view`. Equal views usually give the same one, which takes no allocation
    /// and compares by address.
    pub fn interned(view: View<'_>) -> Arc<Self> {
        let mix = |hash: usize, word: usize| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let axes = || view.shape.iter().zip(view.strides);
        let hash =
            axes().fold(mix(1, view.offset), |hash, (&n, &step)| mix(mix(hash, n), step as _));
        let is_same = |known: &Arc<Self>| {
            let known = known.view();
            (known.offset, known.rank()) == (view.offset, view.rank())
                && axes().eq(known.shape.iter().zip(known.strides))
        };
        let found = INTERNED.try_with(|kept| {
            let slot = &mut kept.borrow_mut()[hash >> (usize::BITS - KEPT.ilog2())];
            match slot {
                Some(known) if is_same(known) => known.clone(),
                _ => slot.insert(Arc::new(view.into())).clone(),
            }
        });
        found.unwrap_or_else(|_| Arc::new(view.into()))
    }
}

/// A layout that is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SharedLayout {
    /// One that no parameter affects.
    Fixed(Arc<Layout>),
    /// One that follows parameters.
    Free(Arc<Layout<Dim>>),
}

impl SharedLayout {
    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        match self {
            Self::Fixed(layout) => layout.shape().len(),
            Self::Free(layout) => layout.shape().len(),
        }
    }

    /// Whether it follows parameters.
    #[inline]
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Free(_))
    }

    /// The layout in symbolic form, whichever it is.
    pub fn symbolic(&self) -> Cow<'_, Layout<Dim>> {
        match self {
            Self::Fixed(layout) => Cow::Owned(Layout::constant(layout.view())),
            Self::Free(layout) => Cow::Borrowed(layout),
        }
    }

    /// The layout at a point.
    pub fn at(&self, point: &Point) -> Result<Arc<Layout>> {
        match self {
            Self::Fixed(layout) => Ok(layout.clone()),
            Self::Free(layout) => Ok(Layout::interned(layout.at(point)?.view())),
        }
    }
}

impl From<Layout> for SharedLayout {
    #[inline]
    fn from(layout: Layout) -> Self {
        Self::Fixed(Layout::interned(layout.view()))
    }
}

impl From<Layout<Dim>> for SharedLayout {
    fn from(layout: Layout<Dim>) -> Self {
        let mut free = false;
        layout.for_each_symbol(&mut |_| free = true);
        match (!free).then(|| layout.at(Point::CURRENT)) {
            Some(Ok(fixed)) => fixed.into(),
            _ => Self::Free(Arc::new(layout)),
        }
    }
}
