//! Sampling an image or a volume at given places.

use ndkeel_core::{DType, Dim, Result, ensure, error};

use super::padding::{Padding, folded};
use super::resize::{Interpolation, weight};
use super::steps::{converted, spliced, total};
use crate::Tensor;

/// Places are held within this, so that an infinite one has a fraction and an index.
const FAR: f64 = (1 << 30) as f64;

impl Tensor {
    /// The values of `[n, c, ...]` at the places in `grid`, which is `[n, ..., axes]` and lists the
    /// last axis first. −1 and 1 are the outer edges, or with `align_corners` the outermost centres.
    /// Beyond them lie zeros, unless `padding` is given. Either nearest mode rounds ties to even.
    pub fn grid_sample(
        &self,
        grid: &Self,
        interpolation: Interpolation,
        padding: Option<Padding>,
        align_corners: bool,
    ) -> Result<Self> {
        let count = self.rank().saturating_sub(2);
        let fits = (1..=3).contains(&count) && grid.rank() == self.rank() && grid.dim(-1)? == count;
        ensure!(fits, Shape, "{grid:?} is no grid over one to three axes of {self:?}");
        ensure!(padding != Some(Padding::Wrap), Argument, "a grid cannot wrap around");
        let (rt, real, points) =
            (self.runtime(), self.dtype().compute(), spliced(grid, count + 1, count + 2, &[]));
        let flat = (grid.extent(0)?, 1, points[1..].iter().fold(Dim::from(1), |all, it| all * it));
        let mut corners = vec![(rt.zeros([], DType::I64)?, rt.ones([], real)?)];
        for n in 0..count as i64 {
            let extent = self.extent(n + 2)?;
            let along =
                grid.narrow(-1, count as i64 - 1 - n, 1)?.astype(real)?.reshape(flat.clone())?;
            let taps = taps(&along, &extent, interpolation, padding, align_corners)?;
            let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
            let joined = pairs.map(|(corner, tap)| {
                Ok((((&corner.0 * &extent)? + &tap.0)?, (&corner.1 * &tap.1)?))
            });
            corners = joined.collect::<Result<_>>()?;
        }
        let planes =
            self.reshape((self.extent(0)?, self.extent(1)?, spliced(self, 0, 2, &[]).product()))?;
        let terms = corners
            .iter()
            .map(|(at, share)| converted(planes.take_along_axis(at, 2)?, real)? * share);
        converted(total(terms)?, self.dtype())?.reshape(spliced(self, 2, count + 2, &points[1..]))
    }
}

/// The index and the weight of each element that a place along one axis mixes.
fn taps(
    along: &Tensor,
    extent: &Dim,
    interpolation: Interpolation,
    padding: Option<Padding>,
    align_corners: bool,
) -> Result<Vec<(Tensor, Tensor)>> {
    let (span, low) = if align_corners { (extent - 1, 0.0) } else { (extent.clone(), -0.5) };
    let mut unit = ((along + 1)? * 0.5)?.clip(-FAR, FAR)?;
    if padding == Some(Padding::Reflect) {
        unit = (1.0 - (unit.remainder(2)? - 1)?.abs()?)?;
    }
    let mut place = ((unit * span)? + low)?;
    if padding.is_some() && !matches!(interpolation, Interpolation::Cubic(_)) {
        place = place.clip(0, extent - 1)?;
    }
    let (first, offsets) = match interpolation {
        Interpolation::Linear => (place.floor()?, 0..2),
        Interpolation::Cubic(_) => (place.floor()?, -1..3),
        Interpolation::NearestDown | Interpolation::NearestUp => (place.round()?, 0..1),
        _ => return Err(error!(Argument, "a grid takes the nearest element, a line or a cubic")),
    };
    let place = if offsets.end == 1 { first.clone() } else { place };
    let tap = |offset: i32| {
        let at = (&first + offset)?;
        let (index, share) = (at.astype(DType::I64)?, weight(&(&place - at)?, interpolation)?);
        let inside = match padding {
            Some(Padding::Reflect) if align_corners => folded(&index, extent, Padding::Reflect)?,
            Some(Padding::Reflect) => folded(&index, extent, Padding::Symmetric)?,
            _ => folded(&index, extent, Padding::Edge)?,
        };
        let share =
            if padding.is_some() { share } else { inside.equal(index)?.select(share, 0)? };
        Ok((inside, share))
    };
    offsets.map(tap).collect()
}
