//! Bounded integers that change between launches, and sets of values for them.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::{fmt, ops::RangeInclusive, sync::Arc};

use crate::{Result, ensure};

/// A bounded integer parameter with a current value. Clones are one symbol.
#[derive(Clone)]
pub struct Symbol(Arc<State>);

struct State {
    /// It names the symbol, and orders the terms of a sum.
    id: u64,
    bounds: (i64, i64),
    value: AtomicI64,
}

impl Symbol {
    /// A new symbol, at its least value.
    pub fn new(bounds: RangeInclusive<usize>) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (least, most) = (*bounds.start() as i64, *bounds.end() as i64);
        ensure!(0 <= least && least <= most, Argument, "{bounds:?} cannot bound a parameter");
        let id = NEXT.fetch_add(1, Relaxed);
        Ok(Self(Arc::new(State { id, bounds: (least, most), value: least.into() })))
    }

    /// Its least and greatest values.
    pub fn bounds(&self) -> (i64, i64) {
        self.0.bounds
    }

    /// The current value.
    #[inline]
    pub fn get(&self) -> i64 {
        self.0.value.load(Relaxed)
    }

    /// Changes the current value, within the bounds.
    pub fn set(&self, value: usize) -> Result<()> {
        let (least, most) = self.bounds();
        let inside = (least..=most).contains(&(value as i64));
        ensure!(inside, Argument, "{value} is outside the parameter's bounds, {least} to {most}");
        self.0.value.store(value as i64, Relaxed);
        Ok(())
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Symbol {}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.id.cmp(&other.0.id)
    }
}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0.id)
    }
}

/// A value for each of some symbols. Any other symbol has its current one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Point(Vec<(Symbol, i64)>);

impl Point {
    /// Every symbol at its current value.
    pub const CURRENT: &'static Self = &Self(Vec::new());

    /// These symbols at their greatest values.
    pub fn greatest(symbols: impl IntoIterator<Item = Symbol>) -> Self {
        let mut values: Vec<_> =
            symbols.into_iter().map(|it| (it.clone(), it.bounds().1)).collect();
        values.sort_unstable();
        values.dedup();
        Self(values)
    }

    /// The value of `symbol`.
    #[inline]
    pub fn get(&self, symbol: &Symbol) -> i64 {
        self.position(symbol).map_or_else(|| symbol.get(), |n| self.0[n].1)
    }

    /// Gives its `n`-th symbol the value within its bounds that is nearest to `value`.
    pub fn set(&mut self, n: usize, value: i64) {
        let (least, most) = self.0[n].0.bounds();
        self.0[n].1 = value.clamp(least, most);
    }

    /// The place of `symbol` among its [values](Self::values).
    #[inline]
    pub fn position(&self, symbol: &Symbol) -> Option<usize> {
        self.0.binary_search_by(|known| known.0.cmp(symbol)).ok()
    }

    /// Its symbols, oldest first, each with its value.
    #[inline]
    pub fn values(&self) -> &[(Symbol, i64)] {
        &self.0
    }
}

impl Clone for Point {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    /// A launch copies its point, and may not allocate.
    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}
