//! A model's JSON files or GGUF metadata. A setting that changes the answer is honoured or refused, and every error
//! names the file, the key and the value.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// One object of a settings file. `null`, `[]` and `{}` count as not set.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What goes before a key in a message.
    place: String,
    json: Value,
}

impl Settings {
    /// A file that holds one object.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let json: Value = parse(path)?;
        ensure!(json.is_object(), "{} does not hold a JSON object", path.display());
        Ok(Self { json, ..Self::absent(path) })
    }

    /// A file that holds a list of objects.
    pub(crate) fn read_list(path: &Path) -> Result<Vec<Self>> {
        let Value::Array(items) = parse(path)? else {
            return Err(anyhow!("{} does not hold a JSON list", path.display()));
        };
        Ok(items.into_iter().map(|json| Self { json, ..Self::absent(path) }).collect())
    }

    /// Stands for a file that is not there.
    pub(crate) fn absent(path: &Path) -> Self {
        Self { place: format!("{}: ", path.display()), json: Value::Null }
    }

    /// The metadata of a GGUF file.
    pub(crate) fn of_gguf(path: &Path, metadata: Map<String, Value>) -> Self {
        Self { json: Value::Object(metadata), ..Self::absent(path) }
    }

    /// Whether there is such a file or object.
    pub fn exists(&self) -> bool {
        !self.json.is_null()
    }

    /// The object under a key.
    #[must_use]
    pub fn at(&self, key: &str) -> Self {
        Self { place: format!("{}{key}.", self.place), json: self.json[key].clone() }
    }

    /// The settings whose keys start with a prefix and a dot, by the rest of those.
    #[must_use]
    pub fn under(&self, prefix: &str) -> Self {
        let all = self.json.as_object().into_iter().flatten();
        let own = all.filter_map(|(key, value)| Some((rest_of(key, prefix)?, value.clone())));
        Self { place: format!("{}{prefix}.", self.place), json: own.collect() }
    }

    /// The same, but their values are moved out of these settings.
    #[must_use]
    pub fn split_off(&mut self, prefix: &str) -> Self {
        let all = self.json.as_object_mut().into_iter().flatten();
        let own = all.filter_map(|(key, value)| Some((rest_of(key, prefix)?, value.take())));
        Self { place: format!("{}{prefix}.", self.place), json: own.collect() }
    }

    /// Moves out a list, which is empty if it is not set.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Vec<T>> {
        let items = self.json.get_mut(key).map(|it| serde_json::from_value(it.take())).transpose();
        Ok(items
            .with_context(|| format!("{}{key} cannot be read", self.place))?
            .unwrap_or_default())
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.json.get(key).filter(|value| match value {
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            other => !other.is_null(),
        })
    }

    /// A setting, if it is set.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let typed = self.value(key).map(T::deserialize);
        typed.transpose().map_err(|cause| self.refuse(key, format_args!("cannot be read: {cause}")))
    }

    /// A setting that must be set.
    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.with_context(|| format!("{}{key} is missing", self.place))
    }

    /// A setting that is one value or a list of them.
    pub fn list<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        match self.value(key) {
            Some(Value::Array(_)) => self.need(key),
            _ => Ok(self.get(key)?.into_iter().collect()),
        }
    }

    /// A number above zero, if it is set.
    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        match self.get(key)? {
            Some(..=0.0) => Err(self.refuse(key, "it must be above zero")),
            number => Ok(number),
        }
    }

    /// What a table has for a setting's value, if it is set. Any other value is refused.
    pub fn choose<K, T>(&self, key: &str, table: &[(K, T)]) -> Result<Option<T>>
    where
        K: Clone + Into<Value>,
        T: Clone,
    {
        let Some(value) = self.value(key) else { return Ok(None) };
        let choices: Vec<Value> = table.iter().map(|row| row.0.clone().into()).collect();
        // JSON does not tell 1 from 1.0.
        let same = |it: &Value| it == value || it.is_number() && it.as_f64() == value.as_f64();
        let found = choices.iter().position(same).map(|row| Some(table[row].1.clone()));
        found.ok_or_else(|| {
            let choices: Vec<_> = choices.iter().map(Value::to_string).collect();
            self.refuse(key, format_args!("this program supports {}", choices.join(", ")))
        })
    }

    /// Refuses a setting that is set to anything but one of these.
    pub fn only<K: Clone + Into<Value>>(&self, key: &str, values: &[K]) -> Result<()> {
        let table: Vec<_> = values.iter().map(|value| (value.clone(), ())).collect();
        self.choose(key, &table).map(drop)
    }

    /// Refuses these settings, if they are set.
    pub fn none_of(&self, keys: &[&str]) -> Result<()> {
        match keys.iter().find(|key| self.value(key).is_some()) {
            Some(key) => Err(self.refuse(key, "this program does not support that setting")),
            None => Ok(()),
        }
    }

    /// Refuses every setting but these.
    pub fn none_but(&self, known: &[&str]) -> Result<()> {
        let keys = self.json.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        self.none_of(&keys.filter(|key| !known.contains(key)).collect::<Vec<_>>())
    }

    /// The error for a setting that cannot be honoured.
    pub fn refuse(&self, key: &str, why: impl Display) -> Error {
        anyhow!("{}{key} is {:.100}, but {why}", self.place, self.json[key].to_string())
    }
}

fn rest_of<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    key.strip_prefix(prefix)?.strip_prefix('.')
}

pub(crate) fn parse<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&text(path)?).with_context(|| path.display().to_string())
}

pub(crate) fn text(path: &Path) -> Result<String> {
    let name = || path.display().to_string();
    let bytes = std::fs::read(path).with_context(name)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text", name());
    Ok(text.into_owned())
}
