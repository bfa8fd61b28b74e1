//! The operators, by family. Each is a row with its attributes and a few calls on tensors, which
//! serve alike to fold a node, to record it and to run it at once.

mod attention;
mod creation;
mod detection;
mod elementwise;
mod index;
mod layers;
mod loss;
mod operator;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod sequences;
mod signal;
mod steps;
mod views;
mod windows;

pub(crate) use self::operator::{Body, Operator, When};
pub(crate) use self::quantized::DEQUANTIZED_MATMUL;
pub(crate) use self::reduce::EXPANDED_LOG_SOFTMAX;

/// A later opset may change what an operator means.
pub(crate) const NEWEST_OPSET: i64 = 29;

fn all() -> impl Iterator<Item = &'static Operator> {
    let families = [
        creation::ALL,
        views::ALL,
        elementwise::ALL,
        layers::ALL,
        index::ALL,
        reduce::ALL,
        windows::ALL,
        quantized::ALL,
        attention::ALL,
        resize::ALL,
        recurrent::ALL,
        sequences::ALL,
        signal::ALL,
        loss::ALL,
        detection::ALL,
    ];
    families.into_iter().flatten()
}

pub(crate) fn find(name: &str) -> Option<&'static Operator> {
    all().find(|it| it.name == name)
}

/// The name of each operator that a model may use, with its domain in front unless that is the
/// standard's. They are sorted.
pub fn operators() -> Vec<&'static str> {
    let mut names: Vec<_> = all().map(|it| it.name).collect();
    names.sort_unstable();
    names
}
