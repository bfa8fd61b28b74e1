//! Questions about free extents, whose answers shape a plan.
//!
//! A question is answered for the inputs at hand. The plan then serves only inputs that give the same
//! answer: by a condition that it checks, or by narrower bounds, with which it is recorded again.

use std::cell::RefCell;

use ndkeel::{Dim, Tensor};
use ndkeel_core::{Point, Result, Symbol, Whole, error};

#[derive(Default)]
pub(crate) struct Assumptions {
    /// None of these may be negative.
    pub conditions: RefCell<Vec<Dim>>,
    /// A symbol, and the bounds within which the last answer would hold.
    pub narrowed: RefCell<Option<(Symbol, (i64, i64))>>,
}

pub(crate) fn now(dim: &Dim) -> i64 {
    dim.at(Point::CURRENT)
}

impl Assumptions {
    fn assume(&self, slack: Dim) {
        let conditions = &mut *self.conditions.borrow_mut();
        if slack.bounds().0 < 0 && !conditions.contains(&slack) {
            conditions.push(slack);
        }
    }

    /// The value of an extent, which from now on is the only one allowed.
    pub(crate) fn fix(&self, dim: &Dim) -> i64 {
        if dim.fixed().is_none() {
            self.assume(dim - now(dim));
            self.assume(dim * -1 + now(dim));
        }
        now(dim)
    }

    /// Whether `low <= high`.
    pub(crate) fn at_most(&self, low: impl Into<Dim>, high: impl Into<Dim>) -> Result<bool> {
        let (low, high) = (low.into(), high.into());
        let answer = now(&low) <= now(&high);
        if low.bounds().1 <= high.bounds().0 || low.bounds().0 > high.bounds().1 {
            return Ok(answer);
        }
        let (slack, mut symbols) = (if answer { high - low } else { low - high - 1 }, Vec::new());
        slack.for_each_symbol(&mut |it| symbols.push(it.clone()));
        let mut point = Point::greatest(symbols);
        // Views and ops ask that a condition on one symbol holds throughout its bounds.
        if let [(symbol, _)] = &point.values().to_vec()[..] {
            let mut edge = |end: i64| {
                let mut holds = |value| {
                    point.set(0, value);
                    slack.at(&point) >= 0
                };
                let (mut inside, mut outside) = (if holds(end) { end } else { symbol.get() }, end);
                while (inside - outside).abs() > 1 {
                    let middle = inside.midpoint(outside);
                    *(if holds(middle) { &mut inside } else { &mut outside }) = middle;
                }
                inside
            };
            let bounds = (edge(symbol.bounds().0), edge(symbol.bounds().1));
            if bounds != symbol.bounds() {
                self.narrowed.replace(Some((symbol.clone(), bounds)));
                return Err(error!(Recording, "the bounds are too wide"));
            }
        }
        self.assume(slack);
        Ok(answer)
    }

    pub(crate) fn equal(&self, a: &Dim, b: &Dim) -> Result<bool> {
        if a.fixed().is_none() && b.fixed().is_none() && now(a) == now(b) {
            return Ok(self.fix(&(a - b)) == 0);
        }
        Ok(self.at_most(a, b)? && self.at_most(b, a)?)
    }

    pub(crate) fn min(&self, a: Dim, b: Dim) -> Result<Dim> {
        Ok(if self.at_most(&a, &b)? { a } else { b })
    }

    pub(crate) fn max(&self, a: Dim, b: Dim) -> Result<Dim> {
        Ok(if self.at_most(&b, &a)? { a } else { b })
    }

    /// Gives axes that are equal now, or that broadcast now, extents that are so by algebra. A mask
    /// may be `total` long where the keys are `past + new`. Axes count from the end.
    pub(crate) fn agree(
        &self,
        tensors: &mut [Tensor],
        axes: impl Iterator<Item = i64>,
    ) -> Result<()> {
        for axis in axes {
            let has_axis = |x: &&mut Tensor| -axis <= x.rank() as i64;
            let mut having: Vec<_> = tensors.iter_mut().filter(has_axis).collect();
            let extents = having.iter().map(|x| x.extent(axis)).collect::<Result<Vec<_>>>()?;
            let Some(longest) = extents.iter().filter(|it| !it.is(1)).min_by_key(|it| now(it) == 1)
            else {
                continue;
            };
            let alike = || extents.iter().filter(|it| now(it) == now(longest) && !it.is(1));
            let common =
                alike().find(|it| alike().all(|other| it.can_be_at_most(other))).unwrap_or(longest);
            for (x, extent) in
                having.iter_mut().zip(&extents).filter(|it| it.1 != common && !it.1.is(1))
            {
                if self.equal(extent, common)? {
                    **x = x.narrow(axis, 0, common)?;
                } else if self.equal(extent, &1.into())? {
                    **x = x.narrow(axis, 0, 1)?;
                }
            }
        }
        Ok(())
    }

    /// [`agree`](Self::agree) for all axes.
    pub(crate) fn broadcast<const N: usize>(
        &self,
        mut tensors: [Tensor; N],
    ) -> Result<[Tensor; N]> {
        let rank = tensors.iter().map(Tensor::rank).max().unwrap_or(0) as i64;
        self.agree(&mut tensors, -rank..0).map(|()| tensors)
    }
}
