//! Finds links between Markdown pages whose file or heading is gone.

use std::fs;
use std::path::Path;

use anyhow::Result;

pub(crate) fn faults(page: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(page)?;
    let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    let dead = targets.filter(|target| !target.contains("://") && !exists(page, target));
    Ok(dead.map(|target| format!("{} has a dead link, {target}", page.display())).collect())
}

fn exists(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return path.exists();
    }
    let has_anchor = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
    fs::read_to_string(path).is_ok_and(|text| text.lines().any(has_anchor))
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|&it| it.is_alphanumeric() || it == '-' || it == '_').collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_or_heading_is_a_fault() {
        let folder = tempfile::tempdir().unwrap();
        let page = folder.path().join("a.md");
        let links = "[1](#the-generate-program) [2](a.md) [3](b.md) [4](a.md#gone)";
        fs::write(&page, format!("## The `generate` program\n{links}")).unwrap();
        let found = faults(&page).unwrap();
        assert!(matches!(&found[..], [b, gone] if b.ends_with("b.md") && gone.ends_with("#gone")));
    }
}
