//! Conditions on parameters that their bounds alone do not ensure.

use super::{Dim, Point, Symbol};
use crate::{Result, ensure};

/// The condition `low <= high`, such as `position + n <= context`, which each launch checks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    low: Dim,
    high: Dim,
}

impl Guard {
    /// Whether `low <= high` can be asked of the parameters. If it does not always hold, it is
    /// added to `guards`. A condition that one parameter breaks alone is refused, since that
    /// parameter's bounds should say it.
    pub(crate) fn require(low: &Dim, high: &Dim, guards: &mut Vec<Self>) -> bool {
        let (slack, guard) = (high - low, Self { low: low.clone(), high: high.clone() });
        if slack.is_too_large() || slack.bounds().1 < 0 {
            return false;
        }
        if slack.bounds().0 >= 0 || guards.contains(&guard) {
            return true;
        }
        let mut point = Point::greatest(guard.symbols());
        if point.values().len() == 1 {
            let at_most = guard.holds(&point);
            point.set(0, 0);
            if !(at_most && guard.holds(&point)) {
                return false;
            }
        }
        guards.push(guard);
        true
    }

    /// The symbols that it speaks of, with repeats.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        (&self.high - &self.low).for_each_symbol(&mut |it| symbols.push(it.clone()));
        symbols
    }

    /// By how much it holds at a point, which is negative if it does not.
    pub fn slack(&self, point: &Point) -> i64 {
        self.high.at(point).saturating_sub(self.low.at(point))
    }

    fn holds(&self, point: &Point) -> bool {
        self.slack(point) >= 0
    }

    /// Fails unless it holds at a point.
    pub fn check(&self, point: &Point) -> Result<()> {
        let Self { low, high } = self;
        let (a, b) = (low.at(point), high.at(point));
        ensure!(a <= b, Shape, "the parameters must keep {low} <= {high}, but that is {a} <= {b}");
        Ok(())
    }

    /// A bound on `dim` wherever the guard holds. Adding a multiple of the slack cannot lower a
    /// value, and may cancel a term that widens its interval.
    pub fn limit(&self, dim: &Dim) -> i64 {
        let (slack, own) = (&self.high - &self.low, dim.terms());
        let limits = (slack.terms().iter().filter(|it| !it.atoms.is_empty() && it.factor < 0))
            .filter_map(|term| {
                let factor = own.iter().find(|it| it.atoms == term.atoms && it.factor > 0)?.factor;
                Some((&slack * (factor / term.factor.saturating_neg()) + dim).bounds().1)
            })
            .min();
        limits.unwrap_or(i64::MAX).min(dim.bounds().1)
    }
}
