//! Resizing, one axis at a time.
//!
//! Where an output lies in the input is a fraction of integers. So every device rounds it alike,
//! however long the axis, and extents may follow parameters.

use ndkeel_core::{DType, Dim, Result, ensure, error, resolve_axis};

use super::steps::{converted, spliced, total};
use crate::{Keep, Tensor};

/// Antialiasing makes a job for each input that an output mixes.
const MOST_TAPS: i64 = 1024;

/// How a value between elements is found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element before.
    Floor,
    /// The element after.
    Ceil,
    /// The nearest element, and the one before at a tie.
    NearestDown,
    /// The nearest element, and the one after at a tie.
    NearestUp,
    /// A line through two elements.
    Linear,
    /// Keys' cubic through four, with its coefficient: −0.75 in PyTorch, and −0.5 in Pillow.
    Cubic(f64),
}

/// Where the outputs of one axis lie: number `i` is at `(i · step + start) / unit` in the input.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// How many outputs there are.
    pub len: Dim,
    /// The distance between them, in units.
    pub step: Dim,
    /// Where the first lies, in units.
    pub start: Dim,
    /// The distance between the input's elements.
    pub unit: Dim,
}

impl Sampling {
    /// Makes `from` elements `to`, with the outer edges of both aligned.
    pub fn edges(from: &Dim, to: &Dim) -> Self {
        Self { len: to.clone(), step: from * 2, start: from - to, unit: to * 2 }
    }

    /// The same with the centres of the first and last elements aligned.
    pub fn corners(from: &Dim, to: &Dim) -> Self {
        Self { len: to.clone(), step: from - 1, start: 0.into(), unit: to - 1 }
    }

    /// The same with only the first elements aligned.
    pub fn starts(from: &Dim, to: &Dim) -> Self {
        Self { len: to.clone(), step: from.clone(), start: 0.into(), unit: to.clone() }
    }
}

/// The settings of [`Tensor::resize`] and [`Tensor::resample`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Filter {
    interpolation: Interpolation,
    antialias: bool,
    exclude_outside: bool,
}

impl Filter {
    /// A filter that repeats the edge where it reaches past it.
    pub fn new(interpolation: Interpolation) -> Self {
        Self { interpolation, antialias: false, exclude_outside: false }
    }

    /// Widens a linear or cubic filter by the factor by which an axis shrinks.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Gives what lies past the edge no weight.
    #[doc(hidden)]
    pub fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self { exclude_outside, ..self }
    }
}

impl Tensor {
    /// Gives the last axes the extents `size`, as PyTorch's `interpolate` does.
    #[doc(alias = "interpolate")]
    pub fn resize(
        &self,
        size: impl crate::Sizes,
        filter: Filter,
        align_corners: bool,
    ) -> Result<Self> {
        let sampling = match filter.interpolation {
            _ if align_corners => Sampling::corners,
            Interpolation::Floor => Sampling::starts,
            _ => Sampling::edges,
        };
        size.into_dims().iter().rev().zip(1..).try_fold(self.clone(), |x, (to, n)| {
            x.resample(-n, &sampling(&x.extent(-n)?, to), filter)
        })
    }

    /// The values at evenly spaced places along one axis.
    #[doc(hidden)]
    pub fn resample(&self, axis: i64, sampling: &Sampling, filter: Filter) -> Result<Self> {
        let (rt, at) = (self.runtime(), resolve_axis(axis, self.rank())?);
        let (Sampling { len, step, start, unit }, last) = (sampling, self.extent(axis)? - 1);
        if filter.interpolation == Interpolation::Floor && *start == 0.into() {
            // Whole repeats need no indices.
            let repeats = len / (&last + 1);
            if repeats.fixed().is_some()
                && step * &repeats == *unit
                && (&last + 1) * &repeats == *len
            {
                let wide = spliced(self, at + 1, at + 1, &[repeats]);
                let wide = self.expand_dims(at as i64 + 1)?.broadcast_to(wide)?.copy()?;
                return wide.reshape(spliced(self, at, at + 1, std::slice::from_ref(len)));
            }
        }
        let places = ((rt.positions(0, len, DType::I64)? * step)? + start)?;
        let units = rt.full([], unit, DType::I64)?.maximum(1)?;
        let pick = |index: Self| self.take(&index.clip(0, &last)?, axis);
        let (before, rest) = (places.floor_divide(&units)?, places.remainder(&units)?);
        let next_if = |test: Self| pick((&before + test.astype(DType::I64)?)?);
        let radius = match filter.interpolation {
            Interpolation::Floor => return pick(before),
            Interpolation::Ceil => return next_if(rest.greater(0)?),
            Interpolation::NearestDown => return next_if((rest * 2)?.greater(&units)?),
            Interpolation::NearestUp => return next_if((rest * 2)?.greater_equal(&units)?),
            Interpolation::Linear => 1.0,
            Interpolation::Cubic(_) => 2.0,
        };
        let width = match (filter.antialias, step.fixed().zip(unit.fixed())) {
            (false, _) => 1.0,
            (true, Some((step, unit))) if unit > 0 => (step as f64 / unit as f64).max(1.0),
            (true, Some(_)) => self.dim(axis)? as f64,
            _ => return Err(error!(Unsupported, "antialiasing cannot follow a parameter")),
        };
        let reach = (radius * width).ceil() as i64;
        ensure!(reach <= MOST_TAPS / 2, Unsupported, "antialiasing may mix {MOST_TAPS} elements");
        ensure!(self.dtype().is_float(), DType, "only floats can be interpolated, not {self:?}");

        let real = self.dtype().compute();
        let taps = rt.positions(1 - reach, 2 * reach, DType::I64)?.expand_dims(1)?;
        let distance = (taps.astype(real)? - (rest.astype(real)? / units.astype(real)?)?)?;
        let (indices, mut weights) =
            ((taps + before)?, weight(&(distance / width)?, filter.interpolation)?);
        if filter.exclude_outside {
            weights = indices.clip(0, &last)?.equal(&indices)?.select(weights, 0)?;
        }
        if filter.exclude_outside || filter.antialias {
            weights = (&weights / weights.sum(Keep(0))?)?;
        }
        let column: crate::Dims =
            (at..self.rank()).map(|n| if n == at { len.clone() } else { 1.into() }).collect();
        let term =
            |n: i64| converted(pick(indices.at(n)?)?, real)? * weights.at(n)?.reshape(&column)?;
        converted(total((0..2 * reach).map(term))?, self.dtype())
    }
}

/// The weight of an element at some distance, for a cubic or else a linear filter.
pub(super) fn weight(distance: &Tensor, interpolation: Interpolation) -> Result<Tensor> {
    let d = distance.abs()?;
    let Interpolation::Cubic(a) = interpolation else { return (1.0 - d)?.relu() };
    let near = ((((&d * (a + 2.0))? - (a + 3.0))? * d.square()?)? + 1)?;
    let far = (((&d - 1)? * (2.0 - &d)?.relu()?.square()?)? * a)?;
    d.less(1)?.select(near, far)
}
