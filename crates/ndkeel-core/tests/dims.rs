//! Symbolic extents and layouts give, at every point, what plain ones do.

use ndkeel_core::{Dim, Dims, Layout, Point, Result, Shape, Symbol};
use proptest::prelude::*;

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

fn symbols() -> [Symbol; 2] {
    [0..=5, 1..=4].map(|bounds| Symbol::new(bounds).unwrap())
}

fn points(symbols: &[Symbol; 2]) -> impl Iterator<Item = Point> {
    (0..24).map(|n| {
        let mut point = Point::greatest(symbols.clone());
        point.set(0, n % 6);
        point.set(1, 1 + n / 6);
        point
    })
}

#[test]
fn equal_extents_compare_equal() {
    let [n, m] = symbols().each_ref().map(Dim::from);
    assert_eq!((&n + 1) * &m - &m, &m * &n);
    assert_eq!((&n + 2 - 3) / 2 + 1, (&n + 1) / 2);
    assert_eq!(((&n + 1) / 2 + 1) / 2, (&n + 3) / 4);
    assert_eq!((&n * 6 + 3) / 4, (&n * 3 + 1) / 2);
    assert_eq!((&n * &m + &m) / &m, &n + 1);
    assert_eq!((&n / 6).fixed(), Some(0));
}

#[test]
fn what_overflows_stays_too_large() {
    let n = Dim::from(&symbols()[0]);
    let huge = &n * (i64::MAX / 2);
    assert!(huge.is_too_large() && (&huge - &huge).is_too_large() && (huge / 8).is_too_large());
    let nested = (0..10_000).fold(n.clone(), |dim, _| dim / (&n + 1) + &n);
    assert!(nested.is_too_large());
    assert!(Layout::row_major(Dims::from([nested])).is_err());
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn arithmetic_keeps_values_and_bounds(
        steps in prop::collection::vec((0..4usize, 0..99usize, 0..99usize, -7..8i64), 1..7),
    ) {
        let symbols = symbols();
        let points: Vec<_> = points(&symbols).collect();
        let tabulated = |dim: Dim| (points.iter().map(|at| dim.at(at)).collect::<Vec<_>>(), dim);
        let mut known: Vec<_> = symbols.iter().map(|it| tabulated(it.into())).collect();
        for (op, a, b, constant) in steps {
            let (a, b) = (known[a % known.len()].clone(), known.get(b % (2 * known.len())).cloned());
            let b = b.unwrap_or_else(|| tabulated(constant.into()));
            let dim = [|a, b| a + b, |a, b| a - b, |a, b| a * b, |a: &Dim, b: &Dim| a / b][op](&a.1, &b.1);
            let floor = |a: i64, b: i64| if b == 0 { 0 } else { (a * b.signum()).div_euclid(b.abs()) };
            let plain = [|a, b| a + b, |a, b| a - b, |a: i64, b| a.saturating_mul(b), floor][op];
            prop_assume!(!dim.is_too_large());
            let (got, dim) = tabulated(dim);
            prop_assert_eq!(&got, &a.0.iter().zip(&b.0).map(|(&a, &b)| plain(a, b)).collect::<Vec<_>>());
            prop_assert!(got.iter().all(|it| (dim.bounds().0..=dim.bounds().1).contains(it)), "{dim}");
            known.push((got, dim));
        }
    }

    #[test]
    fn views_agree_with_plain_ones_at_every_point(
        steps in prop::collection::vec((0..7usize, 0..3i64, -4..5i64, -4..5i64), 1..5),
    ) {
        let symbols = symbols();
        let [n, m] = symbols.each_ref().map(Dim::from);
        let mut free = Layout::row_major(Dims::from([&n + 2, m.clone(), 6.into()])).unwrap();
        for (kind, axis, a, b) in steps {
            let axis = axis % free.shape().len().max(1) as i64;
            let (start, len) = ([&n / 2, &m - 1, 1.into()][a as usize % 3].clone(), [&m, &n][b as usize % 2]);
            let target = [&[(-1).into()][..], &[(-1).into(), 2.into()], &[m.clone(), (-1).into()]][a as usize % 3].to_vec();
            let bound = |at: i64| (at % 2 != 0).then_some(at / 2);
            macro_rules! view {
                ($layout:expr, $value:expr) => {
                    match kind {
                        0 => $layout.flip(Some(&[axis])).map(Some),
                        1 => $layout.slice(axis, bound(a), bound(b), [2, -1, 3, 1][b as usize % 4]).map(Some),
                        2 => $layout.narrow_to(axis, $value(&start), $value(len)).map(Some),
                        3 => $layout.permute(&(0..$layout.shape().len() as i64).rev().collect::<Vec<_>>()).map(Some),
                        4 => $layout.expand_dims(axis).map(Some),
                        _ => $layout.reshape_to(&target.iter().map($value).collect::<Vec<_>>()),
                    }
                };
            }
            let Ok(Some(next)) = view!(free, Dim::clone) else { continue };
            for point in points(&symbols) {
                let Ok(before) = free.at(&point) else { continue };
                let want: Result<_> = view!(before, |dim: &Dim| dim.at(&point) as isize);
                let elements = |it: Layout| (Shape::clone(it.shape()), it.view().offsets().collect::<Vec<_>>());
                prop_assert_eq!(next.at(&point).ok().map(elements), want.ok().flatten().map(elements));
            }
            free = next;
        }
    }
}
