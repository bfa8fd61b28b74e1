//! The CPU backend of ndkeel: SIMD kernels on rayon.
