//! `cargo xtask soak`: does memory stay flat under a long run of ever-changing work?
//!
//! The work is the `soak` example of the `ndkeel` crate. Each device gets a process of its own, so
//! that its resident memory is its own too.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command};

const MOST_GROWTH: f64 = 1.05;

/// A software driver takes its "device" memory from `malloc`. Unless this size is fixed, glibc raises
/// it as slabs are freed, and then keeps a freed slab of up to 32 MiB in each thread's heap.
const MAPPED_FROM: &str = "1048576";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A device to run on; may be repeated
    #[arg(long, default_values = ["cpu", "gpu"])]
    device: Vec<String>,
    /// The ops for each device
    #[arg(long, default_value_t = 1_000_000)]
    ops: u64,
    /// The Cargo profile to build with
    #[arg(long, default_value = "release")]
    profile: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut worst = 0.0f64;
    for device in &options.device {
        worst = worst.max(soak(options, device)?);
    }
    println!("growth: {worst:.3}");
    ensure!(worst <= MOST_GROWTH, "resident memory grew by more than a factor of {MOST_GROWTH}");
    Ok(())
}

/// Passes the run's report on as it comes, and returns its growth.
fn soak(options: &Options, device: &str) -> Result<f64> {
    let mut cargo = command("cargo run --package ndkeel --example soak --profile");
    cargo.arg(&options.profile);
    if options.device.iter().all(|device| device == "cpu") {
        cargo.args(["--no-default-features", "--features", "cpu"]);
    }
    if device != "cpu" {
        cargo.env("MALLOC_MMAP_THRESHOLD_", MAPPED_FROM);
    }
    cargo.args(["--", device, &options.ops.to_string()]).stdout(Stdio::piped());
    let description = shell::announce(&cargo);
    let mut child = cargo.spawn().with_context(|| format!("cannot start `{description}`"))?;
    let mut growth = None;
    for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
        let line = line?;
        match line.strip_prefix("growth: ") {
            Some(ratio) => growth = ratio.parse::<f64>().ok(),
            None => println!("{line}"),
        }
    }
    let status = child.wait()?;
    let growth = growth.filter(|_| status.success());
    let growth = growth.with_context(|| format!("the soak on {device} failed ({status})"))?;
    println!("{device}: the last tenth's resident memory is {growth:.3} times the first's\n");
    Ok(growth)
}
