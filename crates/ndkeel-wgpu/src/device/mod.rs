//! One wgpu device: its memory, its one stream of commands, and what it caches. `driver` is at the
//! bottom, and `gpu` puts the parts together.
//!
//! Allocating from the context can call back into the stream, to free what queued jobs hold. So
//! nothing here allocates, charges or drops a block while it holds the stream's lock.

mod chain;
mod counters;
mod disk;
mod dispatches;
mod driver;
mod faults;
mod footprint;
mod gate;
mod gpu;
mod mapping;
mod pace;
mod pipelines;
mod placement;
mod queue;
mod readback;
mod scratch;
mod shaders;
mod slab;
mod stream;
mod table;
mod tally;
mod timer;
mod uploads;

pub(crate) use self::chain::{Chain, Lower};
pub(crate) use self::dispatches::{Dispatches, Scheduled, table_words};
pub(crate) use self::driver::Driver;
pub(crate) use self::faults::Suspicion;
pub(crate) use self::footprint::Footprint;
pub(crate) use self::gpu::Gpu;
pub(crate) use self::placement::{PlacedTasks, place};
pub(crate) use self::readback::{Staging, Transfer};
pub(crate) use self::scratch::Scratch;
pub(crate) use self::shaders::{Purpose, Repertoire};
pub(crate) use self::slab::{SLAB_USAGE, buffer_of};
pub(crate) use self::table::Table;
