//! Norms over groups of channels.

use ndkeel_core::{Result, ensure};

use super::steps::{converted, spliced};
use crate::{Keep, Tensor};

impl Tensor {
    /// Normalises each group of channels of `[n, c, ...]`, then scales and shifts each channel.
    pub fn group_norm(&self, groups: usize, weight: &Self, bias: &Self, eps: f64) -> Result<Self> {
        let channels = self.dim(1)?;
        let fits = groups > 0 && channels.is_multiple_of(groups);
        ensure!(fits, Shape, "{groups} groups do not divide {channels} channels");
        let (real, each) = (self.dtype().compute(), channels / groups);
        let grouped = (self.extent(0)?, groups, each, spliced(self, 0, 2, &[]).product());
        let x = converted(self.clone(), real)?.reshape(grouped)?;
        let column = |it: &Self| converted(it.reshape([groups, each, 1])?, real);
        let scale = ((x.var(Keep([2, 3]), 0.0)? + eps)?.rsqrt()? * column(weight)?)?;
        let y = (((&x - x.mean(Keep([2, 3]))?)? * scale)? + column(bias)?)?;
        converted(y, self.dtype())?.reshape(self.extents())
    }

    /// [`group_norm`](Self::group_norm) with a group for each channel.
    pub fn instance_norm(&self, weight: &Self, bias: &Self, eps: f64) -> Result<Self> {
        self.group_norm(self.dim(1)?.max(1), weight, bias, eps)
    }
}
