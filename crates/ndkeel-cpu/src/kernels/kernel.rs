//! The contract between an op and the scheduler.
//!
//! A job is lowered once into a [`Kernel`]: addresses, loop bounds and inner loops already
//! chosen. A kernel knows nothing of threads. It says what it costs and how many independent parts
//! it has, and the scheduler hands out ranges of them. Its results may not depend on how the parts
//! are grouped, which is why every thread count gives the same bits.

use std::any::Any;

use ndkeel_constants::WeakHolder;
use ndkeel_core::Result;
use ndkeel_ops::random::Key;

use crate::memory::reused::ReusedBox;
use crate::memory::scratch::Scratch;
pub(crate) use crate::memory::tiling::Parts;

/// The cost of reading or writing a byte, between that of L1 and that of main memory.
pub(crate) const NANOS_PER_BYTE: f32 = 0.015;

/// One lowered job.
///
/// A replay may lower a job again and must not allocate, so kernels keep their data inline.
pub(crate) trait Kernel: Any + Send + Sync {
    /// What a plan's explanation calls it: the name of its type.
    fn name(&self) -> &'static str {
        let path = std::any::type_name::<Self>().trim_end_matches('>');
        path.rsplit("::").next().and_then(|name| name.split('<').next()).unwrap_or(path)
    }

    /// The memory that it needs, and its number of phases.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// The size of a phase. All parts of one phase end before any of the next begins.
    fn phase(&self, phase: usize) -> Phase;

    /// The nanoseconds lost by each further range that its parts are cut into, such as by packing
    /// an operand again.
    fn cost_of_a_cut(&self) -> f32 {
        0.0
    }

    /// The packed weight that it reads. The cache may free that between launches, and the job must
    /// then be lowered again.
    fn packed(&self) -> Option<&WeakHolder> {
        None
    }

    /// Moves a kernel that draws random numbers to another stream.
    fn reseed(&mut self, _key: Key) {}

    /// Runs some parts of a phase, of which there is at least one. `scratch` has the room that
    /// [`needs`](Self::needs) asked for.
    fn run(&self, phase: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()>;
}

/// What a kernel asks of the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Needs {
    /// How many phases run one after another.
    pub(crate) phases: usize,
    /// Bytes private to each call of [`Kernel::run`]: a sum of [`Scratch::room`].
    pub(crate) scratch: usize,
    /// Bytes that all parts see and that last from the first phase to the last.
    pub(crate) shared: usize,
}

impl Default for Needs {
    fn default() -> Self {
        Self { phases: 1, scratch: 0, shared: 0 }
    }
}

/// A set of independent parts of about equal cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Phase {
    /// How many there are. Zero is allowed.
    pub(crate) parts: usize,
    /// The nanoseconds that one thread takes for all of them, within a factor of two or so.
    pub(crate) cost: f32,
}

/// Holds one kernel of any type.
#[derive(Default)]
pub(crate) struct Slot(ReusedBox<dyn Kernel>);

impl Slot {
    /// Replaces the kernel.
    #[inline]
    pub(crate) fn put<K: Kernel>(&mut self, kernel: K) {
        self.0.put(kernel, |kernel| kernel);
    }

    /// The kernel that is here if it is a `K`, else a default one. A kernel that may outgrow its
    /// inline storage is filled in through this, and so keeps what it has allocated.
    pub(crate) fn reuse<K: Kernel + Default>(&mut self) -> &mut K {
        if !self.get().is_some_and(|kernel| (kernel as &dyn Any).is::<K>()) {
            self.put(K::default());
        }
        let kernel = self.get_mut().and_then(|kernel| (kernel as &mut dyn Any).downcast_mut());
        kernel.expect("it has just been put there")
    }

    /// The kernel, or `None` if the job has nothing to do.
    #[inline]
    pub(crate) fn get(&self) -> Option<&dyn Kernel> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut dyn Kernel> {
        self.0.get_mut()
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
