//! The collectives, on bytes.

use ndkeel::{DType, Result};

use crate::{library::Mpi, reduce::Reduction};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Collective {
    AllReduce(Reduction),
    ReduceScatter(Reduction),
    AllGather,
    Broadcast { root: usize },
}

impl Collective {
    /// As two arguments of a job.
    pub(crate) fn pack(self) -> [i64; 2] {
        match self {
            Self::AllReduce(how) => [0, how as i64],
            Self::ReduceScatter(how) => [1, how as i64],
            Self::AllGather => [2, 0],
            Self::Broadcast { root } => [3, root as i64],
        }
    }

    pub(crate) fn unpack([kind, setting]: [i64; 2]) -> Option<Self> {
        let how = Reduction::ALL.get(setting as usize).copied();
        match kind {
            0 => how.map(Self::AllReduce),
            1 => how.map(Self::ReduceScatter),
            2 => Some(Self::AllGather),
            _ => Some(Self::Broadcast { root: setting as usize }),
        }
    }

    /// Every rank has come with the same collective, dtype and length.
    pub(crate) fn run(self, mpi: &Mpi, dtype: DType, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            // As few bytes move as in a ring, and each sum is made once, so all get the same bits.
            Self::AllReduce(how) => {
                let len = bytes.len();
                bytes.resize(len.next_multiple_of(mpi.size * dtype.size()), 0);
                let mut all = mpi.all_gather(&Self::ReduceScatter(how).run(mpi, dtype, bytes)?)?;
                all.truncate(len);
                Ok(all)
            }
            Self::ReduceScatter(how) => Ok(how.join(dtype, &mpi.all_to_all(&bytes)?, mpi.size)),
            Self::AllGather => mpi.all_gather(&bytes),
            Self::Broadcast { root } => mpi.broadcast(&mut bytes, root).map(|()| bytes),
        }
    }
}
