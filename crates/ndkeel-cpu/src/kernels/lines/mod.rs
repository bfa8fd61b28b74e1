//! Ops that turn each line along one axis into another line: softmax, norms, scans and sorts.

mod driver;
pub(crate) mod norm;
pub(crate) mod scan;
pub(crate) mod softmax;
pub(crate) mod sort;
