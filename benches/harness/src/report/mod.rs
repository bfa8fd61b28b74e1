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

/// What ends each generated section of the page.
const END: &str = "<!-- end of measured -->\n";

/// How many ops the sweep's summary names.
const WORST: usize = 12;

/// Writes a JSON list with one record on each line.
pub(crate) fn save(path: &Path, records: &[Record]) -> Result<()> {
    let lines = records.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let written = fs::write(path, format!("[\n{}\n]\n", lines.join(",\n")));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Rewrites the page's section for each kind of device in the files, and the CPU's chart. A later
/// file's record replaces an earlier one's of that row.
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
    let path = crate::root().join("docs/performance.md");
    let mut page = fs::read_to_string(&path)?;
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        let section = match &*record.device {
            "cpu" => "cpu",
            _ if record.hardware.contains("(software") => "software adapter",
            _ => "gpu",
        };
        devices.entry(section).or_default().push(record);
    }
    for (section, records) in devices {
        let rows = grouped(&records);
        let mut text = table(&rows);
        if section == "cpu" {
            text += &(absent(&records) + &sweep_summary(&records));
            fs::write(path.with_extension("svg"), chart::draw(&rows))?;
        }
        let mark = format!("<!-- measured: {section} -->\n");
        let (before, rest) = page.split_once(&mark).context("the page has lost a mark")?;
        let (_, after) = rest.split_once(END).context("the page has lost a mark")?;
        page = [before, &mark, &text, &setting(&records), END, after].concat();
    }
    Ok(fs::write(&path, page)?)
}

fn same_row(a: &Record, b: &Record) -> bool {
    a.name == b.name && a.device == b.device && (a.device == "cpu" || a.hardware == b.hardware)
}

/// Whether a row has a summary or a page of its own, and no place in the table.
fn is_elsewhere(name: &str) -> bool {
    [SWEEP, "llama/", "onnx/", "python/"].iter().any(|start| name.starts_with(start))
}

/// The records of each row of the table, by rising thread count, in the order of the rows.
fn grouped(records: &[Record]) -> Vec<Vec<&Record>> {
    let mut rows = Vec::<Vec<&Record>>::new();
    for record in records.iter().filter(|record| !is_elsewhere(&record.name)) {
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
    let judged = || rows.iter().filter(|row| row.iter().any(|record| record.is_judged()));
    let met = judged().filter(|row| row.iter().all(|record| record.holds())).count();
    let mut text = format!("\n{met} of {} rows meet their targets.", judged().count());
    if let others @ 1.. = rows.len() - judged().count() {
        text += &format!(" {others} more ran beside no peer with a target.");
    }
    text += "\n\n| Row | Target |";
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
    let names = rows.iter().map(|row| &*row.name).filter(|it| !is_elsewhere(it) && !ran(it));
    let names: Vec<_> = names.chain((!swept).then_some("the sweep")).collect();
    if names.is_empty() { String::new() } else { format!("\nNot run: {}.\n", names.join(", ")) }
}

fn setting(records: &[Record]) -> String {
    let hardware: BTreeSet<_> = records.iter().map(|record| &*record.hardware).collect();
    let versions = records.iter().flat_map(|record| &record.versions);
    let library = |peer: &str| peer.split('-').next().unwrap_or_default().to_owned();
    let versions: BTreeSet<_> = versions.map(|it| format!("{} {}", library(it.0), it.1)).collect();
    let (hardware, versions) = (Vec::from_iter(hardware), Vec::from_iter(versions));
    let peers = if versions.is_empty() { "none".into() } else { versions.join(", ") };
    format!("\nHardware: {}.\n\nPeers: {peers}.\n\n", hardware.join("; "))
}

/// The sweep in a few lines of Markdown, with its worst cases, or nothing if it did not run.
pub(crate) fn sweep_summary(records: &[Record]) -> String {
    let sweep = records.iter().filter(|record| record.name.starts_with(SWEEP));
    let mut cases: Vec<_> = sweep.filter_map(|it| Some((it.closest()?.value, it))).collect();
    if cases.is_empty() {
        return String::new();
    }
    cases.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut sizes = BTreeMap::<usize, Vec<_>>::new();
    cases.iter().for_each(|case| sizes.entry(elements(case.1)).or_default().push(case));
    let ops: BTreeSet<_> = cases.iter().map(|case| op(case.1)).collect();
    let mut text = format!(
        "\nThe sweep has {} ops, called eagerly. On the smallest tensors, most of PyTorch's time is \
         Python's.\n\n| Elements | Cases | Median ratio to PyTorch | Under the target |\n\
         |--:|--:|--:|--:|\n",
        ops.len()
    );
    for (size, cases) in sizes {
        let (median, misses) = (cases[cases.len() / 2].0, cases.iter().filter(|it| !it.1.holds()));
        text +=
            &format!("| {size} | {} | {} | {} |\n", cases.len(), figure(median), misses.count());
    }
    cases.retain(|case| !case.1.holds());
    text + &worst(&cases)
}

/// The product of the extents in the name of one of the sweep's cases.
fn elements(record: &Record) -> usize {
    let shape = record.name.split('/').nth(2).unwrap_or_default();
    shape.split('x').flat_map(str::parse::<usize>).product()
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
        lines if lines.is_empty() => lines,
        lines => format!("\nThe worst, one for each op:\n\n{lines}"),
    }
}
