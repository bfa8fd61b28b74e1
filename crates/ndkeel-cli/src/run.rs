//! `ndkeel run`: an ONNX model on tensor files.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ndkeel_core::Result;
use ndkeel_onnx::{Model, ModelFile, NodeTime};
use tracing::info_span;

use crate::inputs::{self, Input};
use crate::settings::Settings;
use crate::{note, timing};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The model; `ndkeel inspect` lists its inputs
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The tensor for an input: x=x.npy, x=x.npz:KEY or x=x.safetensors:KEY
    #[arg(value_name = "NAME=FILE", value_parser = Input::of_model)]
    inputs: Vec<Input>,
    /// Save each output under its name, as .npz or .safetensors, instead of printing it
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Print the time of each node on standard error, slowest first
    #[arg(long)]
    profile: bool,
}

pub(crate) fn report(options: &Options) -> Result<String> {
    options.settings.traced(|| run(options))
}

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<ModelFile> {
    // SAFETY: the manual asks that a model is not overwritten while the command runs.
    unsafe { ModelFile::map(path) }
}

fn run(options: &Options) -> Result<String> {
    options.output.iter().try_for_each(ndkeel_io::check_extension)?;
    let runtime = options.settings.open()?;
    let inputs = inputs::load(&runtime, &options.inputs)?;
    let (inputs, began) =
        (inputs.iter().map(|(name, x)| (*name, x)).collect::<Vec<_>>(), Instant::now());
    let model = info_span!("model").in_scope(|| Model::load(&runtime, map(&options.model)?))?;
    let outputs = info_span!("run").in_scope(|| model.run(&inputs))?;
    // A GPU reports a bad index here, and not as a failure to save.
    info_span!("wait").in_scope(|| runtime.synchronize())?;
    let (first, outputs) = (began.elapsed(), outputs.iter().collect::<Vec<_>>());
    let text = match (&options.output, &outputs[..]) {
        (Some(path), [(_, only)]) if path.extension().is_some_and(|it| it == "npy") => {
            ndkeel_io::save(path, only).map(|()| String::new())
        }
        (Some(path), _) => ndkeel_io::save_all(path, &outputs).map(|()| String::new()),
        (None, _) => outputs
            .iter()
            .map(|(name, x)| Ok(format!("{name}: {}{}\n{}\n", x.dtype(), x.shape(), x.to_text()?)))
            .collect(),
    }?;
    if options.settings.explain {
        note(model.explain(&inputs)?);
    }
    if options.profile {
        note(table(&model.profile(&inputs)?));
    }
    if options.settings.time {
        note(format_args!("first: {:.9}", first.as_secs_f64()));
        note(format_args!(
            "time: {:.9}",
            timing::fastest(&runtime, || model.run(&inputs).map(drop))?
        ));
    }
    Ok(text)
}

fn table(rows: &[NodeTime]) -> String {
    let total = rows.iter().map(|row| row.time).sum::<Duration>().as_secs_f64();
    let line = |NodeTime { name, operator, ops, time, .. }: &NodeTime| {
        let (seconds, ops) = (time.as_secs_f64(), ops.join("+"));
        format!(
            "{:10.3} ms {:5.1}%  {operator:20} {ops:20} {name}\n",
            seconds * 1e3,
            seconds / total * 100.0
        )
    };
    rows.iter().map(line).collect::<String>()
        + &format!("{:10.3} ms in all, one job at a time", total * 1e3)
}
