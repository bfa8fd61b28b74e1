//! Times ndkeel and its peers side by side. `cargo xtask bench` builds and runs it.
//!
//! `rows/` says what is measured, `session` sets the sides of one row up and checks that they
//! agree, `race` times them in turns, and `report/` prints and draws the records.

#[cfg(feature = "gpu")]
mod card;
mod ours;
mod peers;
mod program;
mod race;
mod report;
mod rows;
mod session;
mod work;
mod worker;

use std::env;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::race::Pace;
use crate::session::Session;

/// Times ndkeel and its peers side by side, and checks that their results agree.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Run the rows whose names contain this; separate several with commas. The sweep over every
    /// op runs only for a filter that starts with "sweep"
    #[arg(value_delimiter = ',')]
    filter: Vec<String>,
    /// Leave out the rows whose names contain this
    #[arg(long, value_delimiter = ',', value_name = "FILTER")]
    skip: Vec<String>,
    /// Write the measurements to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Thread counts, such as 1,4 [default: one and all; with --quick, all]
    #[arg(long, value_delimiter = ',', value_name = "N")]
    threads: Vec<NonZeroUsize>,
    /// Take fewer and shorter turns, end the sweep at a million elements, and shrink a GPU's rows
    #[arg(long)]
    quick: bool,
    /// cpu, gpu or gpu:N
    #[arg(long, default_value = "cpu")]
    device: String,
    /// Time ndkeel alone, as for a profiler
    #[arg(long)]
    alone: bool,
    /// Make each turn last this long, for a profiler or a noisy machine
    #[arg(long, value_name = "SECONDS")]
    turn: Option<f64>,
    /// Leave out the peers whose names start so, such as cuda on another maker's GPU
    #[arg(long, value_delimiter = ',', value_name = "PEER")]
    without: Vec<String>,
    /// List the rows, and run none
    #[arg(long)]
    list: bool,
    /// Rewrite the table and chart of docs/performance.md from these JSON files, and run nothing
    #[arg(long, num_args = 1.., value_name = "FILE")]
    report: Vec<PathBuf>,
    /// In the folder that `cargo xtask card` made: run these parts, or all, and write the table
    #[cfg(feature = "gpu")]
    #[arg(long, num_args = 0.., value_delimiter = ',', value_name = "PART")]
    card: Option<Vec<String>>,
    /// What `cargo xtask models` runs
    #[arg(long, hide = true)]
    models: bool,
    /// The child process of the planning rows
    #[arg(long, hide = true, num_args = 2)]
    plan: Vec<usize>,
    /// The child process of the training rows
    #[arg(long, hide = true)]
    train: Option<String>,
    /// The child process of the first_op row
    #[cfg(feature = "gpu")]
    #[arg(long, hide = true)]
    first_op: Option<String>,
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        let fits = |part: &String| {
            name.contains(part) && name.starts_with(rows::SWEEP) == part.starts_with(rows::SWEEP)
        };
        let all = self.filter.is_empty() && !name.starts_with(rows::SWEEP);
        (all || self.filter.iter().any(fits)) && !self.skip.iter().any(|part| name.contains(part))
    }

    fn thread_counts(&self) -> Vec<usize> {
        let all = std::thread::available_parallelism().map_or(1, usize::from);
        match &self.threads[..] {
            [] if self.quick || all == 1 || self.device != "cpu" => vec![all],
            [] => vec![1, all],
            given => given.iter().map(|count| count.get()).collect(),
        }
    }
}

/// The card's folder that this program lies in. Or else the root of a repository: the current folder's,
/// or the one that this was built in.
fn root() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let starts = [env::current_dir().unwrap_or_default(), env!("CARGO_MANIFEST_DIR").into()];
        let program = env::current_exe().unwrap_or_default();
        let above = starts.iter().flat_map(|start| start.ancestors());
        let mut folders = program.parent().into_iter().chain(above);
        folders.find(|it| it.join("benches/python").is_dir()).unwrap_or(&starts[0]).into()
    });
    &ROOT
}

fn run(options: &Options) -> Result<()> {
    if let [jobs, blocks] = options.plan[..] {
        return rows::planning::plan(jobs, blocks);
    }
    #[cfg(feature = "gpu")]
    if let Some(side) = &options.first_op {
        return rows::first_op::run(side, &options.device);
    }
    #[cfg(feature = "gpu")]
    if let Some(parts) = &options.card {
        return card::run(parts, &options.device, options.quick);
    }
    if !options.report.is_empty() {
        return report::rewrite(&options.report);
    }
    let counts = options.thread_counts();
    let most = counts.iter().copied().max().unwrap_or(1);
    if let Some(model) = &options.train {
        return rows::networks::train(model, most);
    }
    if options.models {
        return rows::workloads::check(&Session::new(&options.device, most, Vec::new())?);
    }
    let mut rows = rows::all(&options.device, options.quick);
    rows.retain(|row| options.selects(&row.name));
    ensure!(!rows.is_empty(), "no row matches; --list names them");
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }

    let without = if options.alone { vec![String::new()] } else { options.without.clone() };
    let (mut records, mut failures) = (Vec::new(), Vec::new());
    for &threads in &counts {
        let session = Session::new(&options.device, threads, without.clone())?;
        for row in rows.iter().filter(|row| !row.all_threads_only || threads == most) {
            let pace = Pace::new(options.quick, row.name.starts_with(rows::SWEEP));
            let pace = options.turn.map_or(pace, |it| pace.with_turns_of(it));
            match report::Record::measure(&session, row, pace) {
                Ok(record) => {
                    println!("{record}");
                    records.push(record);
                    options.json.iter().try_for_each(|path| report::save(path, &records))?;
                }
                Err(error) if error.is::<peers::Unavailable>() => return Err(error),
                Err(error) => {
                    eprintln!("{}: FAILED: {error:#}", row.name);
                    failures.push(&*row.name);
                }
            }
        }
    }
    print!("{}", report::sweep_summary(&records));
    ensure!(failures.is_empty(), "these rows failed: {}", failures.join(", "));
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(&Options::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
