//! Blocks, borrows, limits and workspaces, on the host and on a simulated device.
#![cfg(not(ndkeel_loom))]

mod blocks;
mod borrows;
mod contexts;
mod device;
mod limits;
mod workspaces;

use ndkeel_core::{ErrorKind, Result};

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}

#[track_caller]
fn assert_out_of_memory<T>(result: Result<T>) {
    let kind = kind(result);
    assert!(matches!(kind, ErrorKind::OutOfMemory { .. }), "{kind:?}");
}
