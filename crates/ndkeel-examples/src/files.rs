//! A model's files: those in a folder, or a program's default on the Hugging Face Hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ndkeel::Runtime;

#[cfg(feature = "hub")]
use crate::hub::download;
use crate::{Settings, Weights};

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
    hub: Option<HubModel>,
    /// On the Hub, relative to the model's root.
    folder: PathBuf,
}

impl ModelFiles {
    /// The files in `folder` if there is one, else those of the default model.
    pub fn new(folder: Option<&Path>, default: HubModel) -> Self {
        Self {
            hub: folder.is_none().then_some(default),
            folder: folder.unwrap_or("".as_ref()).into(),
        }
    }

    /// Those in a subfolder.
    #[must_use]
    pub fn at(&self, folder: &str) -> Self {
        Self { hub: self.hub, folder: self.folder.join(folder) }
    }

    /// The path of a file, if the model has it. It is downloaded if need be.
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        // A dangling link is a file that cannot be read, not one that is absent.
        let Some(model) = self.hub else { return Ok(path.symlink_metadata().ok().map(|_| path)) };
        let listed = model.files.iter().find(|file| Path::new(file) == path);
        let fetch = |file: &&str| {
            download(model.name, file).with_context(|| {
                format!("cannot download {file} of {}; --model DIR needs no network", model.name)
            })
        };
        listed.map(fetch).transpose()
    }

    /// The path of a file that the model must have.
    pub(crate) fn path(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.folder.display()))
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

    /// The `config.json` of a transformers model, which must be of this type and run stock code.
    pub fn config(&self, model_type: &str) -> Result<Settings> {
        let config = Settings::read(&self.path("config.json")?)?;
        config.only("model_type", &[model_type])?;
        config.none_of(&["auto_map", "pruned_heads", "quantization_config"])?;
        Ok(config)
    }

    /// The tensors in `model.safetensors`.
    pub fn weights(&self, rt: &Runtime) -> Result<Weights> {
        ensure!(
            self.find("adapter_config.json")?.is_none(),
            "{} has an adapter_config.json; merge the adapter into the weights",
            self.folder.display()
        );
        Ok(Weights::open(rt, &self.path("model.safetensors")?)?)
    }
}

#[cfg(not(feature = "hub"))]
fn download(_model: &str, _file: &str) -> Result<PathBuf> {
    anyhow::bail!("this program was built without the feature `hub`")
}
