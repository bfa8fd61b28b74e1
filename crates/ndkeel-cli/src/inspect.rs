//! `ndkeel inspect`: what a model or a tensor file holds, without loading it.

use std::path::PathBuf;

use ndkeel_core::{Result, Shape};
use ndkeel_io::TensorFile;
use serde_json::Value;

/// Longer metadata, such as a vocabulary or a template, is abridged.
const MOST_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A .onnx, .gguf, .safetensors, .npz or .npy file
    file: PathBuf,
}

pub(crate) fn report(Options { file }: &Options) -> Result<String> {
    // Tensor files have a signature, and ONNX has none.
    let is_named_onnx = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx"));
    match TensorFile::open(file) {
        Ok(tensors) => Ok(describe(&tensors)),
        Err(error) => crate::run::map(file)
            .map(|it| it.to_string())
            .map_err(|own| if is_named_onnx { own } else { error }),
    }
}

fn describe(file: &TensorFile) -> String {
    let property = |(key, value): (&String, &Value)| match (value, value.to_string()) {
        (_, text) if text.chars().count() <= MOST_CHARACTERS => format!("{key} = {text}\n"),
        (Value::Array(items), _) => format!("{key} = a list of {}\n", items.len()),
        (_, text) => {
            format!("{key} = {}...\n", text.chars().take(MOST_CHARACTERS).collect::<String>())
        }
    };
    let tensor = |name: &str| match file.info(name) {
        Ok(info) => {
            let kind = info.format().map_or(info.dtype().to_string(), |format| format.to_string());
            format!("{name}: {kind}{}\n", Shape::<usize>::from(info.shape()))
        }
        Err(error) => format!("{name}: {error}\n"),
    };
    file.properties().into_iter().flatten().map(property).chain(file.names().map(tensor)).collect()
}
