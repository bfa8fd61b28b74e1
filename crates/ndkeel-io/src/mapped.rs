//! Memory-mapped files, whose tensors use the file's own pages.
#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use ndkeel_core::Result;

use crate::source::{self, Reader, io_error};
use crate::{TensorFile, TensorInfo};

/// A range of a mapped file, which it keeps mapped.
#[derive(Clone)]
pub(crate) struct Window {
    map: Arc<Mmap>,
    range: Range<usize>,
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

impl Window {
    /// The elements at `position`, if they can be used where they lie.
    pub(crate) fn elements(&self, info: &TensorInfo, position: u64) -> Option<Self> {
        let start = position as usize;
        // A map starts on a page, so a position's alignment is that of its address.
        let usable = !info.big_endian && start.is_multiple_of(info.dtype().size());
        usable.then(|| Self { map: self.map.clone(), range: start..start + info.bytes() })
    }
}

impl TensorFile {
    /// Like [`open`](Self::open), but maps the file into memory.
    ///
    /// Every tensor that it loads is frozen. On the CPU such a tensor is the file's own pages: it
    /// takes no time to load, and processes share it. Members of a `.npz` archive, and big-endian
    /// or misaligned elements, are copied, as is whatever goes to a GPU.
    ///
    /// # Safety
    ///
    /// No process may write to the file or truncate it while this value, or a tensor loaded from
    /// it, lives. Deleting the file is fine, and so is replacing it as [`save`](crate::save) does.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::named(path.display().to_string(), || {
            // SAFETY: the caller promises that the file does not change.
            let map = unsafe { Mmap::map(&source::open(path)?) }.map_err(io_error)?;
            let whole = Window { range: 0..map.len(), map: Arc::new(map) };
            Ok((Reader::of_bytes(whole.clone()), Some(whole)))
        })
    }
}
