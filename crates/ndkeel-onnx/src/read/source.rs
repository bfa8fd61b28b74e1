//! The bytes of a model's file and of its external data, read or mapped.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;
use memmap2::Mmap;
use ndkeel::memory::Pages;
use ndkeel_core::{Error, Result, ensure, error};

/// Protobuf's own limit. A larger model keeps its weights in external data.
const MOST_BYTES: u64 = i32::MAX as u64;

/// Some bytes of a file.
#[derive(Clone)]
pub(crate) struct Span {
    pub bytes: Bytes,
    map: Option<Arc<Mmap>>,
}

/// A model's file, and the way to those beside it.
#[derive(Clone)]
pub(crate) struct Source {
    pub model: Span,
    folder: Option<PathBuf>,
    /// The folder in which the file really lies, if its path is a link.
    target: Option<PathBuf>,
    external: AHashMap<String, Span>,
}

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn io(cause: std::io::Error) -> Error {
    error!(Io, "{cause}")
}

impl Source {
    pub(crate) fn of_bytes(bytes: Bytes) -> Self {
        Self {
            model: Span { bytes, map: None },
            folder: None,
            target: None,
            external: AHashMap::new(),
        }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self::beside(path, Span::read(path, MOST_BYTES)?))
    }

    /// # Safety
    ///
    /// Neither the file nor its external data changes while anything that was loaded from it lives.
    pub(crate) unsafe fn map(path: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self::beside(path, unsafe { Span::map(path, MOST_BYTES) }?))
    }

    fn beside(path: &Path, model: Span) -> Self {
        let target = fs::canonicalize(path).ok().and_then(|it| it.parent().map(Path::to_owned));
        Self { model, folder: path.parent().map(Path::to_owned), target, external: AHashMap::new() }
    }

    /// A file of external data, which is mapped if the model is.
    pub(crate) fn external(&mut self, location: &str) -> Result<Span> {
        if !self.external.contains_key(location) {
            let span = self.locate(location).and_then(|path| match self.model.map {
                // SAFETY: whoever mapped the model made the promise for its external data too.
                Some(_) => unsafe { Span::map(&path, u64::MAX) },
                None => Span::read(&path, u64::MAX),
            });
            let span = span.map_err(|it| it.context(format_args!("external data {location:?}")))?;
            self.external.insert(location.into(), span);
        }
        Ok(self.external[location].clone())
    }

    fn locate(&self, location: &str) -> Result<PathBuf> {
        let folder = self.folder.as_ref();
        let folder = folder.ok_or_else(|| {
            error!(Unsupported, "a model from bytes has no folder; open its path")
        })?;
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            Path::new(location).components().all(stays),
            Format,
            "the path leaves the model's folder"
        );
        let real = |path: PathBuf| fs::canonicalize(Path::new(".").join(path)).map_err(io);
        let path = real(folder.join(location))?;
        // A hub's cache links the model and its data into one other folder.
        let is_inside =
            path.starts_with(real(folder.clone())?) || self.target.as_deref() == path.parent();
        ensure!(is_inside, Format, "a link in the path leaves the model's folder");
        Ok(path)
    }
}

impl Span {
    fn open(path: &Path, most: u64) -> Result<File> {
        // Asked first, because opening a pipe waits for a writer.
        let metadata = fs::metadata(path).map_err(io)?;
        ensure!(metadata.is_file(), Io, "this is not a regular file");
        ensure!(
            metadata.len() <= most,
            Format,
            "{} bytes are more than the limit of {most}",
            metadata.len()
        );
        File::open(path).map_err(io)
    }

    fn read(path: &Path, most: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut Self::open(path, most)?, &mut bytes).map_err(io)?;
        Ok(Self { bytes: bytes.into(), map: None })
    }

    unsafe fn map(path: &Path, most: u64) -> Result<Self> {
        // SAFETY: the caller's promise.
        let map = Arc::new(unsafe { Mmap::map(&Self::open(path, most)?) }.map_err(io)?);
        Ok(Self { bytes: Bytes::from_owner(Mapping(map.clone())), map: Some(map) })
    }

    /// Some bytes of the same file.
    pub(crate) fn with(&self, bytes: Bytes) -> Self {
        Self { bytes, map: self.map.clone() }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.map.is_some()
    }
}

impl AsRef<[u8]> for Span {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Pages for Span {
    #[cfg(unix)]
    fn release(&self, range: Range<usize>) {
        /// Reading one page may map all that lie in the same aligned stretch of this size.
        const AROUND: usize = 2 << 20;
        let Some(map) =
            self.map.as_ref().filter(|it| it.as_ptr_range().contains(&self.bytes.as_ptr()))
        else {
            return;
        };
        let (base, first) = (map.as_ptr().addr(), self.bytes.as_ptr().addr());
        let start = ((first + range.start) / AROUND * AROUND).saturating_sub(base);
        let end = ((first + range.end).next_multiple_of(AROUND) - base).min(map.len());
        // SAFETY: the map is shared and read-only, so a dropped page is read again from the file,
        // which does not change. If the system refuses, the pages only stay.
        let _ = unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
        };
    }

    #[cfg(not(unix))]
    fn release(&self, _: Range<usize>) {}
}
