//! An open file of tensors, in any of the formats and in any number of parts.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Result, ensure, error};
use serde_json::{Map, Value};

use crate::TensorInfo;
use crate::part::{Index, Opener, Part};
use crate::source::{self, Reader};
use crate::window::Window;

/// How many of a file's names an error lists. A checkpoint has hundreds.
const NAMES_LISTED: usize = 12;

const UNMAPPED: Opener = |path| Ok((Reader::of_file(source::open(path)?)?, None));

/// Loads the only tensor in a file.
pub fn load(runtime: &Runtime, path: impl AsRef<Path>) -> Result<Tensor> {
    let file = TensorFile::open(path)?;
    file.load(runtime, file.only_name()?)
}

/// A `.npy`, `.npz`, `.safetensors` or `.gguf` file, from which tensors are loaded one by one.
///
/// The format is told by the content, not by the name. A tensor of an unsupported type is an error
/// only when it is asked for. The JSON index of sharded safetensors, and any part of a split GGUF
/// file, stand for the whole model.
pub struct TensorFile {
    /// What errors call the file.
    label: String,
    /// Each with the number of its part.
    names: BTreeMap<String, usize>,
    parts: Vec<Part>,
}

impl TensorFile {
    /// Opens a file and reads its table of contents.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_parts(Part::open(path.as_ref(), UNMAPPED)?, Some(path.as_ref()), UNMAPPED)
    }

    /// Like [`open`](Self::open), but maps the file into memory.
    ///
    /// Every tensor that it loads is frozen. On the CPU such a tensor is the file's own pages: it
    /// takes no time to load, processes share it, and a kernel that packs it gives those pages up.
    /// Members of a `.npz` archive, and float8, big-endian or misaligned elements, are copied, as is
    /// whatever goes to a GPU.
    ///
    /// # Safety
    ///
    /// No process may write to the file or its other parts, or truncate them, while this value or a
    /// tensor loaded from it lives. Deleting them is fine, and so is replacing them as
    /// [`save`](crate::save) does.
    #[allow(unsafe_code)]
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let mapped: Opener = |path| {
            // SAFETY: the caller promises that the files do not change.
            let whole = unsafe { Window::of_file(path) }?;
            // Headers are read from the file, so that they take none of the process's pages.
            Ok((UNMAPPED(path)?.0, Some(whole)))
        };
        Self::with_parts(Part::open(path.as_ref(), mapped)?, Some(path.as_ref()), mapped)
    }

    /// Opens a file that is already in memory, such as one from `include_bytes!`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let part = Part::read("the file in memory".to_owned(), Reader::of_bytes(bytes), None)?;
        Self::with_parts(part, None, UNMAPPED)
    }

    fn with_parts(named: Part, path: Option<&Path>, opener: Opener) -> Result<Self> {
        let label = named.label.clone();
        let paths = match &named.index {
            Index::Gguf(header) => header.parts(path),
            Index::Shards(shards) => shards.paths(path).map(Some),
            _ => Ok(None),
        };
        let Some(paths) = paths.map_err(|error| error.context(&label))? else {
            return Self::of(label, vec![named]);
        };
        let parts = paths.iter().map(|path| Part::open(path, opener)).collect::<Result<_>>()?;
        let file = Self::of(label, parts)?;
        file.check_whole(&named.index).map_err(|error| error.context(&file.label))?;
        Ok(file)
    }

    fn of(label: String, parts: Vec<Part>) -> Result<Self> {
        let mut names = BTreeMap::new();
        for (number, part) in parts.iter().enumerate() {
            for name in part.names() {
                ensure!(!names.contains_key(&name), Format, "{label}: two parts hold {name:?}");
                names.insert(name, number);
            }
        }
        Ok(Self { label, names, parts })
    }

    /// Fails unless the parts hold what the file that named them says.
    fn check_whole(&self, named: &Index) -> Result<()> {
        let held = self.names.len() as u64;
        if let Index::Shards(shards) = named
            && let Some((name, file)) = shards.0.iter().find(|it| !self.names.contains_key(it.0))
        {
            return Err(error!(Format, "{file} does not hold {name:?}"));
        }
        if let Index::Gguf(header) = named {
            let claimed = header.number("split.tensors.count").unwrap_or(held);
            ensure!(claimed == held, Format, "its parts hold {held} tensors of {claimed}");
        }
        Ok(())
    }

    /// The names of the tensors, sorted. The one in a `.npy` file is `arr_0`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    /// The name of the only tensor, or an error that lists them all.
    pub fn only_name(&self) -> Result<&str> {
        let label = &self.label;
        ensure!(self.names.len() < 2, Argument, "{label}: name one tensor: {}", self.contents());
        self.names().next().ok_or_else(|| error!(NotFound, "{label}: it holds no tensor"))
    }

    /// The text under `key` in the metadata of a `.safetensors` or `.gguf` file.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        match &self.parts.first()?.index {
            Index::Safetensors(header) => header.metadata(key),
            _ => self.properties()?.get(key)?.as_str(),
        }
    }

    /// All the metadata of a `.gguf` file, as the values of serde_json. A float that is not finite
    /// is null.
    pub fn properties(&self) -> Option<&Map<String, Value>> {
        match &self.parts.first()?.index {
            Index::Gguf(header) => Some(&header.properties),
            _ => None,
        }
    }

    /// Moves the [`properties`](Self::properties) out. A vocabulary among them takes many megabytes.
    #[doc(hidden)]
    pub fn take_properties(&mut self) -> Option<Map<String, Value>> {
        match &mut self.parts.first_mut()?.index {
            Index::Gguf(header) => Some(std::mem::take(&mut header.properties)),
            _ => None,
        }
    }

    /// A tensor's dtype and shape, without loading it.
    pub fn info(&self, name: &str) -> Result<TensorInfo> {
        self.part_with(name)?.info(name)
    }

    /// Loads a tensor onto the runtime's device. A quantised one is frozen.
    pub fn load(&self, runtime: &Runtime, name: &str) -> Result<Tensor> {
        self.part_with(name)?.load(runtime, name)
    }

    fn part_with(&self, name: &str) -> Result<&Part> {
        self.names.get(name).map(|&number| &self.parts[number]).ok_or_else(|| {
            error!(NotFound, "{}: no tensor is named {name:?}: {}", self.label, self.contents())
        })
    }

    fn contents(&self) -> String {
        let listed: Vec<_> = self.names().take(NAMES_LISTED).collect();
        match self.names.len() - listed.len() {
            0 => format!("it holds {listed:?}"),
            more => format!("it holds {listed:?} and {more} more"),
        }
    }
}

impl fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorFile")
            .field("file", &self.label)
            .field("names", &self.names.keys())
            .finish()
    }
}
