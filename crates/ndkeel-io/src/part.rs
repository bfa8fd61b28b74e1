//! One file on disk, of which a model may have several.

use std::path::Path;

use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Result, error};

use crate::format::Format;
use crate::shards::Shards;
use crate::source::Reader;
use crate::window::Window;
use crate::{TensorInfo, elements, gguf, npy, npz, safetensors};

/// Opens a file, and may map it.
pub(crate) type Opener = fn(&Path) -> Result<(Reader, Option<Window>)>;

pub(crate) struct Part {
    /// What errors call it.
    pub(crate) label: String,
    pub(crate) index: Index,
    reader: Reader,
    mapped: Option<Window>,
}

pub(crate) enum Index {
    Npy(TensorInfo, u64),
    Npz(npz::Archive),
    Safetensors(safetensors::Header),
    Gguf(gguf::Header),
    Shards(Shards),
}

/// Where a tensor's elements are.
enum Place<'a> {
    At(TensorInfo, u64),
    In(&'a npz::Archive),
}

impl Part {
    pub(crate) fn open(path: &Path, opener: Opener) -> Result<Self> {
        let (reader, mapped) = opener(path).map_err(|error| error.context(path.display()))?;
        Self::read(path.display().to_string(), reader, mapped)
    }

    pub(crate) fn read(label: String, reader: Reader, mapped: Option<Window>) -> Result<Self> {
        let index = Index::read(&reader).map_err(|error| error.context(&label))?;
        Ok(Self { label, index, reader, mapped })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        match &self.index {
            Index::Npy(..) => vec![npy::NAME.to_owned()],
            Index::Npz(archive) => archive.names(),
            Index::Safetensors(header) => header.names(),
            Index::Gguf(header) => header.names(),
            Index::Shards(_) => Vec::new(),
        }
    }

    pub(crate) fn info(&self, name: &str) -> Result<TensorInfo> {
        self.with_place(name, |place| match place {
            Place::At(info, _) => Ok(info),
            Place::In(archive) => archive.read(name, |info, _| Ok(info)),
        })
    }

    pub(crate) fn load(&self, runtime: &Runtime, name: &str) -> Result<Tensor> {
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
        let at = |(info, position)| Place::At(info, position);
        let place = match &self.index {
            Index::Npy(info, position) => {
                let place = Place::At(info.clone(), *position);
                return consume(place).map_err(|error| error.context(&self.label));
            }
            Index::Npz(archive) => Ok(Place::In(archive)),
            Index::Safetensors(header) => header.find(name).map(at),
            Index::Gguf(header) => header.find(name).map(at),
            Index::Shards(_) => Err(error!(NotFound, "an index holds no tensor itself")),
        };
        place
            .and_then(consume)
            .map_err(|error| error.context(format_args!("{}:{name}", self.label)))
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
            Format::Gguf => Self::Gguf(gguf::Header::read(reader.at(0))?),
            Format::Shards => Self::Shards(Shards::read(reader.at(0))?),
        })
    }
}
