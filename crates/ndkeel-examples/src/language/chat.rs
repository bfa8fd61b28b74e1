//! A model's own chat template, rendered as transformers renders it.

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::{ModelFiles, Settings};

/// The most steps of a template, which is a program from the model's author. Real ones take hundreds.
const FUEL: u64 = 100_000;

const MARKS: [&str; 2] = ["bos_token", "eos_token"];

#[derive(Debug)]
pub(super) enum Template {
    /// It is looked for only when it is wanted, also in these settings of the tokenizer.
    Files(ModelFiles, Settings),
    /// Its source, and the tokens that start and end a text.
    Gguf(Option<String>, [Option<String>; 2]),
}

impl Template {
    /// The text that the model's answer follows.
    pub(super) fn render(&self, system: Option<&str>, user: &str) -> Result<String> {
        let (source, marks) = match self {
            Self::Gguf(source, marks) => (source.clone(), marks.clone()),
            Self::Files(files, config) => {
                // A token is its text, or an object that has it.
                let mark = |key| {
                    config
                        .at(key)
                        .get("content")?
                        .map_or_else(|| config.get(key), |it| Ok(Some(it)))
                };
                let source = files
                    .text("chat_template.jinja")?
                    .map_or_else(|| listed(config), |it| Ok(Some(it)));
                (source?, [mark(MARKS[0])?, mark(MARKS[1])?])
            }
        };
        let source = source.context("the model has no chat template; leave out --chat")?;

        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<(), Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        for (name, mark) in MARKS.into_iter().zip(marks) {
            jinja.add_global(name, mark.map_or(Value::UNDEFINED, Value::from));
        }
        let turns = system.map(|text| ("system", text)).into_iter().chain([("user", user)]);
        let messages: Vec<_> = turns.map(|(role, content)| context!(role, content)).collect();
        let values =
            context!(messages, add_generation_prompt => true, tools => (), documents => ());
        jinja.render_str(&source, values).context("the model's chat template failed")
    }
}

/// The template in a tokenizer's settings, which may list several by name.
fn listed(config: &Settings) -> Result<Option<String>> {
    let Ok(Some(named)) = config.get::<Vec<serde_json::Value>>("chat_template") else {
        return config.get("chat_template");
    };
    let default = named.iter().find(|it| it["name"] == "default");
    Ok(default.and_then(|it| it["template"].as_str()).map(String::from))
}
