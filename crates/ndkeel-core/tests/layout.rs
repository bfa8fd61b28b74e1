//! View ops against the positions that they must select.

use ndkeel_core::{ErrorKind, Layout, View};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn positions(layout: &Layout) -> Vec<usize> {
    layout.view().offsets().collect()
}

#[test]
fn slices_follow_python() {
    let row = Layout::contiguous([5]).unwrap();
    let slice = |start, stop, step| positions(&row.slice(0, start, stop, step).unwrap());
    assert_eq!(slice(Some(-2), None, 1), [3, 4]);
    assert_eq!(slice(None, None, -2), [4, 2, 0]);
    assert_eq!(slice(Some(40), Some(-40), -3), [4, 1]);
    assert_eq!(slice(Some(i64::MIN), Some(i64::MAX), i64::MAX), [0]);
    assert_eq!(slice(None, None, i64::MIN), [4]);
    assert_eq!(slice(Some(3), Some(1), 1), []);
}

#[test]
fn sizes_that_overflow_are_refused() {
    assert_eq!(Layout::contiguous([1 << 40, 1 << 40, 0]).unwrap_err().kind(), ErrorKind::Shape);
    assert!(View::new(&[2], &[-1], 0).is_err());
    assert!(View::new(&[3], &[isize::MAX], 0).is_err());
    assert!(Layout::contiguous(vec![1; 33]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn reshape_keeps_order_and_distinctness_is_exact(
        extents in prop::array::uniform3(1usize..7),
        order in Just(vec![0, 1, 2]).prop_shuffle(),
        step in prop::sample::select(vec![1, 2, -1, -3]),
        copies in 1usize..3,
        first in 1i64..7,
    ) {
        let layout = Layout::contiguous(extents)?.slice(1, None, None, step)?.permute(&order)?;
        let layout = layout.broadcast_to(&[&[copies], &layout.shape()[..]].concat())?;
        prop_assert_eq!(layout.view().is_distinct(), copies == 1);
        match layout.reshape(&[first, 1, -1]) {
            Ok(Some(reshaped)) => prop_assert_eq!(positions(&reshaped), positions(&layout)),
            Ok(None) => prop_assert!(!layout.view().is_contiguous()),
            Err(_) => prop_assert_ne!(layout.view().len() % first as usize, 0),
        }
    }
}
