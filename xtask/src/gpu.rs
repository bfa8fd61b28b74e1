//! `cargo xtask gpu`: the conformance suite on every adapter, with all that it offers and again held
//! to WebGPU's default limits.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{self, command};

/// The matrix's columns, and the options of `ndkeel check` that make each.
const COLUMNS: [(&str, &[&str]); 2] =
    [("all features", &[]), ("default limits", &["--default-limits"])];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Also run the adapters of a Vulkan driver that is not installed, given its JSON manifest
    #[arg(long, value_name = "FILE")]
    driver: Vec<PathBuf>,
    /// Arguments for `ndkeel check`, such as `--ops add,sum`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut drivers = vec![None];
    for driver in &options.driver {
        drivers.push(Some(driver.canonicalize().with_context(|| driver.display().to_string())?));
    }
    let (mut rows, mut passed) = (Vec::new(), true);
    for driver in &drivers {
        let listing = shell::read(ndkeel(driver.as_deref()).args(["devices", "--json"]))?;
        let devices: Vec<Value> = serde_json::from_str(&listing)?;
        let adapters: Vec<_> = devices.iter().filter(|device| device["kind"] == "gpu").collect();
        if let Some(driver) = driver {
            ensure!(!adapters.is_empty(), "{} offers no adapter", driver.display());
        }
        for adapter in adapters {
            let text = |key: &str| adapter[key].as_str().unwrap_or_default();
            let mut row = vec![text("description").to_owned()];
            for (_, flags) in COLUMNS {
                let mut check = ndkeel(driver.as_deref());
                check
                    .args(["check", "--device", text("name")])
                    .args(flags)
                    .args(&options.arguments);
                let (ok, summary) = outcome(&mut check)?;
                passed &= ok;
                row.push(summary);
            }
            rows.push(row);
        }
    }
    ensure!(!rows.is_empty(), "there is no GPU adapter; docs/gpu.md lists software ones");
    println!("\n| Adapter | {} |\n|---|---|---|", COLUMNS.map(|column| column.0).join(" | "));
    rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    ensure!(passed, "not every adapter passed");
    Ok(())
}

/// The command line program, seeing only the given Vulkan driver or else those that are installed.
fn ndkeel(driver: Option<&Path>) -> Command {
    let mut ndkeel = command("cargo run --quiet --locked --package ndkeel-cli --");
    if let Some(driver) = driver {
        // Loaders before version 1.3.207 know only the second name.
        ndkeel.env("VK_DRIVER_FILES", driver).env("VK_ICD_FILENAMES", driver);
        ndkeel.env("WGPU_BACKEND", "vulkan");
    } else if std::env::var_os("WGPU_BACKEND").is_none() {
        // OpenGL's adapters are listed only when it is named.
        ndkeel.env("WGPU_BACKEND", "vulkan,metal,dx12,gl");
    }
    ndkeel
}

/// Whether a check passes, and its last line. One that fails has its whole report shown.
fn outcome(check: &mut Command) -> Result<(bool, String)> {
    let line = shell::announce(check);
    let output = check.output().with_context(|| format!("cannot start `{line}`"))?;
    let report = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        eprintln!("{report}{}", String::from_utf8_lossy(&output.stderr));
    }
    let summary = report.lines().last().map_or_else(|| output.status.to_string(), str::to_owned);
    Ok((output.status.success(), summary))
}
