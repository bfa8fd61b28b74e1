//! `ndkeel run` on ONNX files, and the GPT's training step, beside `python/synthetic.py`. The peer
//! compares its results with ndkeel's before it is timed.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ndkeel::DType::{F32, I64};
use ndkeel::{Runtime, Tensor};
use ndkeel_grad::{AdamW, Optimizer, cross_entropy, grad};

use super::{graphs, made};
use crate::race::{Side, timed};
use crate::rows::networks::gpt::Gpt;
use crate::rows::workloads::built;
use crate::rows::{Rows, Targets};
use crate::session::{OURS, Session};
use crate::{peers, program};

const PEER: &str = "cuda";

pub(super) fn add(rows: &mut Rows, quick: bool) {
    let (large, [tokens, pixels, context]) =
        if quick { (4, [32, 64, 32]) } else { (64, [128, 224, 256]) };
    let batches: [(_, Targets); 2] = [(1, &[(PEER, 3.0)]), (large, &[(PEER, 1.0)])];
    for (batch, targets) in batches {
        for (name, side) in [("minilm", tokens), ("resnet50", pixels)] {
            rows.custom(format!("{name}/{batch}x{side}"), targets, move |it, _| {
                imported(it, name, [batch, side])
            });
        }
        let shape @ [batch, _] = [batch.div_ceil(2), context];
        rows.custom(format!("training/gpt/{batch}x{context}"), targets, move |it, _| {
            training(it, shape)
        });
    }
}

/// Under the names 0, 1 and so on.
pub(super) fn save_numbered(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let names: Vec<_> = (0..tensors.len()).map(|n| n.to_string()).collect();
    Ok(ndkeel_io::save_all(path, &Vec::from_iter(names.iter().map(String::as_str).zip(tensors)))?)
}

fn imported(
    session: &Session,
    name: &str,
    [batch, side]: [usize; 2],
) -> Result<Vec<Side<'static>>> {
    let (is_text, weights) = (name == "minilm", format!("{name}-{side}.npz"));
    let model = made(&format!("{name}-{side}.onnx"), |path| {
        let builder = if is_text { graphs::minilm(side) } else { graphs::resnet50() };
        builder?.save(path, &path.with_file_name(&weights))
    })?;
    let input = made(&format!("{name}-{batch}x{side}.npy"), |path| {
        let x = match Runtime::cpu()? {
            rt if is_text => rt.random_integers([batch, side], 0, graphs::VOCABULARY as i64, I64),
            rt => rt.random_normal([batch, 3, side, side], 0.0, 1.0, F32),
        };
        Ok(ndkeel_io::save(path, &x?)?)
    })?;
    let (output, mut argument) = (input.with_extension("out.npy"), std::ffi::OsString::from("x="));
    argument.push(&input);
    let mut ours = Command::new(built(session, "ndkeel-cli", "ndkeel", "")?);
    ours.arg("run").arg(&model).arg(argument).args(["--strict", "--time", "-o"]).arg(&output);
    peers::run(ours.arg(format!("--device={}", session.rt.device())))?;
    let mut sides = vec![program::side(OURS, ours)];
    if session.wants(PEER) {
        let mut theirs = peers::python("synthetic.py", session.threads)?;
        theirs.arg(name).arg(model.with_file_name(weights)).arg(input).arg(output);
        sides.push(program::side(PEER, theirs));
    }
    Ok(sides)
}

fn training(session: &Session, shape @ [batch, context]: [usize; 2]) -> Result<Vec<Side<'_>>> {
    let rt = &session.rt;
    rt.seed(1);
    let gpt = Gpt::new(rt, 6, 384, context)?;
    let (bytes, next) =
        (rt.random_integers(shape, 0, 256, I64)?, rt.random_integers(shape, 0, 256, I64)?);
    let gradients = || grad(&gpt.params, || cross_entropy(&gpt.scores(&bytes, F32)?, &next));
    let mut sides = Vec::new();
    if session.wants(PEER) {
        let file = crate::root().join(format!("target/bench/gpt-{batch}x{context}.npz"));
        std::fs::create_dir_all(crate::root().join("target/bench"))?;
        save_numbered(
            &file,
            &[vec![bytes.clone(), next.clone()], gpt.params.clone(), gradients()?].concat(),
        )?;
        let mut theirs = peers::python("synthetic.py", session.threads)?;
        theirs.arg("gpt").arg(file);
        sides.push(program::side(PEER, theirs));
    }
    let optimizer = Optimizer::adamw(&gpt.params, AdamW::new(1e-3))?;
    let (step, ()) = rt.record(|| optimizer.step(&gradients()?))?;
    step.launch().and_then(|()| rt.synchronize())?;
    let ours = move |calls| {
        let _kept = &optimizer;
        timed(|| Ok((0..calls).try_for_each(|_| step.launch()).and_then(|()| rt.synchronize())?))
    };
    sides.insert(0, Side::new(OURS, ours));
    Ok(sides)
}
