//! An open file of tensors, in any of the formats.

use std::fmt;
use std::path::Path;

use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Result, ensure, error};

use crate::format::Format;
use crate::mapped::Window;
use crate::source::{self, Reader};
use crate::{TensorInfo, elements, npy, npz, safetensors};

/// How many of a file's names an error lists. A checkpoint has hundreds.
const NAMES_LISTED: usize = 12;

/// Loads the only tensor in a `.npy`, `.npz` or `.safetensors` file.
pub fn load(runtime: &Runtime, path: impl AsRef<Path>) -> Result<Tensor> {
    let file = TensorFile::open(path)?;
    file.load(runtime, file.only_name()?)
}

/// A `.npy`, `.npz` or `.safetensors` file, from which tensors are loaded one by one.
///
/// The format is told by the content, not by the name. A tensor of an unsupported dtype is an
/// error only when it is asked for.
pub struct TensorFile {
    /// What errors call the file.
    label: String,
    /// Sorted.
    names: Vec<String>,
    index: Index,
    reader: Reader,
    mapped: Option<Window>,
}

enum Index {
    Npy(TensorInfo, u64),
    Npz(npz::Archive),
    Safetensors(safetensors::Header),
}

/// Where a tensor's elements are.
enum Place<'a> {
    At(TensorInfo, u64),
    In(&'a npz::Archive),
}

impl TensorFile {
    /// Opens a file and reads its table of contents.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::named(path.display().to_string(), || {
            Ok((Reader::of_file(source::open(path)?)?, None))
        })
    }

    /// Opens a file that is already in memory, such as one from `include_bytes!`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::named("the file in memory".to_owned(), || Ok((Reader::of_bytes(bytes), None)))
    }

    pub(crate) fn named(
        label: String,
        open: impl FnOnce() -> Result<(Reader, Option<Window>)>,
    ) -> Result<Self> {
        let (reader, mapped) = open().map_err(|error| error.context(&label))?;
        let index = Index::read(&reader).map_err(|error| error.context(&label))?;
        let mut names = match &index {
            Index::Npy(..) => vec![npy::NAME.to_owned()],
            Index::Npz(archive) => archive.names(),
            Index::Safetensors(header) => header.names(),
        };
        names.sort_unstable();
        Ok(Self { label, names, index, reader, mapped })
    }

    /// The names of the tensors, sorted. The one in a `.npy` file is `arr_0`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// The name of the only tensor, or an error that lists them all.
    pub fn only_name(&self) -> Result<&str> {
        let label = &self.label;
        ensure!(!self.names.is_empty(), NotFound, "{label}: it holds no tensor");
        ensure!(self.names.len() == 1, Argument, "{label}: name one tensor: {}", self.contents());
        Ok(&self.names[0])
    }

    /// The text under `key` in the metadata of a `.safetensors` file.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        match &self.index {
            Index::Safetensors(header) => header.metadata(key),
            Index::Npy(..) | Index::Npz(_) => None,
        }
    }

    /// A tensor's dtype and shape, without loading it.
    pub fn info(&self, name: &str) -> Result<TensorInfo> {
        self.with_place(name, |place| match place {
            Place::At(info, _) => Ok(info),
            Place::In(archive) => archive.read(name, |info, _| Ok(info)),
        })
    }

    /// Loads a tensor onto the runtime's device.
    pub fn load(&self, runtime: &Runtime, name: &str) -> Result<Tensor> {
        let tensor = self.with_place(name, |place| match place {
            Place::At(info, position) => {
                match self.mapped.as_ref().and_then(|file| file.elements(&info, position)) {
                    Some(window) => elements::adopt(runtime, &info, window),
                    None => elements::copy(runtime, &info, &mut self.reader.at(position)),
                }
            }
            Place::In(archive) => archive.read(name, |info, member| {
                let tensor = elements::copy(runtime, &info, member)?;
                npz::finish(member).map(|()| tensor)
            }),
        })?;
        // Whether a tensor can be written must not depend on how its file happens to be aligned.
        if self.mapped.is_some() { tensor.freeze() } else { Ok(tensor) }
    }

    /// Finds a tensor for `consume`, and makes any error say which it was about.
    fn with_place<T>(&self, name: &str, consume: impl FnOnce(Place) -> Result<T>) -> Result<T> {
        if self.names.binary_search_by(|known| known.as_str().cmp(name)).is_err() {
            let contents = self.contents();
            return Err(error!(
                NotFound,
                "{}: no tensor is named {name:?}: {contents}", self.label
            ));
        }
        let outcome = match &self.index {
            Index::Npy(info, position) => {
                let place = Place::At(info.clone(), *position);
                return consume(place).map_err(|error| error.context(&self.label));
            }
            Index::Npz(archive) => consume(Place::In(archive)),
            Index::Safetensors(header) => {
                header.find(name).and_then(|(info, position)| consume(Place::At(info, position)))
            }
        };
        outcome.map_err(|error| error.context(format_args!("{}:{name}", self.label)))
    }

    fn contents(&self) -> String {
        let (listed, rest) = self.names.split_at(self.names.len().min(NAMES_LISTED));
        match rest.len() {
            0 => format!("it holds {listed:?}"),
            more => format!("it holds {listed:?} and {more} more"),
        }
    }
}

impl Index {
    fn read(reader: &Reader) -> Result<Self> {
        Ok(match Format::of_content(reader.at(0))? {
            Format::Npy => {
                let (info, position) = npy::read_header(&mut reader.at(0), reader.len())?;
                Self::Npy(info, position)
            }
            Format::Npz => Self::Npz(npz::Archive::open(reader.at(0))?),
            Format::Safetensors => Self::Safetensors(safetensors::Header::read(reader.at(0))?),
        })
    }
}

impl fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorFile").field("file", &self.label).field("names", &self.names).finish()
    }
}
