//! `cargo xtask semver REV`: whether code written against an earlier commit still compiles.

use anyhow::{Context, Result};

use crate::shell::{self, command};
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The commit, tag or branch to compare with
    rev: String,
    /// Check only this crate
    #[arg(short, long, value_name = "NAME")]
    package: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    shell::read(&mut command("cargo semver-checks --version"))
        .context("run `cargo install --locked cargo-semver-checks`")?;
    let mut resolve = command("git rev-parse --verify --quiet --end-of-options");
    let commit = shell::read(resolve.arg(format!("{}^{{commit}}", options.rev)))
        .with_context(|| format!("{:?} is not a commit", options.rev))?;
    let commit = commit.trim();
    let old_files = shell::read(&mut command(&format!("git ls-tree -r --name-only {commit}")))?;

    // "Minor" allows additions and nothing that breaks, whatever the version numbers say.
    let mut check =
        command(&format!("cargo semver-checks --release-type minor --baseline-rev {commit}"));
    match &options.package {
        Some(name) => {
            check.args(["--package", name]);
        }
        None => {
            // A crate that is newer than the commit has no promises to keep.
            for member in workspace::crates()?.iter().filter(|member| member.published) {
                let library = format!("crates/{}/src/lib.rs", member.name);
                if old_files.lines().any(|file| file == library) {
                    check.args(["--package", &member.name]);
                }
            }
        }
    }
    shell::run(&mut check)
}
