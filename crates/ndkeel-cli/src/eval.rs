//! `ndkeel eval`: an expression over tensor files, recorded and launched as one batch.

use std::path::PathBuf;

use ndkeel::Plan;
use ndkeel_core::{Result, error};
use tracing::info_span;

use crate::expression::StackOp;
use crate::inputs::{self, Input};
use crate::settings::Settings;
use crate::{expression, machine, note, timing};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A subset of Python, such as "softmax(x @ w + 1, axis=-1)"; `ndkeel ops` lists the ops
    #[arg(value_name = "EXPR", allow_hyphen_values = true, value_parser = not_an_option)]
    expression: String,
    /// The tensor for a name: x=x.npy, x=x.npz:KEY, x=x.safetensors:KEY or x=x.gguf:KEY
    #[arg(value_name = "NAME=FILE", value_parser = Input::of_expression)]
    inputs: Vec<Input>,
    /// Save the result as .npy, .npz or .safetensors instead of printing it
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    /// Give the gradient of the expression, which is one number, with respect to this input
    #[arg(long, value_name = "NAME")]
    grad: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

/// An expression may start with a minus, but a mistyped option is still bad usage.
fn not_an_option(text: &str) -> Result<String, &'static str> {
    let word = text.strip_prefix("--").and_then(|rest| rest.split('=').next());
    match word {
        Some(word) if word.len() > 1 && word.chars().all(|c| c.is_alphabetic() || c == '-') => {
            Err("there is no such option")
        }
        _ => Ok(text.to_owned()),
    }
}

pub(crate) fn report(options: &Options) -> Result<String> {
    options.settings.traced(|| evaluate(options))
}

fn evaluate(options: &Options) -> Result<String> {
    let steps = expression::parse(&options.expression)?;
    options.output.iter().try_for_each(ndkeel_io::check_extension)?;
    let runtime = options.settings.open()?;
    let inputs = inputs::load(&runtime, &options.inputs)?;
    let value = || machine::run(&runtime, &steps, &inputs);
    let evaluate = || {
        let Some(name) = options.grad.as_deref() else { return value() };
        let input =
            inputs.get(name).ok_or_else(|| error!(Argument, "--grad: {name} is no input"))?;
        Ok(ndkeel_grad::grad(&[input], value)?.remove(0))
    };
    // No plan can hold a size that depends on values, so such an expression runs op by op.
    let (plan, result) =
        match steps.iter().any(|it| matches!(it, StackOp::Call { op: "nonzero", .. })) {
            true => (None, evaluate()?),
            false => info_span!("record")
                .in_scope(|| runtime.record(evaluate))
                .map(|it| (Some(it.0), it.1))?,
        };
    if options.settings.explain {
        note(plan.as_ref().map_or("no plan: the ops run one by one".into(), Plan::to_string));
    }
    plan.iter().try_for_each(Plan::launch)?;
    // A GPU reports a bad index here, and not as a failure to save.
    info_span!("wait").in_scope(|| runtime.synchronize())?;

    // Taken before any replay, which would draw new random numbers and repeat in-place ops.
    let output = info_span!("output").in_scope(|| match &options.output {
        Some(path) => ndkeel_io::save(path, &result).map(|()| String::new()),
        None => result.to_text().map(|text| text + "\n"),
    })?;
    if options.settings.time {
        let again = || plan.as_ref().map_or_else(|| evaluate().map(drop), Plan::launch);
        note(format_args!("time: {:.9}", timing::fastest(&runtime, again)?));
    }
    Ok(output)
}
