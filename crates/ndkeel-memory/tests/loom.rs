//! Models of the borrow protocol, which `cargo xtask loom` runs in every interleaving. Loom fails a
//! model that deadlocks, or in which two threads reach a cell without one happening first.
#![cfg(ndkeel_loom)]
#![allow(unsafe_code, missing_docs)]

use std::sync::Arc;

use loom::{cell::UnsafeCell, thread};
use ndkeel_core::ErrorKind;
use ndkeel_memory::{Access, Block, Borrow, BorrowSet, Context};

/// A block, and a cell that stands for its bytes.
#[derive(Clone)]
struct Guarded {
    block: Block,
    cell: Arc<UnsafeCell<u32>>,
}

impl Guarded {
    fn new(context: &Context) -> Self {
        Self { block: context.block_from_bytes(&[0]).unwrap(), cell: Arc::new(UnsafeCell::new(0)) }
    }

    fn read(&self) -> u32 {
        // SAFETY: loom checks that the caller's borrow makes it so.
        self.cell.with(|value| unsafe { *value })
    }

    fn bump(&self) {
        // SAFETY: as above.
        self.cell.with_mut(|value| unsafe { *value += 1 });
    }
}

fn set(uses: &[(&Guarded, Access)]) -> BorrowSet {
    let blocks = uses.iter().map(|(guarded, access)| (&guarded.block, *access));
    BorrowSet::new(uses[0].0.block.context(), blocks).unwrap()
}

fn model(body: fn(Guarded, Guarded)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let context = Context::host();
        let mut pair = [Guarded::new(&context), Guarded::new(&context)];
        // Roots are taken in the order of their addresses, and every run must take the same path.
        pair.sort_by_key(|guarded| guarded.block.order());
        let [a, b] = pair;
        body(a, b);
    });
}

fn spawn(a: &Guarded, b: &Guarded, body: fn(&Guarded, &Guarded)) -> thread::JoinHandle<()> {
    let (a, b) = (a.clone(), b.clone());
    thread::spawn(move || body(&a, &b))
}

fn read_one_write_other(a: &Guarded, b: &Guarded) {
    let borrow = Borrow::take([(&a.block, Access::Read), (&b.block, Access::Write)]).unwrap();
    a.read();
    b.bump();
    borrow.commit();
}

fn launch_twice(a: &Guarded, b: &Guarded) {
    let mut set = set(&[(a, Access::Read), (b, Access::Write)]);
    for _ in 0..2 {
        let borrow = set.take().unwrap();
        a.read();
        b.bump();
        borrow.commit();
    }
}

#[test]
fn launches_in_opposite_orders_neither_race_nor_deadlock() {
    model(|a, b| {
        let other = spawn(&b, &a, read_one_write_other);
        read_one_write_other(&a, &b);
        other.join().unwrap();
        assert_eq!((a.read(), b.read()), (1, 1));
    });
}

#[test]
fn two_writers_and_a_reader_each_get_a_turn() {
    fn write(a: &Guarded, _: &Guarded) {
        let _borrow = Borrow::take([(&a.block, Access::Write)]).unwrap();
        a.bump();
    }
    model(|a, b| {
        let writers = [spawn(&a, &b, write), spawn(&a, &b, write)];
        let borrow = Borrow::take([(&a.block, Access::Read)]).unwrap();
        assert!(a.read() <= 2);
        drop(borrow);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert_eq!(a.read(), 2);
    });
}

#[test]
fn a_lease_yields_to_an_eager_launch() {
    model(|a, b| {
        let other = spawn(&b, &a, read_one_write_other);
        launch_twice(&a, &b);
        other.join().unwrap();
        assert_eq!((a.read(), b.read()), (1, 2));
    });
}

#[test]
fn leases_yield_to_each_other() {
    model(|a, b| {
        let other = spawn(&b, &a, launch_twice);
        launch_twice(&a, &b);
        other.join().unwrap();
        assert_eq!((a.read(), b.read()), (2, 2));
    });
}

#[test]
fn a_view_excludes_a_writer_without_making_it_wait() {
    model(|a, b| {
        let writer = spawn(&a, &b, |a, _| match Borrow::take([(&a.block, Access::Write)]) {
            Ok(_borrow) => a.bump(),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Busy),
        });
        let view = a.block.view::<u8>().unwrap();
        let seen = a.read();
        writer.join().unwrap();
        assert_eq!(a.read(), seen);
        drop(view);
    });
}

#[test]
fn nothing_is_written_after_a_freeze_or_used_after_a_free() {
    model(|a, b| {
        let user =
            spawn(&a, &b, |a, b| match set(&[(a, Access::Write), (b, Access::Read)]).take() {
                Ok(borrow) => {
                    a.bump();
                    b.read();
                    borrow.commit();
                }
                Err(error) => {
                    assert!(matches!(error.kind(), ErrorKind::ReadOnly | ErrorKind::Freed))
                }
            });
        b.block.free().unwrap();
        b.bump();
        a.block.freeze().unwrap();
        a.read();
        user.join().unwrap();
    });
}
