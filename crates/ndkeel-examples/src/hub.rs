//! A model's files: from a folder, or from the Hugging Face Hub on first use.
//!
//! Downloads go through `curl`, which every supported system has, and which knows its proxies and
//! certificates. That keeps an HTTP and TLS stack out of the quickstart's build.

use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The files of one model.
#[derive(Debug)]
pub struct ModelFiles<'a> {
    name: &'a str,
    folder: Option<&'a Path>,
}

impl<'a> ModelFiles<'a> {
    /// The files in `folder` if there is one, else those of the model with this name on the Hub.
    pub fn new(name: &'a str, folder: Option<&'a Path>) -> Self {
        Self { name, folder }
    }

    /// The path of one file, which is downloaded if need be.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        if let Some(folder) = self.folder {
            ensure!(folder.join(file).is_file(), "{} has no {file}", folder.display());
            return Ok(folder.join(file));
        }
        let home = || Some(env::home_dir()?.join(".cache/huggingface"));
        let cache = env::var_os("HF_HOME").map(PathBuf::from).or_else(home);
        let cache = cache.context("there is no home folder to download into; set HF_HOME")?;
        let path = cache.join("ndkeel").join(self.name).join(file);
        if !path.is_file() {
            let failed =
                || format!("cannot download {file} of {}; --model DIR needs no network", self.name);
            self.download(file, &path).with_context(failed)?;
        }
        Ok(path)
    }

    /// The model's `config.json`.
    pub fn config(&self) -> Result<Value> {
        let path = self.path("config.json")?;
        let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| path.display().to_string())
    }

    /// The model's tokenizer, with no truncation or padding.
    #[cfg(feature = "models")]
    pub fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        let path = self.path("tokenizer.json")?;
        let tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(anyhow::Error::from_boxed);
        let mut tokenizer = tokenizer.with_context(|| path.display().to_string())?;
        tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
        Ok(tokenizer)
    }

    fn download(&self, file: &str, path: &Path) -> Result<()> {
        let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        let url = format!("{}/{}/resolve/main/{file}", hub.trim_end_matches('/'), self.name);
        eprintln!("downloading {url}");
        // Under another name until it is whole, so that a broken download is never taken for it.
        let partial = path.with_extension(format!("part{}", process::id()));
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--location", "--create-dirs", "--show-error"]);
        curl.args(["--connect-timeout", "30", "--speed-time", "300"]);
        curl.arg(if stderr().is_terminal() { "--progress-bar" } else { "--silent" });
        let status = curl.arg("--output").arg(&partial).arg("--url").arg(url).status();
        let status = status.context("cannot run curl")?;
        if !status.success() {
            fs::remove_file(&partial).ok();
        }
        ensure!(status.success(), "curl ended with {status}");
        Ok(fs::rename(partial, path)?)
    }
}
