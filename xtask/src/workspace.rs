//! What the workspace consists of: its crates, as cargo sees them, and its source files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{command, read, root};

/// One member of the workspace.
pub(crate) struct Crate {
    pub(crate) name: String,
    /// What it needs in order to build. Dev-dependencies are left out.
    pub(crate) dependencies: Vec<String>,
}

/// The members of the workspace.
pub(crate) fn crates() -> Result<Vec<Crate>> {
    let json = read(&mut command("cargo metadata --format-version 1 --no-deps"))?;
    let metadata: Value = serde_json::from_str(&json)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let member = |package: &Value| Crate {
        name: text(&package["name"]),
        dependencies: (list(&package["dependencies"]).iter())
            .filter(|dependency| dependency["kind"] != "dev")
            .map(|dependency| text(&dependency["name"]))
            .collect(),
    };
    Ok(list(&metadata["packages"]).iter().map(member).collect())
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
