//! The few calls of MPI that move bytes, in the ABI of MPICH or of Open MPI.
//!
//! A handle is an `int` in the one and a pointer in the other. Both go in a register, so a word serves.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::{Duration, Instant};
use std::{marker::PhantomData, ptr::null_mut};

use libloading::Library;
use ndkeel_core::{Result, ensure, error};

use crate::launcher::{LIBRARY, Launch};

type Handle = usize;

/// MPICH's `MPI_COMM_WORLD`, `MPI_BYTE` and `MPI_ERRORS_RETURN`, and Open MPI's objects for them.
const MPICH_HANDLES: [Handle; 3] = [0x4400_0000, 0x4c00_010d, 0x5400_0001];
const OPEN_MPI_HANDLES: [&str; 3] =
    ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"];

/// `MPI_THREAD_FUNNELED`: only the thread that initialised it makes calls.
const FUNNELED: c_int = 1;

/// A rank that waits for the others polls for this long, and then sleeps for as long between polls,
/// so that it leaves its core to the backward pass.
const POLL: Duration = Duration::from_micros(100);

type Exchange =
    unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

/// An initialised MPI, on the thread that initialised it.
pub(crate) struct Mpi {
    library: &'static Library,
    world: Handle,
    byte: Handle,
    pub rank: usize,
    pub size: usize,
    _thread: PhantomData<*const ()>,
}

/// Calls a function of the library, whose parameters have these types, and checks its code.
macro_rules! call {
    ($mpi:expr, $name:ident($($value:expr => $type:ty),*)) => {
        $mpi.symbol::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))
            .and_then(|function| $mpi.check(stringify!($name), function($($value),*)))
    };
}

impl Mpi {
    /// At most once in a process.
    pub(crate) fn start(launch: &Launch) -> Result<Self> {
        // SAFETY: loading runs the library's initialisers, which any program that links it does.
        let loads = launch.libraries.iter().map(|name| unsafe { Library::new(name) });
        let library = loads.reduce(|first, next| first.or_else(|error| next.map_err(|_| error)));
        let library = library.expect("there is a name").map_err(|error| {
            error!(NotFound, "a launcher started this, but no MPI loads: {error}; set {LIBRARY}")
        })?;
        // MPI leaves threads and handlers behind, so it is never unloaded.
        let (library, _thread) = (&*Box::leak(Box::new(library)), PhantomData);
        let mut mpi = Self { library, world: 0, byte: 0, rank: 0, size: 0, _thread };
        let (mut provided, mut rank, mut size) = (0, 0, 0);
        // SAFETY: each call has the standard's signature, and the handles are this library's.
        unsafe {
            let objects = OPEN_MPI_HANDLES.map(|name| mpi.symbol::<*const c_void>(name));
            let [world, byte, errors_return] = match objects {
                [Ok(world), Ok(byte), Ok(errors)] => [world, byte, errors].map(|it| it as Handle),
                _ => MPICH_HANDLES,
            };
            (mpi.world, mpi.byte) = (world, byte);
            call!(mpi, MPI_Init_thread(null_mut() => *mut c_int, null_mut() => *mut c_void,
                FUNNELED => c_int, &mut provided => *mut c_int))?;
            call!(mpi, MPI_Comm_set_errhandler(world => Handle, errors_return => Handle))?;
            call!(mpi, MPI_Comm_rank(world => Handle, &mut rank => *mut c_int))?;
            call!(mpi, MPI_Comm_size(world => Handle, &mut size => *mut c_int))?;
        }
        (mpi.rank, mpi.size) = (rank as usize, size as usize);
        ensure!(provided >= FUNNELED, Unsupported, "this MPI cannot run beside other threads");
        // Under another MPI's launcher, each process would train alone and say nothing.
        let started = launch.size.unwrap_or(mpi.size);
        ensure!(
            started == mpi.size,
            Io,
            "the launcher started {started} processes, but MPI sees {size}; set {LIBRARY} to the \
             library that goes with it"
        );
        Ok(mpi)
    }

    unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller names its type.
        let found = unsafe { self.library.get::<T>(name.as_bytes()) };
        found.map(|symbol| *symbol).map_err(|_| error!(NotFound, "the MPI library has no {name}"))
    }

    fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // Either library's longest message is shorter.
        let (mut text, mut len) = ([0u8; 4096], 0);
        // SAFETY: that is its signature, and there is room.
        unsafe {
            type Describe = unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int;
            self.symbol::<Describe>("MPI_Error_string")?(code, text.as_mut_ptr().cast(), &mut len);
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(error!(Io, "{name} failed: {text}"))
    }

    /// Each rank's bytes, which are equally many, in the order of the ranks.
    pub(crate) fn all_gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        self.exchange("MPI_Allgather", own, own.len())
    }

    /// Cuts the bytes into a part for each rank, and gives the parts that are for this one.
    pub(crate) fn all_to_all(&self, own: &[u8]) -> Result<Vec<u8>> {
        self.exchange("MPI_Alltoall", own, own.len() / self.size)
    }

    fn exchange(&self, name: &str, own: &[u8], each: usize) -> Result<Vec<u8>> {
        // An empty slice of bytes has the address 1, which is Open MPI's `MPI_IN_PLACE`.
        if each == 0 {
            return Ok(Vec::new());
        }
        let (count, mut all) = (count(each)?, vec![0; each * self.size]);
        // SAFETY: both calls have that signature, and read and write no more than those buffers hold.
        let code = unsafe {
            let function = self.symbol::<Exchange>(name)?;
            function(own.as_ptr(), count, self.byte, all.as_mut_ptr(), count, self.byte, self.world)
        };
        self.check(name, code).map(|()| all)
    }

    pub(crate) fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        // SAFETY: that is its signature, and the count is that of the buffer.
        bytes.chunks_mut(1 << 30).try_for_each(|part| unsafe {
            call!(self, MPI_Bcast(part.as_mut_ptr() => *mut u8, count(part.len())? => c_int,
                self.byte => Handle, root as c_int => c_int, self.world => Handle))
        })
    }

    /// [`all_gather`](Self::all_gather) that waits for the others without holding a core, and for at
    /// most `patience`. After an error, only [`abort`](Self::abort) may follow.
    pub(crate) fn meet(&self, own: &[u8], patience: Duration) -> Result<Vec<u8>> {
        // A request that never completes keeps its buffers.
        let mut buffers =
            std::mem::ManuallyDrop::new((own.to_vec(), vec![0; own.len() * self.size]));
        let (count, mut request, start) = (count(own.len())?, 0, Instant::now());
        let (mut done, mut status) = (0, [0u64; 8]);
        // SAFETY: the calls have those signatures, a request fits a word, and a status those eight.
        unsafe {
            call!(self, MPI_Iallgather(buffers.0.as_ptr() => *const u8, count => c_int,
                self.byte => Handle, buffers.1.as_mut_ptr() => *mut u8, count => c_int,
                self.byte => Handle, self.world => Handle, &mut request => *mut Handle))?;
            loop {
                call!(self, MPI_Test(&mut request => *mut Handle, &mut done => *mut c_int,
                    status.as_mut_ptr() => *mut u64))?;
                match start.elapsed() {
                    _ if done != 0 => return Ok(std::mem::ManuallyDrop::into_inner(buffers).1),
                    waited if waited > patience => {
                        return Err(error!(Io, "some rank has not answered for {patience:?}"));
                    }
                    waited if waited > POLL => std::thread::sleep(POLL),
                    _ => {}
                }
            }
        }
    }

    /// Waits for the other ranks to do the same.
    pub(crate) fn finalize(self) {
        // SAFETY: that is its signature, and no call follows.
        let _ = unsafe { call!(self, MPI_Finalize()) };
    }

    /// Ends every process of the job, with a failure.
    pub(crate) fn abort(self) {
        // SAFETY: that is its signature.
        let _ = unsafe { call!(self, MPI_Abort(self.world => Handle, 1 => c_int)) };
    }
}

fn count(bytes: usize) -> Result<c_int> {
    bytes.try_into().map_err(|_| error!(Argument, "{bytes} bytes for one rank are more than 2 GiB"))
}
