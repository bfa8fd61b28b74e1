//! Files as other programs write them, files that are wrong, and files that we write.

mod damaged;
mod gguf;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use ndkeel::{Result, Runtime, Tensor};
use ndkeel_core::Scalar;
use ndkeel_io::TensorFile;

fn cpu() -> Runtime {
    Runtime::cpu().unwrap()
}

/// A file that `samples/make.py` wrote.
fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/samples").join(name)
}

fn values(tensor: &Tensor) -> Vec<f64> {
    Scalar::decode(tensor.dtype(), &tensor.to_bytes().unwrap()).map(Scalar::to_f64).collect()
}

/// A .npy file of version 1.0, with no padding after its header.
fn npy(header: &str, elements: &[u8]) -> Vec<u8> {
    let size = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &size[..], header.as_bytes(), elements].concat()
}

fn safetensors(header: &str, elements: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), elements].concat()
}

fn load_bytes(rt: &Runtime, bytes: Vec<u8>) -> Result<Tensor> {
    let file = TensorFile::from_bytes(bytes)?;
    file.load(rt, file.only_name()?)
}

#[allow(unsafe_code)]
fn map(path: &Path) -> TensorFile {
    // SAFETY: the tests replace files, but never write to one in place.
    unsafe { TensorFile::map(path) }.unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
