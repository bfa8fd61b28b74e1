//! Writing a file so that a failure, or a crash, leaves the old one whole.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use ndkeel_core::{Result, ensure, error};
use tempfile::NamedTempFile;

use crate::source::io_error;

type Output<'a> = BufWriter<&'a File>;

/// Linux gives up on a chain of symbolic links at this length.
const MAX_LINKS: usize = 40;

/// Fills a temporary file beside `path`, and renames it to `path` once it is on the disk.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        ensure!(!old.is_dir(), Io, "this is a folder, not a file");
        // A rename would pass over the old file's permissions, so ask the system first.
        let file = File::options().write(true).open(path).map_err(io_error)?;
        if !old.is_file() {
            // A pipe or a device has no contents to keep, and must itself stay.
            return write(&file, fill);
        }
    }
    let path = follow_links(path)?;
    let new = temporary_beside(&path)?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions()).map_err(io_error)?;
    }
    write(new.as_file(), fill)?;
    new.as_file().sync_data().map_err(io_error)?;
    new.persist(path).map(drop).map_err(|failure| io_error(failure.error))
}

fn write(file: &File, fill: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    let mut output = BufWriter::new(file);
    fill(&mut output)?;
    output.flush().map_err(io_error)
}

/// The file that `path` leads to. Unlike `canonicalize`, it need not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(error!(Io, "the symbolic links form a loop"))
}

fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // `tempfile` alone would make the file private to its owner; this leaves that to the umask.
    tempfile::Builder::new()
        .prefix(".ndkeel-")
        .make_in(folder, |path| File::create_new(path))
        .map_err(io_error)
}
