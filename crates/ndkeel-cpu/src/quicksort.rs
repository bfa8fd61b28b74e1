//! Sorts integers.

use std::ops::Not;

use bytemuck::Pod;

use crate::isa::Level;

/// An integer that can be sorted.
pub(crate) trait Key: Pod + Ord + Not<Output = Self> {
    fn sort(_level: Level, keys: &mut [Self]) {
        keys.sort_unstable();
    }
}

impl Key for i32 {}
impl Key for i64 {}
impl Key for i128 {}
