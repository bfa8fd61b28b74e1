//! What a launcher tells the processes that it starts.

use std::{env, ffi::OsString};

/// The path of the library, where the loader would not find the right one.
pub(crate) const LIBRARY: &str = "NDKEEL_MPI";

const OPEN_MPI: [&str; 2] = ["libmpi.so.40", "libmpi.40.dylib"];
/// Intel's, Cray's and MVAPICH have its ABI too.
const MPICH: [&str; 3] = ["libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"];

pub(crate) struct Launch {
    /// The processes that it started, if it says.
    pub size: Option<usize>,
    /// The libraries to try, in order.
    pub libraries: Vec<OsString>,
}

/// `None` if this process was started alone.
pub(crate) fn find() -> Option<Launch> {
    let count = |name| env::var(name).ok()?.parse().ok();
    let (size, names) = match (count("OMPI_COMM_WORLD_SIZE"), count("PMI_SIZE")) {
        (Some(size), _) => (Some(size), OPEN_MPI.to_vec()),
        (_, Some(size)) => (Some(size), [&MPICH[..], &OPEN_MPI].concat()),
        _ => {
            let tasks = count("SLURM_STEP_NUM_TASKS").filter(|&tasks| tasks > 1);
            let others = ["PMIX_RANK", "PMI_RANK", "PMI_PORT"].map(env::var_os);
            (tasks.is_some() || others.iter().any(Option::is_some)).then_some(())?;
            (tasks, [&OPEN_MPI[..], &MPICH].concat())
        }
    };
    let named = env::var_os(LIBRARY).filter(|path| !path.is_empty()).map(|path| vec![path]);
    Some(Launch {
        size,
        libraries: named.unwrap_or_else(|| names.into_iter().map(Into::into).collect()),
    })
}
