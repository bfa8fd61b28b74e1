//! Memory-mapped files, whose tensors use the file's own pages.
#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use ndkeel::memory::Pages;
use ndkeel_core::Result;

use crate::TensorInfo;
use crate::source::{self, io_error};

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
    /// # Safety
    ///
    /// The file does not change while any window on it lives.
    pub(crate) unsafe fn of_file(path: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        let map = unsafe { Mmap::map(&source::open(path)?) }.map_err(io_error)?;
        Ok(Self { range: 0..map.len(), map: Arc::new(map) })
    }

    /// The elements at `position`, if they can be used where they lie.
    pub(crate) fn elements(&self, info: &TensorInfo, position: u64) -> Option<Self> {
        let start = position as usize;
        // A map starts on a page, so a position's alignment is that of its address.
        let aligned = info.format().is_some() || start.is_multiple_of(info.dtype().size());
        let usable = aligned && !info.big_endian && info.float8.is_none();
        usable.then(|| Self { map: self.map.clone(), range: start..start + info.bytes() })
    }
}

impl Pages for Window {
    #[cfg(unix)]
    fn release(&self, bytes: Range<usize>) {
        /// Reading one page may map all that lie in the same aligned stretch of this size.
        const AROUND: usize = 2 << 20;
        let base = self.map.as_ptr().addr();
        let [start, end] = [bytes.start, bytes.end].map(|at| base + self.range.start + at);
        let start = (start / AROUND * AROUND).saturating_sub(base);
        let end = (end.next_multiple_of(AROUND) - base).min(self.map.len());
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the map is shared and read-only, so a page that is dropped is read again from the
        // file, which does not change. If the system refuses, the pages only stay.
        let _ =
            unsafe { self.map.unchecked_advise_range(advice, start, end.saturating_sub(start)) };
    }

    #[cfg(not(unix))]
    fn release(&self, _: Range<usize>) {}
}
