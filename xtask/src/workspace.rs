//! What the workspace consists of: its crates, as cargo sees them, and its source files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{command, read, root};

/// One package, as its manifest describes it.
#[derive(Default)]
pub(crate) struct Crate {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    pub(crate) published: bool,
    pub(crate) rust_version: Option<String>,
    /// Its features other than `default`.
    pub(crate) features: Vec<String>,
    /// What it needs in order to build. Dev-dependencies are left out.
    pub(crate) dependencies: Vec<String>,
}

/// The members of the workspace.
pub(crate) fn crates() -> Result<Vec<Crate>> {
    packages("--no-deps")
}

/// The members, and everything that they are built from on this machine.
pub(crate) fn crates_and_dependencies() -> Result<Vec<Crate>> {
    packages("--locked --all-features --filter-platform host-tuple")
}

fn packages(options: &str) -> Result<Vec<Crate>> {
    let json = read(&mut command(&format!("cargo metadata --format-version 1 {options}")))?;
    let metadata: Value = serde_json::from_str(&json)?;
    Ok(metadata["packages"].as_array().into_iter().flatten().map(Crate::from).collect())
}

impl From<&Value> for Crate {
    fn from(package: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let features = package["features"].as_object().into_iter().flat_map(|map| map.keys());
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        Self {
            name: text(&package["name"]),
            folder: text(&package["manifest_path"]).trim_end_matches("Cargo.toml").into(),
            published: package["publish"].is_null(),
            rust_version: package["rust_version"].as_str().map(str::to_owned),
            features: features.filter(|&name| name != "default").cloned().collect(),
            dependencies: dependencies
                .filter(|dependency| dependency["kind"] != "dev")
                .map(|dependency| text(&dependency["name"]))
                .collect(),
        }
    }
}

/// The files with one of these extensions, relative to the root and sorted. Hidden folders and
/// build output are left out.
pub(crate) fn files(extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = vec![root().to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).with_context(|| folder.display().to_string())? {
            let path = entry?.path();
            if path.is_dir() && holds_source(&path) {
                folders.push(path);
            } else if extensions.iter().any(|wanted| path.extension() == Some(wanted.as_ref())) {
                found.push(path.strip_prefix(root())?.to_owned());
            }
        }
    }
    found.sort();
    Ok(found)
}

fn holds_source(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && name != "target" && !folder.join("pyvenv.cfg").exists()
}
