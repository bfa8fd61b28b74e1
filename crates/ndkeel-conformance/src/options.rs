//! What to check, and how hard.

use ndkeel::{DType, Op};

/// Twice through every way of making a call.
const DEFAULT_CASES: usize = 12;

/// The choice of cases. The same options give the same cases on every machine.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) ops: Vec<Op>,
    pub(crate) dtypes: Vec<DType>,
    pub(crate) seed: u64,
    pub(crate) cases: usize,
}

impl Options {
    /// Every op in every dtype, with 12 cases each from the seed 0.
    pub fn new() -> Self {
        let (ops, dtypes) = (Op::all().collect(), Op::COPY.dtypes().iter().collect());
        Self { ops, dtypes, seed: 0, cases: DEFAULT_CASES }
    }

    /// Checks only these ops. Whatever they are, the device also has to copy tensors.
    pub fn ops(self, ops: impl IntoIterator<Item = Op>) -> Self {
        Self { ops: ops.into_iter().collect(), ..self }
    }

    /// Checks each op only in those of these dtypes that it takes.
    pub fn dtypes(self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self { dtypes: dtypes.into_iter().collect(), ..self }
    }

    /// Draws other cases.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The number of random cases for each op and dtype, and of random programs for each dtype.
    pub fn cases(self, cases: usize) -> Self {
        Self { cases, ..self }
    }

    pub(crate) fn covers(&self, op: Op, dtype: DType) -> bool {
        self.ops.contains(&op) && self.dtypes.contains(&dtype)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
