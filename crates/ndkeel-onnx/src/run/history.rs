//! Which numbers of a stage's inputs are free, and within what bounds, from what it has seen.
//!
//! A number is an extent, or an element of an input that is read as a shape. It is free if the model
//! says so or it has changed. Numbers that have always been equal are one symbol.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ahash::{AHashMap, AHashSet};
use ndkeel::Dim;
use ndkeel_core::{Result, Symbol};

use crate::graph::Id;

/// A greater number is no extent, such as the end of an open slice.
const MOST: i64 = 1 << 31;

/// An input, whether it is read, and a position among its numbers.
pub(super) type Place = (Id, bool, usize);

#[derive(Default)]
pub(super) struct History {
    /// The inputs whose values decide what is recorded.
    pub read: AHashSet<Id>,
    seen: AHashMap<Place, Seen>,
}

#[derive(Clone, Copy)]
struct Seen {
    class: Class,
    bound: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Class {
    /// A hash of the values that it had at each recording.
    past: u64,
    value: i64,
    is_free: bool,
}

/// The symbols of one plan, through the attempts to record it.
#[derive(Default)]
pub(super) struct Symbols {
    seen: AHashMap<Place, Seen>,
    by_class: AHashMap<Class, Symbol>,
    /// Whether every number is fixed, which is the last resort.
    pub all_fixed: bool,
}

impl Symbols {
    pub(super) fn dim(
        &mut self,
        history: &History,
        place: Place,
        value: i64,
        is_free: bool,
    ) -> Result<Dim> {
        let Seen { class, bound } =
            *self.seen.entry(place).or_insert_with(|| match history.seen.get(&place) {
                None => Seen { class: Class { past: 0, value, is_free }, bound: value },
                Some(&Seen { class, bound }) => {
                    let past = BuildHasherDefault::<DefaultHasher>::new()
                        .hash_one((class.past, class.value));
                    let class =
                        Class { past, value, is_free: class.is_free || class.value != value };
                    // A bound that is passed grows by half, so that a length that creeps up is planned rarely.
                    Seen {
                        class,
                        bound: if value > bound {
                            value.saturating_add(value / 2 + 1)
                        } else {
                            bound
                        },
                    }
                }
            });
        if self.all_fixed || !class.is_free || !(1..MOST).contains(&value) {
            return Ok(value.into());
        }
        if !self.by_class.contains_key(&class) {
            self.insert(class, (1, bound.min(MOST)))?;
        }
        Ok(Dim::from(&self.by_class[&class]))
    }

    fn insert(&mut self, class: Class, (least, most): (i64, i64)) -> Result<()> {
        let symbol = Symbol::new(least as usize..=most as usize)?;
        symbol.set(class.value as usize)?;
        self.by_class.insert(class, symbol);
        Ok(())
    }

    /// Gives the next attempt narrower bounds for a symbol, which hold its value.
    pub(super) fn narrow(&mut self, symbol: &Symbol, bounds: (i64, i64)) -> Result<()> {
        let class = self.by_class.iter().find(|it| it.1 == symbol).map(|it| *it.0);
        class.map_or(Ok(()), |class| self.insert(class, bounds))
    }

    pub(super) fn any_free(&self) -> bool {
        !self.all_fixed && self.by_class.values().any(|it| it.bounds().0 < it.bounds().1)
    }

    pub(super) fn remember(self, history: &mut History) {
        history.seen.extend(self.seen);
    }
}
