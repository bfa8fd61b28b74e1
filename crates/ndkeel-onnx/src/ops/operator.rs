//! A row of the table of operators.

use ndkeel::Tensor;
use ndkeel_core::Result;

use crate::call::Call;
use crate::value::Value;

pub(crate) struct Operator {
    /// With its domain in front, unless that is the standard's.
    pub name: &'static str,
    /// Every attribute that it honours, as `i:axis,keepdims f:alpha s:mode=edge|wrap`. The kinds are
    /// `i`nt, `f`loat, `s`tring, `t`ensor, `g`raph and t`y`pe, and in capitals lists of them.
    pub attributes: &'static str,
    /// The oldest opset whose meaning it has.
    pub since: i64,
    pub when: When,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    /// As soon as its inputs are known, which may be at load.
    Earliest,
    /// The same, but never in a plan: it reads its inputs' values, or makes jobs by their length.
    BetweenPlans,
    /// It is random, so it never folds.
    EachRun,
}

#[derive(Clone, Copy)]
pub(crate) enum Body {
    One(fn(&Call<'_>) -> Result<Tensor>),
    Many(fn(&Call<'_>) -> Result<Vec<Tensor>>),
    /// One output that need not be a tensor on the device.
    Value(fn(&Call<'_>) -> Result<Value>),
    /// It runs subgraphs.
    Control,
}

pub(super) const fn row(name: &'static str, attributes: &'static str, body: Body) -> Operator {
    Operator { name, attributes, since: 1, when: When::Earliest, body }
}

pub(super) const fn one(
    name: &'static str,
    attributes: &'static str,
    body: fn(&Call<'_>) -> Result<Tensor>,
) -> Operator {
    row(name, attributes, Body::One(body))
}

pub(super) const fn many(
    name: &'static str,
    attributes: &'static str,
    body: fn(&Call<'_>) -> Result<Vec<Tensor>>,
) -> Operator {
    row(name, attributes, Body::Many(body))
}

pub(super) const fn value(
    name: &'static str,
    attributes: &'static str,
    body: fn(&Call<'_>) -> Result<Value>,
) -> Operator {
    row(name, attributes, Body::Value(body))
}

impl Operator {
    pub(super) const fn since(self, since: i64) -> Self {
        Self { since, ..self }
    }

    pub(super) const fn between_plans(self) -> Self {
        Self { when: When::BetweenPlans, ..self }
    }

    pub(super) const fn random(self) -> Self {
        Self { when: When::EachRun, ..self }
    }

    /// Whether it honours an attribute. `text` is the value of a string.
    pub(crate) fn takes(&self, kind: char, name: &str, text: &str) -> bool {
        let groups =
            self.attributes.split(' ').filter_map(|it| it.strip_prefix(kind)?.strip_prefix(':'));
        groups.flat_map(|it| it.split(',')).any(|entry| match entry.split_once('=') {
            Some((known, choices)) => known == name && choices.split('|').any(|it| it == text),
            None => entry == name,
        })
    }
}
