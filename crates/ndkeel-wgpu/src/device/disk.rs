//! What is kept on disk for one adapter and driver: timed tile sizes, and compiled pipelines.
//!
//! All of it can be made again, so no failure here is an error. A file starts with a hash of its
//! contents and of whom they are for, and one that does not match is as good as absent.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Read};
use std::path::PathBuf;

/// Drivers never take anything out of a cache of pipelines, so a larger one is begun anew.
const LARGEST: usize = 64 << 20;

pub(crate) struct Disk {
    folder: Option<PathBuf>,
    /// A hash of the adapter and its driver.
    owner: u64,
}

/// The same from run to run. Another release of Rust may differ, which only empties the cache.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Disk {
    pub(super) fn new(folder: Option<PathBuf>, it: &wgpu::AdapterInfo) -> Self {
        let owner = (&it.name, it.vendor, it.device, &it.driver, &it.driver_info, it.backend);
        Self { folder, owner: hash(owner) }
    }

    pub(super) fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{:016x}.{name}", self.owner)))
    }

    fn seal(&self, name: &str, contents: &[u8]) -> [u8; 8] {
        hash((env!("CARGO_PKG_VERSION"), self.owner, name, contents)).to_le_bytes()
    }

    /// What this version last wrote under the name, if it is whole.
    pub(crate) fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (path, mut bytes) = (self.path(name).filter(|path| path.is_file())?, Vec::new());
        File::open(path).ok()?.take(LARGEST as u64).read_to_end(&mut bytes).ok()?;
        let (seal, contents) = bytes.split_first_chunk()?;
        (*seal == self.seal(name, contents)).then(|| contents.to_vec())
    }

    /// Programs that write at once may leave a mixture, which then fails its seal.
    pub(crate) fn write(&self, name: &str, contents: &[u8]) {
        let (Some(folder), Some(path)) = (&self.folder, self.path(name)) else { return };
        let write = || -> io::Result<()> {
            let sealed = [&self.seal(name, contents), contents].concat();
            fs::create_dir_all(folder)?;
            fs::write(&path, if sealed.len() <= LARGEST { &sealed[..] } else { &[] })
        };
        if let Err(error) = write() {
            tracing::warn!(path = %path.display(), %error, "cannot write a cache");
        }
    }
}
