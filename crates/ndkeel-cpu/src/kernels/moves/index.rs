//! What gathers and scatters share: their indices, and the refusal of one that is out of range.

use bytemuck::Pod;
use ndkeel_core::{Error, error};

pub(super) trait Index: Pod + Into<i64> {
    /// The place along an axis that it stands for, or else itself.
    #[inline(always)]
    fn place(self, extent: usize) -> Result<usize, i64> {
        let index = self.into();
        if (index as u64) < extent as u64 {
            Ok(index as usize)
        } else {
            from_the_end(index, extent)
        }
    }
}

/// Being cold, it is behind a branch. Otherwise it would lengthen every lookup.
#[cold]
#[inline]
fn from_the_end(index: i64, extent: usize) -> Result<usize, i64> {
    let wrapped = index.wrapping_add(extent as i64) as u64;
    if wrapped < extent as u64 { Ok(wrapped as usize) } else { Err(index) }
}

impl Index for i32 {}
impl Index for u32 {}
impl Index for i64 {}

#[cold]
pub(super) fn out_of_range(index: i64, axis: usize, extent: usize) -> Error {
    error!(IndexOutOfRange, "index {index} is out of range for axis {axis}, which has {extent}")
}
