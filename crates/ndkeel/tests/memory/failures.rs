//! Running out of memory on the host.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use ndkeel::{
    DType, DeviceId, Error, ErrorKind, Overflow, Result, Runtime, Workspace,
    cpu::{CpuBackend, Options},
    memory::{Allocator, Context, HostAllocator, Slab},
};

use crate::workload::{Model, assert_out_of_memory, residue, train};

/// Refuses the calls whose numbers are from `from` up to `until`.
#[derive(Default)]
struct Failing {
    calls: AtomicUsize,
    from: usize,
    until: AtomicUsize,
}

impl Allocator for Failing {
    fn allocate(&self, requested: usize) -> Result<Box<dyn Slab>> {
        if (self.from..self.until.load(SeqCst)).contains(&self.calls.fetch_add(1, SeqCst)) {
            return Err(Error::new(
                ErrorKind::OutOfMemory { requested, in_use: 0, limit: 0 },
                "no",
            ));
        }
        HostAllocator::default().allocate(requested)
    }

    fn is_host(&self) -> bool {
        true
    }
}

fn failing(from: usize, until: usize) -> (Runtime, Arc<Failing>) {
    let allocator = Arc::new(Failing { from, until: until.into(), ..Failing::default() });
    let context =
        Context::new(DeviceId::CPU, allocator.clone(), Arc::new(HostAllocator::default()));
    let backend = CpuBackend::new(Options::default().context(context)).unwrap();
    (Runtime::builder().backend(Arc::new(backend)).build().unwrap(), allocator)
}

#[test]
fn a_failure_at_any_allocation_leaks_nothing_and_the_next_call_works() {
    let (rt, allocator) = failing(0, 0);
    let expected = train(&rt).unwrap();
    let calls = allocator.calls.load(SeqCst);
    assert!(calls >= 10, "the workload made only {calls} allocations");
    for n in 0..calls {
        assert_eq!(train(&failing(n, n + 1).0), Ok(expected), "one refusal is survived");

        let (rt, allocator) = failing(n, usize::MAX);
        match train(&rt) {
            Ok(losses) => assert_eq!(losses, expected, "it made do with what it had"),
            Err(error) => assert_out_of_memory(&error),
        }
        assert_eq!(residue(&rt), 0, "after call {n}");
        allocator.until.store(0, SeqCst);
        assert_eq!(train(&rt), Ok(expected), "after call {n}");
        drop(rt);
        assert_eq!(Arc::strong_count(&allocator), 1, "the context outlived its runtime");
    }
}

#[test]
fn every_limit_gives_the_right_answer_or_a_refusal() {
    let rt = Runtime::cpu().unwrap();
    let expected = train(&rt).unwrap();
    let limits = (0..rt.context().stats().peak + 4096).step_by(4096);
    let fits = limits.map(|limit| {
        let rt = Runtime::builder().device("cpu").memory_limit(limit).build().unwrap();
        let outcome = train(&rt).inspect_err(assert_out_of_memory);
        assert!(rt.context().stats().peak <= limit && residue(&rt) == 0);
        outcome.map(|losses| assert_eq!(losses, expected)).is_ok()
    });
    let fits: Vec<_> = fits.collect();
    assert!(!fits[0] && fits[fits.len() - 1], "{fits:?}");
}

#[test]
fn a_kernel_s_working_memory_counts_and_is_given_back() {
    const LEN: usize = 1 << 20;
    let rt = Runtime::cpu().unwrap();
    let x = rt.from_vec((0..LEN as i32).rev().collect(), [LEN]).unwrap();
    let operands = LEN * (DType::I32.size() + DType::I64.size());
    rt.context().set_limit(operands + 4096);
    assert_out_of_memory(&x.argsort(0, false).unwrap_err());
    rt.context().set_limit(8 * operands);
    assert_eq!(x.argsort(0, false).unwrap().at(0).unwrap().item(), Ok(LEN as i64 - 1));
    drop(x);
    assert!(rt.context().stats().live >= LEN);
    assert_eq!(residue(&rt), 0);
}

#[test]
fn an_absurd_tensor_is_refused_at_once() {
    let rt = Runtime::cpu().unwrap();
    assert_out_of_memory(&rt.ones([1_000_000_000_000], DType::F32).unwrap_err());
    assert_eq!(rt.ones([2], DType::U8).unwrap().to_vec::<u8>().unwrap(), [1, 1]);
}

#[test]
fn ops_in_a_workspace_leave_the_pool_alone() {
    let rt = Runtime::cpu().unwrap();
    let [plain, scoped] = [(); 2].map(|()| Model::new(&rt, 16).unwrap());
    let workspace = Workspace::learning(rt.context(), 1, Overflow::Fail);
    for pass in 0..4 {
        let expected = plain.step().unwrap().item::<f32>();
        let before = rt.context().stats();
        assert_eq!(workspace.scope(|| scoped.step()?.item::<f32>()), expected);
        assert!(pass < 2 || rt.context().stats().allocations == before.allocations);
    }
    let kept = workspace.scope(|| scoped.step()).unwrap();
    workspace.scope(|| scoped.step()).unwrap();
    assert_eq!(kept.item::<f32>(), plain.step().unwrap().item());
}
