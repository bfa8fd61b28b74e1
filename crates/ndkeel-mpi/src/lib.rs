//! Collectives on ndkeel's tensors, and data-parallel training, over MPI.
//!
//! A program that `mpirun` or Slurm has started loads MPICH or Open MPI. Started alone it is a world
//! of one, and needs neither.
//!
//! ```
//! use ndkeel::{DType::F32, Runtime};
//! use ndkeel_mpi::{Reduction, World};
//!
//! let (rt, world) = (Runtime::cpu()?, World::join()?);
//! let count = world.all_reduce(&rt.ones([], F32)?, Reduction::Sum)?;
//! assert_eq!(count.item::<u64>()?, world.size() as u64);
//! # Ok::<(), ndkeel::Error>(())
//! ```

mod collective;
mod jobs;
mod launcher;
mod library;
mod link;
mod parallel;
mod reduce;
mod world;

pub use parallel::{Compression, DataParallel};
pub use reduce::Reduction;
pub use world::World;
