//! Reads and writes `.npy`, `.npz` and `.safetensors` files as ndkeel tensors, on any device, and
//! reads `.gguf` files.
//!
//! Files are read as NumPy and PyTorch write them, whatever their name. A header is held against
//! the size of its file before anything is allocated for it, and a write that fails leaves the old
//! file whole.
//!
//! ```
//! use ndkeel::Runtime;
//! use ndkeel_io::TensorFile;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("model.safetensors");
//! let rt = Runtime::cpu()?;
//! let weight = rt.tensor(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! ndkeel_io::save_all(&path, &[("weight", &weight)])?;
//!
//! let file = TensorFile::open(&path)?;
//! assert_eq!(file.info("weight")?.shape(), [2, 2]);
//! assert_eq!(file.load(&rt, "weight")?.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), ndkeel::Error>(())
//! ```

mod elements;
mod file;
mod float8;
mod format;
mod gguf;
mod info;
mod npy;
mod npz;
mod part;
mod replace;
mod safetensors;
mod save;
mod shards;
mod source;
mod window;

pub use file::{TensorFile, load};
pub use info::TensorInfo;
pub use save::{check_extension, save, save_all, save_compressed};
