//! Where a file's bytes come from, and a cursor over them that is cheap to copy.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use ndkeel_core::{Error, Result, ensure, error};

enum Source {
    File(Mutex<File>),
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

/// A position in a file. Each clone has its own, so threads can load tensors at once.
#[derive(Clone)]
pub(crate) struct Reader {
    source: Arc<Source>,
    len: u64,
    position: u64,
}

/// Opens a regular file. Anything else has no length to hold a header's claims against.
pub(crate) fn open(path: &Path) -> Result<File> {
    // Asked first, because opening a pipe waits for a writer.
    let kind = fs::metadata(path).map_err(io_error)?.file_type();
    ensure!(!kind.is_dir(), Io, "this is a folder, not a file");
    ensure!(kind.is_file(), Io, "this is a pipe or a device, not a regular file");
    File::open(path).map_err(io_error)
}

pub(crate) fn io_error(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Format, "the file is truncated"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
            error!(Format, "the data is damaged: {cause}")
        }
        _ => error!(Io, "{cause}"),
    }
}

impl Reader {
    pub(crate) fn of_file(file: File) -> Result<Self> {
        let len = file.metadata().map_err(io_error)?.len();
        Ok(Self { source: Arc::new(Source::File(Mutex::new(file))), len, position: 0 })
    }

    pub(crate) fn of_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let len = bytes.as_ref().len() as u64;
        Self { source: Arc::new(Source::Memory(Box::new(bytes))), len, position: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.len {
            return Ok(0);
        }
        let count = match &*self.source {
            Source::File(file) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(self.position))?;
                file.read(buffer)?
            }
            Source::Memory(bytes) => {
                let rest = (**bytes).as_ref().get(self.position as usize..);
                rest.unwrap_or_default().read(buffer)?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
