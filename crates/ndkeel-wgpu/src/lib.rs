//! The GPU backend of ndkeel: WGSL kernels on wgpu.
