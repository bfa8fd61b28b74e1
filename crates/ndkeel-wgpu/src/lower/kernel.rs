//! What identifies a shader, so that tasks can be grouped and pipelines cached by it.

use std::any::{Any, TypeId};
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::wgsl::Shader;

/// Everything that a shader's text depends on. Sizes and addresses belong in the task's record
/// instead, since each distinct value of a kernel costs a compilation.
pub(crate) trait Kernel: Hash + Eq + Debug + Send + Sync + Sized + 'static {
    /// The shader that runs any of `cases`, picking by `case_of(task)`. There is exactly one unless
    /// they have a [`family`](Self::family) or a [`clan`](Self::clan).
    fn shader(cases: &[&Self]) -> Shader;

    /// What `explain` calls it: by default its type, in lower case.
    fn name(&self) -> String {
        let text = format!("{self:?}");
        text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default().to_lowercase()
    }

    /// Kernels of one type and family may share a shader, and so a dispatch.
    fn family(&self) -> Option<u32> {
        None
    }

    /// A wider kinship, for the few kernels that meet in wave after wave of a plan.
    fn clan(&self) -> Option<u32> {
        self.family()
    }
}

trait Erased: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn name(&self) -> String;
    fn shader(&self, cases: &[AnyKernel]) -> Shader;
    fn family(&self) -> Option<(TypeId, u32)>;
    fn clan(&self) -> Option<(TypeId, u32)>;
}

impl<K: Kernel> Erased for K {
    fn name(&self) -> String {
        Kernel::name(self)
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn shader(&self, cases: &[AnyKernel]) -> Shader {
        let cases = cases.iter().filter_map(|case| (&*case.kernel as &dyn Any).downcast_ref());
        K::shader(&cases.collect::<Vec<_>>())
    }

    fn family(&self) -> Option<(TypeId, u32)> {
        Kernel::family(self).map(|family| (TypeId::of::<K>(), family))
    }

    fn clan(&self) -> Option<(TypeId, u32)> {
        Kernel::clan(self).map(|clan| (TypeId::of::<K>(), clan))
    }
}

/// A kernel of any type, with its hash worked out once.
#[derive(Clone)]
pub(crate) struct AnyKernel {
    hash: u64,
    kernel: Arc<dyn Erased>,
}

impl AnyKernel {
    pub(crate) fn new<K: Kernel>(kernel: K) -> Self {
        let hasher = ahash::RandomState::with_seeds(1, 2, 3, 4);
        Self { hash: hasher.hash_one((TypeId::of::<K>(), &kernel)), kernel: Arc::new(kernel) }
    }

    pub(crate) fn name(&self) -> String {
        self.kernel.name()
    }

    pub(crate) fn family(&self) -> Option<(TypeId, u32)> {
        self.kernel.family()
    }

    pub(crate) fn clan(&self) -> Option<(TypeId, u32)> {
        self.kernel.clan()
    }

    pub(super) fn is(&self, kernel: &impl Kernel) -> bool {
        self.kernel.equals(kernel)
    }

    /// The shader for one kernel, or for several of one clan.
    pub(crate) fn shader(cases: &[Self]) -> Shader {
        cases[0].kernel.shader(cases)
    }
}

impl PartialEq for AnyKernel {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.kernel.equals(&*other.kernel as &dyn Any)
    }
}

impl Eq for AnyKernel {}

impl Hash for AnyKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Debug for AnyKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kernel.fmt(f)
    }
}
