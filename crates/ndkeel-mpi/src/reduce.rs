//! Joins the ranks' values in the order of the ranks.
//!
//! MPI's own reductions have no half precision, and need not give every rank the same bits.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use ndkeel::{DType, bf16, f16};

/// How the ranks' values are joined. Half precision is joined in float32, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Of any numbers.
    Sum,
    /// Of floats.
    Mean,
    /// NaN if any is, as with the next.
    Max,
    /// Of any dtype.
    Min,
}

impl Reduction {
    pub(crate) const ALL: [Self; 4] = [Self::Sum, Self::Mean, Self::Max, Self::Min];

    pub(crate) fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Sum => dtype != DType::Bool,
            Self::Mean => dtype.is_float(),
            Self::Max | Self::Min => true,
        }
    }

    /// `parts` has as many elements from each of the ranks.
    pub(crate) fn join(self, dtype: DType, parts: &[u8], ranks: usize) -> Vec<u8> {
        macro_rules! float {
            ($stored:ty, $wide:ty, $narrow:expr) => {{
                let count = if self == Self::Mean { ranks as $wide } else { 1.0 };
                let narrow = |total: $wide| $narrow(total / count);
                self.fold::<$stored, $wide>(parts, ranks, |a, b| a + b, narrow)
            }};
        }
        macro_rules! int {
            ($type:ty) => {
                self.fold::<$type, $type>(parts, ranks, <$type>::wrapping_add, |total| total)
            };
        }
        match dtype {
            DType::F16 => float!(f16, f32, f16::from_f32),
            DType::BF16 => float!(bf16, f32, bf16::from_f32),
            DType::F32 => float!(f32, f32, f32::from),
            DType::F64 => float!(f64, f64, f64::from),
            DType::I8 => int!(i8),
            DType::I16 => int!(i16),
            DType::I32 => int!(i32),
            DType::I64 => int!(i64),
            DType::U16 => int!(u16),
            DType::U32 => int!(u32),
            DType::U64 => int!(u64),
            _ => int!(u8),
        }
    }

    fn fold<T: Pod, Wide: From<T> + PartialOrd + Copy>(
        self,
        parts: &[u8],
        ranks: usize,
        add: impl Fn(Wide, Wide) -> Wide,
        narrow: impl Fn(Wide) -> T,
    ) -> Vec<u8> {
        let each = parts.len() / ranks;
        let elements = |rank: usize| {
            let own = parts[rank * each..][..each].chunks_exact(size_of::<T>());
            own.map(|bytes| Wide::from(pod_read_unaligned(bytes)))
        };
        let mut totals: Vec<_> = elements(0).collect();
        for rank in 1..ranks {
            let pairs = totals.iter_mut().zip(elements(rank));
            match self {
                Self::Sum | Self::Mean => {
                    pairs.for_each(|(total, next)| *total = add(*total, next))
                }
                _ => pairs.for_each(|(total, next)| {
                    let beats = if self == Self::Max { next > *total } else { next < *total };
                    if beats || next.partial_cmp(&next).is_none() {
                        *total = next;
                    }
                }),
            }
        }
        let mut joined = vec![0; each];
        for (bytes, total) in joined.chunks_exact_mut(size_of::<T>()).zip(totals) {
            bytes.copy_from_slice(bytes_of(&narrow(total)));
        }
        joined
    }
}

#[test]
fn half_precision_rounds_once_and_nan_wins() {
    let halves = [60_000.0, 1.0, 60_000.0, f32::NAN].map(f16::from_f32);
    let join = |how: Reduction| how.join(DType::F16, bytemuck::cast_slice(&halves), 2);
    for how in [Reduction::Mean, Reduction::Max, Reduction::Min] {
        let [first, second]: [f16; 2] = pod_read_unaligned(&join(how));
        assert!(first == halves[0] && second.is_nan(), "{how:?}");
    }
}
