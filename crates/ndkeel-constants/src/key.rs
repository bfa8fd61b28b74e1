//! What the cache looks constants up by. A lookup borrows its key; only an entry owns one.

use std::hash::{Hash, Hasher};

use ndkeel_core::DType;

/// What the bytes of a key mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// They are the constant's elements.
    Values(DType),
    /// They are the caller's name for it.
    Named,
    /// They describe a layout of this range of the root block with this id.
    Derived { source: u64, offset: usize, len: usize, tag: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

impl Hash for Key<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.kind {
            Kind::Values(dtype) => state.write_u8(dtype.code()),
            Kind::Named => {}
            Kind::Derived { source, offset, len, tag } => (source, offset, len, tag).hash(state),
        }
        state.write(self.bytes);
    }
}
