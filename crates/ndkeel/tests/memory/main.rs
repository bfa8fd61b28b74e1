//! What a runtime does with memory, on real workloads. This is a binary of its own because it
//! replaces the global allocator.
#![cfg(feature = "cpu")]

mod counting;
mod failures;
#[cfg(feature = "wgpu")]
mod gpu;
mod workload;
