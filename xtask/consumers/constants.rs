//! A project on memory and constants alone.

use ndkeel_constants::{ConstantCache, Descriptor};
use ndkeel_core::DType;
use ndkeel_memory::Context;

fn main() -> ndkeel_core::Result<()> {
    let cache = ConstantCache::new(&Context::host());
    let strides = cache.get(Descriptor::integers(&[6, 3, 1]), DType::U32)?;
    assert_eq!(strides.to_vec::<u32>()?, [6, 3, 1]);
    assert_eq!(strides, cache.get(Descriptor::integers(&[6, 3, 1]), DType::U32)?);
    Ok(())
}
