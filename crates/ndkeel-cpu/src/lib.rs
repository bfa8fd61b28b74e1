//! The CPU backend of ndkeel: SIMD kernels on rayon.
#![allow(dead_code, unused_macros, unused_imports)]

mod isa;
mod kernel;
mod math;
mod real;
mod scratch;

pub use isa::Isa;
