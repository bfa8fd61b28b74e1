//! `cargo xtask tidy`: the rules of the architecture that the compiler does not enforce.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::root;
use crate::workspace::{self, Crate};
use crate::{cpu_rules, links};

/// Each crate and what it may use. Whatever those may use, it may too.
const GRAPH: &[(&str, &[&str])] = &[
    ("ndkeel-core", &[]),
    ("ndkeel-memory", &["ndkeel-core"]),
    ("ndkeel-constants", &["ndkeel-memory"]),
    ("ndkeel-ops", &["ndkeel-core"]),
    ("ndkeel-surface", &["ndkeel-memory", "ndkeel-ops"]),
    ("ndkeel-platform", &["ndkeel-surface", "ndkeel-constants"]),
    ("ndkeel-cpu", &["ndkeel-platform"]),
    ("ndkeel-wgpu", &["ndkeel-platform"]),
    ("ndkeel", &["ndkeel-cpu", "ndkeel-wgpu"]),
    ("ndkeel-io", &["ndkeel"]),
    ("ndkeel-grad", &["ndkeel-io"]),
    ("ndkeel-mpi", &["ndkeel-grad"]),
    ("ndkeel-conformance", &["ndkeel-grad"]),
    ("ndkeel-onnx", &["ndkeel-grad"]),
    ("ndkeel-blas", &["ndkeel"]),
    ("ndkeel-onednn", &["ndkeel"]),
    ("ndkeel-dlpack", &["ndkeel"]),
    ("ndkeel-capi", &["ndkeel-onnx", "ndkeel-dlpack"]),
    ("ndkeel-cli", LEAF_LIBRARIES),
    ("ndkeel-examples", LEAF_LIBRARIES),
    ("ndkeel-quickstart", &["ndkeel-grad"]),
    ("ndkeel-testkit", &[]),
    ("xtask", &[]),
];

const LEAF_LIBRARIES: &[&str] =
    &["ndkeel-mpi", "ndkeel-conformance", "ndkeel-blas", "ndkeel-onednn", "ndkeel-onnx"];

/// Heavy libraries, and the only crate that may make its users build each.
const CONFINED: [(&str, &str); 4] = [
    ("prost", "ndkeel-onnx"),
    ("wgpu", "ndkeel-wgpu"),
    ("tokenizers", "ndkeel-examples"),
    ("hf-hub", "ndkeel-examples"),
];

/// A file with one job rarely passes 400 lines. Half as much again, and it has two.
const MAX_LINES: usize = 600;

/// Names that say nothing of a file's job.
const VAGUE_NAMES: [&str; 3] = ["util", "utils", "misc"];

/// What a published crate carries beside its source. The licences are links to those at the root.
const PACKAGED: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

pub(crate) fn run() -> Result<()> {
    let crates = workspace::crates()?;
    let mut faults = graph_faults(&crates);
    faults.extend(crates.iter().filter(|member| member.published).flat_map(packaging_faults));
    for path in workspace::files(&["rs", "wgsl", "py", "c"])? {
        let text = fs::read_to_string(root().join(&path))?;
        faults.extend(file_fault(&path, &text));
        faults.extend(cpu_rules::faults(&path, &text));
    }
    for page in workspace::files(&["md"])? {
        faults.extend(links::faults(&root().join(page))?);
    }
    ensure!(faults.is_empty(), "the workspace is untidy:\n  {}", faults.join("\n  "));
    Ok(())
}

fn graph_faults(crates: &[Crate]) -> Vec<String> {
    let mut faults = Vec::new();
    for Crate { name, dependencies, .. } in crates {
        if !GRAPH.iter().any(|row| row.0 == name) {
            faults.push(format!("{name} has no place in the crate graph in {}", file!()));
        }
        for used in dependencies {
            let allowed = match CONFINED.iter().find(|row| row.0 == used) {
                Some((_, owner)) => owner == name,
                None => !GRAPH.iter().any(|row| row.0 == used) || may_use(name, used),
            };
            if !allowed {
                faults.push(format!("{name} may not depend on {used}"));
            }
        }
    }
    faults
}

fn may_use(user: &str, used: &str) -> bool {
    let mut direct = GRAPH.iter().filter(|row| row.0 == user).flat_map(|row| row.1);
    direct.any(|&next| next == used || may_use(next, used))
}

fn packaging_faults(member: &Crate) -> impl Iterator<Item = String> {
    let missing = PACKAGED.iter().filter(|file| !member.folder.join(file).exists());
    missing.map(|file| format!("{} is published, but has no {file}", member.name))
}

fn file_fault(path: &Path, text: &str) -> Option<String> {
    let lines = text.lines().count();
    if lines > MAX_LINES {
        Some(format!("{} has {lines} lines; split it to {MAX_LINES} or fewer", path.display()))
    } else if VAGUE_NAMES.iter().any(|name| path.file_stem() == Some(name.as_ref())) {
        Some(format!("{} should be named after its job", path.display()))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(name: &str, used: &str) -> Vec<String> {
        graph_faults(&[Crate {
            name: name.into(),
            dependencies: vec![used.into()],
            ..Crate::default()
        }])
    }

    #[test]
    fn edges_point_down_and_are_transitive() {
        assert!(faults("ndkeel-cpu", "ndkeel-core").is_empty());
        assert!(faults("ndkeel-cli", "ndkeel-io").is_empty());
        assert!(faults("ndkeel-cpu", "rayon").is_empty());
        for (name, used) in [
            ("ndkeel-memory", "ndkeel-ops"),
            ("ndkeel-wgpu", "ndkeel-cpu"),
            ("ndkeel-io", "ndkeel-conformance"),
            ("ndkeel-platform", "wgpu"),
        ] {
            assert_eq!(faults(name, used), [format!("{name} may not depend on {used}")]);
        }
        assert!(faults("ndkeel-new", "rayon")[0].contains("no place"));
    }

    #[test]
    fn long_and_vague_files_are_faults() {
        assert_eq!(file_fault(Path::new("pool.rs"), &"\n".repeat(MAX_LINES)), None);
        assert!(file_fault(Path::new("pool.rs"), &"\n".repeat(MAX_LINES + 1)).is_some());
        assert!(file_fault(Path::new("src/utils.rs"), "").is_some());
    }
}
