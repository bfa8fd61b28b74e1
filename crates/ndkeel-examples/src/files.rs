//! A model's files: those in a folder, or on the Hugging Face Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ndkeel::Runtime;

#[cfg(feature = "hub")]
use crate::hub::download;
use crate::{Settings, Weights, settings};

/// A model on the Hub.
#[derive(Clone, Copy, Debug)]
pub struct HubModel {
    /// As in `owner/model`.
    pub name: &'static str,
    /// All that a program reads of it. Offline, the cache cannot say whether a file that it lacks
    /// exists, and a missing setting must not pass for a default.
    pub files: &'static [&'static str],
}

/// The files of one model, or of one of its modules.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    /// Its name on the Hub, and its files there if those are known.
    hub: Option<(String, Option<&'static [&'static str]>)>,
    /// On the Hub, relative to the model's root.
    folder: PathBuf,
}

impl ModelFiles {
    /// The files in `folder` if there is one, else those of the default model.
    pub fn new(folder: Option<&Path>, default: HubModel) -> Self {
        Self {
            hub: folder.is_none().then(|| (default.name.into(), Some(default.files))),
            folder: folder.unwrap_or("".as_ref()).into(),
        }
    }

    /// Those of any model on the Hub.
    pub fn on_hub(name: String) -> Self {
        Self { hub: Some((name, None)), folder: PathBuf::new() }
    }

    /// Those in a subfolder.
    #[must_use]
    pub fn at(&self, folder: &str) -> Self {
        Self { hub: self.hub.clone(), folder: self.folder.join(folder) }
    }

    /// The path of a file, if the model has it. It is downloaded if need be.
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        // A dangling link is a file that cannot be read, not one that is absent.
        let Some((name, listed)) = &self.hub else {
            return Ok(path.symlink_metadata().ok().map(|_| path));
        };
        let fetch = |file: &str| {
            let found = download(name, file).and_then(|found| {
                ensure!(found.is_some() || listed.is_none(), "{} has no such file", self.name());
                Ok(found)
            });
            found.with_context(|| {
                format!("cannot download {file} of {name}; --model DIR needs no network")
            })
        };
        match listed {
            Some(files) => {
                files.iter().find(|file| Path::new(file) == path).map_or(Ok(None), |it| fetch(it))
            }
            None => fetch(file),
        }
    }

    /// The path of a file that the model must have.
    pub(crate) fn path(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.name()))
    }

    fn name(&self) -> String {
        match &self.hub {
            Some((name, _)) if is_offline() => {
                format!("HF_HUB_OFFLINE is set, and the cache of {name}")
            }
            Some((name, _)) => format!("{name} on the Hub"),
            None => self.folder.display().to_string(),
        }
    }

    /// The text in a file, if the model has it.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        self.find(file)?.as_deref().map(settings::text).transpose()
    }

    /// The settings in a file, of which none is set if the model has no such file.
    pub fn settings(&self, file: &str) -> Result<Settings> {
        match self.find(file)? {
            Some(path) => Settings::read(&path),
            None => Ok(Settings::absent(&self.folder.join(file))),
        }
    }

    /// The objects in a file that holds a list, if the model has it.
    pub fn settings_list(&self, file: &str) -> Result<Option<Vec<Settings>>> {
        self.find(file)?.as_deref().map(Settings::read_list).transpose()
    }

    /// The `config.json` of a transformers model, which must be of one of these types and run stock code.
    pub fn config(&self, model_types: &[&str]) -> Result<Settings> {
        let config = Settings::read(&self.path("config.json")?)?;
        config.only("model_type", model_types)?;
        config.none_of(&["auto_map", "pruned_heads", "quantization_config"])?;
        Ok(config)
    }

    /// The tensors in `model.safetensors`, or in its shards.
    pub fn weights(&self, rt: &Runtime) -> Result<Weights> {
        Ok(Weights::open(rt, &self.weights_path()?)?)
    }

    /// The same, [mapped](Weights::map).
    pub fn mapped_weights(&self, rt: &Runtime) -> Result<Weights> {
        Ok(Weights::map(rt, &self.weights_path()?)?.0)
    }

    fn weights_path(&self) -> Result<PathBuf> {
        const INDEX: &str = "model.safetensors.index.json";
        ensure!(
            self.find("adapter_config.json")?.is_none(),
            "{} has an adapter_config.json; merge the adapter into the weights",
            self.name()
        );
        if let Some(whole) = self.find("model.safetensors")? {
            return Ok(whole);
        }
        let index = self
            .find(INDEX)?
            .with_context(|| format!("{} has no model.safetensors", self.name()))?;
        let shards: BTreeMap<String, String> = Settings::read(&index)?.need("weight_map")?;
        for shard in shards.values().collect::<BTreeSet<_>>() {
            let is_beside = Path::new(shard).file_name() == Some(shard.as_ref());
            ensure!(is_beside, "{INDEX} names {shard:.100}, which is not beside it");
            self.path(shard)?;
        }
        Ok(index)
    }
}

pub(crate) fn is_offline() -> bool {
    let value = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    ["1", "on", "yes", "true"].contains(&value.as_str())
}

#[cfg(not(feature = "hub"))]
fn download(_model: &str, _file: &str) -> Result<Option<PathBuf>> {
    anyhow::bail!("this program was built without the feature `hub`")
}
