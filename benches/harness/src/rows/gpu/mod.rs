//! The rows for a GPU. The peers named `cuda` are PyTorch on NVIDIA's own libraries.
//!
//! The models have real shapes and seeded random weights, so no row but `embed` needs a network.

mod graphs;
mod kernels;
mod language;
mod networks;
mod onnx;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ndkeel::Runtime;
use ndkeel::gpu::Options;

pub(crate) use self::language::LLAMA_BENCH;
use super::{Rows, small_ops, training, workloads};
use crate::ours::Ours;
use crate::root;
use crate::session::agree;
use crate::work::Mode::Replay;
use crate::work::Work;

const SEPARATE: &str = "one dispatch a job";

/// `quick` shrinks the large rows, for an adapter that would take minutes over them.
pub(super) fn add(rows: &mut Rows, quick: bool) {
    let targets = &[
        (SEPARATE, 10.0),
        ("burn", 10.0),
        ("burn-graph", 3.0),
        ("cuda", 20.0),
        ("cuda-graph", 3.0),
    ];
    rows.custom("small_ops", targets, |session, row| {
        let peers: Vec<_> = row.targets[1..].iter().map(|target| target.0).collect();
        let mut sides = session.sides(Work::new(Replay, small_ops::write), &peers)?;
        let options = Options::new().index(session.rt.device().index()).separate_dispatches();
        let rt = Runtime::builder().gpu(options).strict(true).build()?;
        let mut work = Work::new(Replay, small_ops::write);
        let expected = Ours::reference(&Runtime::cpu()?, &mut work)?.samples()?;
        let mut separate = Ours::new(&rt, &work, work.mode)?;
        separate.call()?;
        agree(&expected, &separate.samples()?.concat(), work.slack)?;
        sides.push(separate.side(SEPARATE));
        Ok(sides)
    });

    rows.add("train_step", Replay, &[("cuda-graph", 1.0)], training::quickstart);
    rows.add("adam", Replay, &[("cuda-graph", 1.0)], |w| training::adam_over(w, 500));

    kernels::add(rows, if quick { 4 } else { 1 });
    super::first_op::add(rows);
    language::add(rows, quick);
    networks::add(rows, quick);
    workloads::add_model(rows, "embed", &[("cuda", 0.5)]);
}

/// A file under `target/bench/synthetic`, which `write` makes if it is not there.
fn made(name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = root().join("target/bench/synthetic");
    let (path, unfinished) = (folder.join(name), folder.join(format!("partial-{name}")));
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        write(&unfinished)?;
        fs::rename(unfinished, &path)?;
    }
    Ok(path)
}
