//! Small models against ONNX Runtime's answers, and models that must be refused. The standard's own
//! cases are `cargo xtask onnx`.

mod answers;
#[cfg(feature = "wgpu")]
mod counts;
mod refusals;
mod training;

use std::path::{Path, PathBuf};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/samples").join(name)
}
