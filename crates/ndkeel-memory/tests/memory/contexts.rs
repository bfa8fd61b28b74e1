use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use ndkeel_core::{DeviceId, ErrorKind, Result, error};
use ndkeel_memory::{Allocator, Context, HostAllocator, Slab};

use crate::{device, kind};

#[test]
fn a_mismatch_names_both_devices() {
    let [host, mock] = device::both();
    host.ensure_same(&host.clone()).unwrap();
    let message = |other| host.ensure_same(other).unwrap_err().to_string();
    assert_eq!(message(&mock), "operands are on different devices: cpu and mock:0");
    assert_eq!(message(&Context::host()), "operands are on different runtimes: cpu and cpu");
}

#[test]
fn the_stream_is_polled_synchronised_and_flushed_before_a_free() {
    let (context, device) = device::open();
    let block = context.block_from_bytes(&[1]).unwrap();
    for finish in [&|| context.synchronize(), &|| block.free()] as [&dyn Fn() -> Result<()>; 2] {
        device.pending.store(1, SeqCst);
        assert!(!context.poll().unwrap());
        finish().unwrap();
        assert!(context.poll().unwrap());
    }
}

#[test]
fn the_generator_repeats_only_when_told_to() {
    let context = Context::host();
    let generator = context.generator();
    generator.seed(7);
    assert_eq!([generator.reserve(3), generator.reserve(1)], [(7, 0), (7, 3)]);
    let saved = generator.save();
    let children: Vec<_> = (0..100).map(|_| generator.split()).collect();
    let seeds: HashSet<_> = children.iter().map(|child| child.seed()).chain([7]).collect();
    assert_eq!(seeds.len(), 101);
    generator.restore(saved);
    assert_eq!(generator.split(), children[0]);
}

#[test]
fn slots_keep_one_value_of_each_type() {
    let context = Context::host();
    let slots = context.slots();
    assert!(slots.get_or_insert_with::<u8>(|| Err(error!(Helper, "no library"))).is_err());
    let nested = || slots.get_or_insert_with(|| Ok("inner")).map(|_| 1u8);
    assert_eq!(*slots.get_or_insert_with(nested).unwrap(), 1);
    assert_eq!(*slots.get_or_insert_with(|| Ok(2u8)).unwrap(), 1);
    assert_eq!((slots.remove::<u8>().as_deref(), slots.get::<u8>()), (Some(&1), None));
    assert_eq!(slots.get::<&str>().as_deref(), Some(&"inner"));
    slots.clear();
    assert_eq!(slots.get::<&str>(), None);
}

#[test]
fn a_host_allocator_that_returns_too_little_is_caught() {
    struct Stingy;
    impl Allocator for Stingy {
        fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>> {
            HostAllocator::default().allocate(bytes / 2)
        }

        fn is_host(&self) -> bool {
            true
        }
    }
    let context = Context::new(DeviceId::CPU, Arc::new(Stingy), Arc::new(HostAllocator::default()));
    assert_eq!(kind(context.block_from_bytes(&[0; 64])), ErrorKind::Argument);
    assert_eq!(context.stats().reserved, 0);
}
