//! The JSON index of a checkpoint that is in several .safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::{Component, Path, PathBuf};

use ndkeel_core::{Result, ensure, error};
use serde_json::Value;

use crate::source::Reader;

const MAX_INDEX_BYTES: u64 = 100_000_000;

/// The file that holds each tensor.
pub(crate) struct Shards(pub(crate) BTreeMap<String, String>);

impl Shards {
    pub(crate) fn read(file: Reader) -> Result<Self> {
        let len = file.len();
        ensure!(
            len <= MAX_INDEX_BYTES,
            Format,
            "an index of {len} bytes is over the limit of {MAX_INDEX_BYTES}"
        );
        let mut json: Value = serde_json::from_reader(BufReader::new(file)).map_err(|cause| {
            error!(Format, "this is not a tensor file, nor a JSON index: {cause}")
        })?;
        let map =
            json.get_mut("weight_map").and_then(|map| serde_json::from_value(map.take()).ok());
        map.map(Self).ok_or_else(|| error!(Format, "this is JSON, but has no weight_map of files"))
    }

    /// The files, which must lie in the index's folder or below it.
    pub(crate) fn paths(&self, index: Option<&Path>) -> Result<Vec<PathBuf>> {
        let index =
            index.ok_or_else(|| error!(Format, "an index needs its folder; open it by path"))?;
        let path = |file: &String| {
            let inside = Path::new(file).components().all(|it| matches!(it, Component::Normal(_)));
            ensure!(inside, Format, "the index names {file:.100}, which is outside its folder");
            Ok(index.with_file_name(file))
        };
        self.0.values().collect::<BTreeSet<_>>().into_iter().map(path).collect()
    }
}
