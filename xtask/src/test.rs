//! `cargo xtask test`: all tests, and an account of those that this machine could not run.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command};

/// Debian's packages for Mesa's software Vulkan driver.
const SOFTWARE_GPU: &str = "mesa-vulkan-drivers libvulkan1";

/// Each thing that a test may need, in words and as Debian packages.
const NEEDS: [(&str, &str, &str); 4] = [
    ("gpu", "a GPU adapter; Mesa's software driver will do", SOFTWARE_GPU),
    ("blas", "a BLAS library", "libopenblas0-pthread"),
    ("onednn", "the oneDNN library", "libdnnl2"),
    ("valgrind", "Valgrind", "valgrind"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What must be present, such as gpu,blas,onednn [default: $NDKEEL_REQUIRE]
    #[arg(long, value_name = "LIST")]
    require: Option<String>,
    /// Do not install Mesa's software Vulkan driver when there is no other
    #[arg(long)]
    no_install: bool,
    #[arg(skip)]
    shaders: Option<PathBuf>,
    /// Arguments for `cargo test`, such as a filter
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Options {
    pub(crate) fn requiring(needs: &str, shaders: &Path) -> Self {
        let (require, shaders) = (Some(needs.to_owned()), Some(shaders.to_owned()));
        Self { require, no_install: true, shaders, arguments: Vec::new() }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if !options.no_install
        && lacks_vulkan_driver()
        && let Err(error) = install_software_gpu()
    {
        eprintln!("warning: found no Vulkan driver and installed none: {error:#}");
    }

    let mut cargo = command("cargo test --locked --workspace --all-features --no-fail-fast");
    cargo.args(&options.arguments).stderr(Stdio::piped());
    if let Some(needs) = &options.require {
        cargo.env("NDKEEL_REQUIRE", needs);
    }
    cargo.envs(options.shaders.iter().map(|folder| ("NDKEEL_WGSL_DIR", folder)));
    let line = shell::announce(&cargo);
    let mut child = cargo.spawn().with_context(|| format!("cannot start `{line}`"))?;
    let mut not_run: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for bytes in BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n') {
        let bytes = bytes?;
        let text = String::from_utf8_lossy(&bytes);
        writeln!(std::io::stderr(), "{text}")?;
        if let Some((need, test)) = report(&text) {
            not_run.entry(need.to_owned()).or_default().push(test.to_owned());
        }
    }
    let status = child.wait()?;
    for (need, tests) in &not_run {
        eprint!("{}", account(need, tests));
    }
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// The need and the test in a line that `ndkeel_testkit::present` wrote.
fn report(line: &str) -> Option<(&str, &str)> {
    let (need, rest) = line.split_once("NOT RUN [")?.1.split_once("] ")?;
    Some((need, rest.split_once(": ")?.0))
}

fn account(need: &str, tests: &[String]) -> String {
    let advice = match NEEDS.iter().find(|row| row.0 == need) {
        Some((_, words, packages)) => {
            format!("They need {words}. On Debian or Ubuntu: sudo apt-get install {packages}")
        }
        None => format!("They need {need}; the lines marked NOT RUN above say more."),
    };
    let names = tests.join("\n    ");
    format!(
        "\nWARNING: {} TESTS DID NOT RUN, in whole or in part:\n    {names}\n{advice}\n",
        tests.len()
    )
}

fn lacks_vulkan_driver() -> bool {
    let chosen = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(std::env::var_os);
    let installed = ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"]
        .map(|folder| Path::new(folder).read_dir().is_ok_and(|mut files| files.next().is_some()));
    cfg!(target_os = "linux") && chosen == [None, None] && installed == [false, false]
}

/// Installs only as root, as in a container: a test command has no business asking for a password.
fn install_software_gpu() -> Result<()> {
    ensure!(Path::new("/etc/debian_version").exists(), "this system is not based on Debian");
    ensure!(shell::read(&mut command("id -u"))?.trim() == "0", "installing needs root");
    shell::run(&mut command("apt-get update -qq"))?;
    let install = format!("apt-get install -y -qq --no-install-recommends {SOFTWARE_GPU}");
    shell::run(command(&install).env("DEBIAN_FRONTEND", "noninteractive"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_becomes_advice() {
        let line = "NOT RUN [gpu] limits::tiny_bindings: no adapter: none was found";
        assert_eq!(report(line), Some(("gpu", "limits::tiny_bindings")));
        assert_eq!(report("   Compiling ndkeel v0.1.0"), None);
        let text = account("gpu", &["limits::tiny_bindings".to_owned()]);
        assert!(text.contains("limits::tiny_bindings") && text.contains(SOFTWARE_GPU), "{text}");
    }
}
