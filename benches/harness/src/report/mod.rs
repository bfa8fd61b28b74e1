//! The records as JSON, and the parts of docs/performance.md that are made from it.

mod chart;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) use self::record::Record;
use self::record::{Ratio, duration, figure};
use crate::rows::SWEEP;

/// The page's generated part lies between these.
const MARKS: [&str; 2] = ["<!-- measured -->\n", "<!-- end of measured -->\n"];

/// How many ops the sweep's summary names, of each kind of fault.
const WORST: usize = 12;

/// More threads count as slower from this ratio of times up. Below it is noise.
const SLOWER: f64 = 1.25;

/// Writes a JSON list with one record on each line.
pub(crate) fn save(path: &Path, records: &[Record]) -> Result<()> {
    let lines = records.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let written = fs::write(path, format!("[\n{}\n]\n", lines.join(",\n")));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Rewrites the page and its chart. A later file's record replaces an earlier one's of that row.
pub(crate) fn rewrite(files: &[PathBuf]) -> Result<()> {
    let mut records = Vec::<Record>::new();
    for file in files {
        let read = || anyhow::Ok(serde_json::from_slice::<Vec<Record>>(&fs::read(file)?)?);
        for new in read().with_context(|| format!("cannot read {}", file.display()))? {
            match records.iter_mut().find(|old| same_row(old, &new) && old.threads == new.threads) {
                Some(old) => *old = new,
                None => records.push(new),
            }
        }
    }
    let (cpu, gpus): (Vec<_>, Vec<_>) = records.into_iter().partition(|it| it.device == "cpu");
    let rows = grouped(&cpu);
    let path = crate::root().join("docs/performance.md");
    let page = fs::read_to_string(&path)?;
    let parts = page.split_once(MARKS[0]).zip(page.split_once(MARKS[1]));
    let ((before, _), (_, after)) = parts.context("the page has lost its marks")?;
    let mut parts = [table(&rows), absent(&cpu), sweep_summary(&cpu), setting(&cpu)].concat();
    let mut adapters = BTreeMap::<_, Vec<_>>::new();
    for record in gpus {
        let software = record.hardware.contains("(software");
        adapters.entry((software, record.hardware.clone())).or_default().push(record);
    }
    for ((software, _), records) in adapters {
        let title = if software { "a software adapter, which is no GPU" } else { "a GPU" };
        parts += &format!("### On {title}\n{}{}", table(&grouped(&records)), setting(&records));
    }
    fs::write(&path, [before, MARKS[0], &parts, MARKS[1], after].concat())?;
    Ok(fs::write(path.with_extension("svg"), chart::draw(&rows))?)
}

fn same_row(a: &Record, b: &Record) -> bool {
    a.name == b.name && a.device == b.device && (a.device == "cpu" || a.hardware == b.hardware)
}

/// The records of each row but the sweep's, by rising thread count, in the order of the rows.
fn grouped(records: &[Record]) -> Vec<Vec<&Record>> {
    let mut rows = Vec::<Vec<&Record>>::new();
    for record in records.iter().filter(|record| !record.name.starts_with(SWEEP)) {
        match rows.iter_mut().find(|row| same_row(row[0], record)) {
            Some(row) => row.push(record),
            None => rows.push(vec![record]),
        }
    }
    let order = crate::rows::all("cpu", true);
    let place = |record: &Record| order.iter().position(|row| row.name == record.name);
    rows.sort_by_key(|row| place(row[0]).unwrap_or(usize::MAX));
    rows.iter_mut().for_each(|row| row.sort_by_key(|record| record.threads));
    rows
}

fn table(rows: &[Vec<&Record>]) -> String {
    let counts: BTreeSet<_> = rows.iter().flatten().map(|record| record.threads).collect();
    let missing = rows.iter().filter(|row| !row.iter().all(|record| record.holds())).count();
    let (all, met) = (rows.len(), rows.len() - missing);
    let mut text = format!("\n{met} of {all} rows meet their targets.\n\n| Row | Target |");
    for &count in &counts {
        text += &match count {
            _ if rows[0][0].device != "cpu" => " Time | Ratios |".into(),
            1 => " 1 thread | Ratios |".into(),
            _ => format!(" {count} threads | Ratios |"),
        };
    }
    text += &format!("\n|---|---|{}\n", "--:|---|".repeat(counts.len()));
    for row in rows {
        text += &format!("| {} | {} |", row[0].name, targets(row[0]));
        for &count in &counts {
            text += &match row.iter().find(|record| record.threads == count) {
                Some(record) => {
                    format!(" {} | {} |", duration(record.ours_seconds), ratios(record))
                }
                None => " | |".into(),
            };
        }
        text += "\n";
    }
    text
}

/// One number where the peers share it, else one for each peer in their order.
fn targets(record: &Record) -> String {
    let round = |ratio: Ratio<'_>| match ratio.target {
        0.0 => "none".into(),
        target => ((target * 1000.0).round() / 1000.0).to_string(),
    };
    let mut each: Vec<_> = record.ratios().map(round).collect();
    if each.iter().all(|target| *target == each[0]) {
        each.truncate(1);
    }
    each.extend(record.copy_ratio().map(|ratio| format!("or copy {}", round(ratio))));
    each.join(", ")
}

fn ratios(record: &Record) -> String {
    let cell = |ratio: Ratio<'_>, what: &str| {
        let text = format!("{}{what} {}", ratio.peer, figure(ratio.value));
        if ratio.holds() || record.holds() { text } else { format!("**{text} ✗**") }
    };
    let times = record.ratios().chain(record.copy_ratio()).map(|ratio| cell(ratio, ""));
    let memory = record.memory_ratios().map(|ratio| cell(ratio, ", memory"));
    let busy = record.disturbed.then(|| "machine busy".into());
    times.chain(memory).chain(busy).collect::<Vec<_>>().join("; ")
}

/// Names what the files lack, so that a partial run cannot pass for a whole one.
fn absent(records: &[Record]) -> String {
    let ran = |name: &str| records.iter().any(|it| it.name == name);
    let swept = records.iter().any(|record| record.name.starts_with(SWEEP));
    let rows = crate::rows::all("cpu", true);
    let names = rows.iter().map(|row| &*row.name).filter(|it| !it.starts_with(SWEEP) && !ran(it));
    let names: Vec<_> = names.chain((!swept).then_some("the sweep")).collect();
    if names.is_empty() { String::new() } else { format!("\nNot run: {}.\n", names.join(", ")) }
}

fn setting(records: &[Record]) -> String {
    let hardware: BTreeSet<_> = records.iter().map(|record| &*record.hardware).collect();
    let versions = records.iter().flat_map(|record| &record.versions);
    let library = |peer: &str| peer.split('-').next().unwrap_or_default().to_owned();
    let versions: BTreeSet<_> = versions.map(|it| format!("{} {}", library(it.0), it.1)).collect();
    let (hardware, versions) = (Vec::from_iter(hardware), Vec::from_iter(versions));
    format!("\nHardware: {}.\n\nPeers: {}.\n\n", hardware.join("; "), versions.join(", "))
}

/// The sweep in a few lines of Markdown, with its worst cases, or nothing if it did not run.
pub(crate) fn sweep_summary(records: &[Record]) -> String {
    let sweep = records.iter().filter(|record| record.name.starts_with(SWEEP));
    let mut cases: Vec<_> = sweep.filter_map(|it| Some((it.closest()?.value, it))).collect();
    cases.sort_by(|a, b| a.0.total_cmp(&b.0));
    let Some(&(median, _)) = cases.get(cases.len() / 2) else { return String::new() };
    let ops: BTreeSet<_> = cases.iter().map(|case| op(case.1)).collect();
    let misses: Vec<_> = cases.iter().copied().filter(|case| !case.1.holds()).collect();
    let mut text = format!(
        "\nThe sweep has {} measurements of {} ops. The median ratio to PyTorch is {}, and {} are \
         under the target.{}",
        cases.len(),
        ops.len(),
        figure(median),
        misses.len(),
        worst(&misses),
    );

    let mut pairs = Vec::new();
    for (_, more) in cases.iter().filter(|case| case.1.threads > 1) {
        let one = cases.iter().find(|case| case.1.threads == 1 && same_row(case.1, more));
        pairs.extend(one.map(|one| (more.ours_seconds / one.1.ours_seconds, *more)));
    }
    if !pairs.is_empty() {
        pairs.retain(|pair| pair.0 >= SLOWER);
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (count, worst) = (pairs.len(), worst(&pairs));
        text += &format!("\n{count} take {SLOWER} times as long as on one thread, or more.{worst}");
    }
    text
}

fn op(record: &Record) -> &str {
    record.name.split('/').nth(1).unwrap_or_default()
}

/// Lists the first case of each of the first few ops.
fn worst(cases: &[(f64, &Record)]) -> String {
    let mut seen = BTreeSet::new();
    let firsts = cases.iter().filter(|case| seen.insert(op(case.1))).take(WORST);
    let line = |(ratio, it): &(f64, &Record)| {
        format!("- `{}`, threads {}: {}\n", it.name, it.threads, figure(*ratio))
    };
    match firsts.map(line).collect::<String>() {
        lines if lines.is_empty() => "\n".into(),
        lines => format!(" The worst, one for each op:\n\n{lines}"),
    }
}
