//! Files from the Hugging Face Hub, in the cache that its other clients use.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use hf_hub::HFError;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};

use crate::files::is_offline;

/// The path of a file in the cache, if the model has it. Only one that the cache knows nothing of
/// needs the network; offline, that counts as absent.
pub(crate) fn download(model: &str, file: &str) -> Result<Option<PathBuf>> {
    let (owner, name) = hf_hub::split_id(model);
    let repository = hf_hub::HFClientSync::new()?.model(owner, name);
    let request = || repository.download_file().filename(file);
    match request().local_files_only(true).send() {
        Ok(path) => return Ok(Some(path)),
        Err(HFError::EntryNotFound { .. }) => return Ok(None),
        Err(_) => {}
    }
    if is_offline() {
        return Ok(None);
    }

    let bar = crate::progress(0);
    let shown = Bar(bar.clone(), format!("downloading {file} of {model}"));
    let path = match request().force_download(true).progress(shown).send() {
        Err(HFError::EntryNotFound { .. }) => return Ok(None),
        path => path?,
    };
    // hf-hub 1.0 keeps whatever answers its GET, even a proxy's error page.
    let (size, expected) = (fs::metadata(&path)?.len(), bar.length().unwrap_or(0));
    if size != expected && expected > 0 {
        fs::remove_file(fs::canonicalize(&path)?)?;
        bail!("{size} bytes came in place of {expected}");
    }
    Ok(Some(path))
}

/// A progress bar, and the line that announces it.
struct Bar(indicatif::ProgressBar, String);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                self.0.suspend(|| eprintln!("{}", self.1));
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            _ => {}
        }
    }
}
