//! Read and write .npy, .npz and .safetensors files as ndkeel tensors.
