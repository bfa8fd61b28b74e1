//! The `NAME=FILE` arguments of `eval` and `run`.

use std::path::Path;

use ndkeel::Runtime;
use ndkeel_core::{Result, ensure};
use ndkeel_io::TensorFile;

use crate::expression;
use crate::machine::Inputs;

#[derive(Clone)]
pub(crate) struct Input {
    name: String,
    /// A path, perhaps followed by `:KEY`.
    file: String,
}

impl Input {
    /// An input of a model, whose name may be any text.
    pub(crate) fn of_model(argument: &str) -> Result<Self, &'static str> {
        Self::parse(argument, |name| !name.is_empty())
    }

    pub(crate) fn of_expression(argument: &str) -> Result<Self, &'static str> {
        Self::parse(argument, expression::is_name)
    }

    fn parse(argument: &str, is_name: fn(&str) -> bool) -> Result<Self, &'static str> {
        match argument.split_once('=') {
            Some((name, file)) if is_name(name) && !file.is_empty() => {
                Ok(Self { name: name.to_owned(), file: file.to_owned() })
            }
            _ => Err("expected NAME=FILE, such as x=x.npy or w=model.safetensors:weight"),
        }
    }
}

pub(crate) fn load<'a>(runtime: &Runtime, inputs: &'a [Input]) -> Result<Inputs<'a>> {
    let mut tensors = Inputs::new();
    for Input { name, file } in inputs {
        ensure!(!tensors.contains_key(name.as_str()), Argument, "the input {name} is given twice");
        let _span = tracing::info_span!("load", name, file).entered();
        let tensor = match split_key(file) {
            Some((path, key)) => TensorFile::open(path)?.load(runtime, key)?,
            None => ndkeel_io::load(runtime, file)?,
        };
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

/// Both paths and keys may hold colons, so the file system says where the path ends.
fn split_key(file: &str) -> Option<(&str, &str)> {
    if Path::new(file).exists() {
        return None;
    }
    let mut splits = file.match_indices(':').map(|(at, _)| (&file[..at], &file[at + 1..]));
    splits.find(|(path, _)| Path::new(path).is_file())
}
