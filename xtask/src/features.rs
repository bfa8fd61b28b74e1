//! `cargo xtask features`: the builds that `--all-features` hides. Each crate is checked by itself,
//! so that no other member turns a feature on for it.

use anyhow::Result;

use crate::shell::{self, command};
use crate::workspace;

pub(crate) fn run() -> Result<()> {
    for member in workspace::crates()?.iter().filter(|member| !member.features.is_empty()) {
        // A crate's only feature is all its features, which `lint` has covered.
        // Nor does a leaf's `wgpu` or `hub` do more than bring in a library that takes minutes to check.
        let passed_on =
            |feature: &str| ["wgpu", "hub"].contains(&feature) && member.name != "ndkeel";
        let alone = member.features.iter().filter(|it| member.features.len() > 1 && !passed_on(it));
        for feature in std::iter::once("").chain(alone.map(String::as_str)) {
            shell::run(&mut command(&format!(
                "cargo clippy --locked -p {} --no-default-features --features={feature} -- -D warnings",
                member.name
            )))?;
        }
    }
    Ok(())
}
