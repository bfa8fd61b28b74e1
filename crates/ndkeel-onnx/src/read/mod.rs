//! Reading a model's file, without loading its weights.

mod nodes;
pub(crate) mod proto;
pub(crate) mod source;
pub(crate) mod tensors;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use ndkeel_core::Result;

use self::nodes::Reader;
use self::source::Source;
use crate::Port;
use crate::graph::{Graph, Id};

/// A model that has been read and not yet [loaded](crate::Model::load). It may be one that cannot
/// run. It prints what it takes, gives and is made of.
pub struct ModelFile {
    pub(crate) label: String,
    pub(crate) source: Source,
    pub(crate) graph: Graph,
    pub(crate) constants: Vec<(Id, proto::Tensor)>,
    pub(crate) refusals: BTreeSet<String>,
    counts: BTreeMap<String, usize>,
    producer: String,
    opsets: Vec<proto::Opset>,
}

impl ModelFile {
    /// Reads a file. Its external data is read when it is loaded, and must lie in its folder or below.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref().display().to_string(), Source::read(path.as_ref()))
    }

    /// Like [`open`](Self::open), but maps the file and its external data into memory. On the CPU, a
    /// weight that is aligned there is the file's own pages, which are given up once it is packed.
    ///
    /// # Safety
    ///
    /// No process may write to those files or truncate them while this value, or a model loaded from
    /// it, lives.
    #[allow(unsafe_code)]
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::read(path.as_ref().display().to_string(), unsafe { Source::map(path.as_ref()) })
    }

    /// Reads a file that is already in memory, such as one from `include_bytes!`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::read("the model".into(), Ok(Source::of_bytes(Bytes::from_owner(bytes))))
    }

    fn read(label: String, source: Result<Source>) -> Result<Self> {
        let read = |source: Source| {
            let (model, mut reader) = (proto::decode(&source.model.bytes)?, Reader::default());
            let graph = reader.model(&model)?;
            let Reader { constants, refusals, counts, .. } = reader;
            let producer = format!("{} {}", model.producer_name, model.producer_version);
            let (label, opsets) = (label.clone(), model.opset_import);
            Ok(Self { label, source, graph, constants, refusals, counts, producer, opsets })
        };
        source.and_then(read).map_err(|error| error.context(&label))
    }

    /// What it takes.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &Port> {
        self.graph.inputs.iter().map(|it| &it.1)
    }

    /// What it gives.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Port> {
        self.graph.outputs.iter().map(|it| &it.1)
    }

    /// Each operator, attribute and dtype that keeps it from being loaded.
    pub fn unsupported(&self) -> impl ExactSizeIterator<Item = &str> {
        self.refusals.iter().map(String::as_str)
    }
}

impl fmt::Display for ModelFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let opset = |it: &proto::Opset| {
            format!("{} {}", if it.domain.is_empty() { "ai.onnx" } else { &it.domain }, it.version)
        };
        writeln!(f, "producer: {}", self.producer.trim())?;
        writeln!(f, "opsets: {}", self.opsets.iter().map(opset).collect::<Vec<_>>().join(", "))?;
        let elements =
            |it: &(Id, proto::Tensor)| it.1.dims.iter().map(|&it| it as f64).product::<f64>();
        let total = self.constants.iter().map(elements).fold(0.0, |sum, it| sum + it);
        writeln!(f, "constants: {}, with {total} elements", self.constants.len())?;
        self.inputs().try_for_each(|port| writeln!(f, "input: {port}"))?;
        self.outputs().try_for_each(|port| writeln!(f, "output: {port}"))?;
        let counts: Vec<_> =
            self.counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
        writeln!(f, "operators: {}", counts.join(", "))?;
        self.unsupported().try_for_each(|refusal| writeln!(f, "unsupported: {refusal}"))
    }
}

impl fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ModelFile").field(&self.label).finish()
    }
}
