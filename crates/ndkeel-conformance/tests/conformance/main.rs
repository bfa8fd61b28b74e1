//! The suite on ndkeel's own devices, and on other people's code.

mod devices;
mod helpers;
mod third_backend;
