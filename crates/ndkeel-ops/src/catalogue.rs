//! Finds an op's entry, among the formulas and the rows of each family.

use crate::Op;
use crate::formula::{self, Formula};
use crate::rules::{
    Entry, aggregate, creation, elementwise, layers, moves, quantized, reduce, segments, views,
};

pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    [
        formula::ENTRIES,
        creation::ENTRIES,
        views::ENTRIES,
        elementwise::ENTRIES,
        reduce::ENTRIES,
        moves::ENTRIES,
        layers::ENTRIES,
        aggregate::ENTRIES,
        segments::ENTRIES,
        quantized::ENTRIES,
    ]
    .into_iter()
    .flatten()
}

#[inline]
pub(crate) fn find(op: Op) -> Option<&'static Entry> {
    Formula::of(op).map(Formula::entry).or_else(|| find_row(op))
}

fn find_row(op: Op) -> Option<&'static Entry> {
    creation::find(op)
        .or_else(|| views::find(op))
        .or_else(|| elementwise::find(op))
        .or_else(|| reduce::find(op))
        .or_else(|| moves::find(op))
        .or_else(|| layers::find(op))
        .or_else(|| aggregate::find(op))
        .or_else(|| segments::find(op))
        .or_else(|| quantized::find(op))
}
