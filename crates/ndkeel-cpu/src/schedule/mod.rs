//! Decides which thread runs which part of which kernel, for one job or for a compiled stage.

pub(crate) mod machine;
pub(crate) mod program;
pub(crate) mod tasks;
