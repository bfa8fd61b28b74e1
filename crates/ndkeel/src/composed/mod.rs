//! Ops that are a few lines of other ops. They run on every device, and are recorded, fused and
//! planned as their parts.

mod choice;
mod conv;
mod einsum;
mod fourier;
mod grid_sample;
mod norm;
mod padding;
mod pool;
mod recurrent;
mod resize;
mod sliding;
mod steps;
mod table;

pub use self::padding::Padding;
pub use self::resize::{Filter, Interpolation, Sampling};
pub use self::sliding::Sliding;
pub use self::table::Composed;
