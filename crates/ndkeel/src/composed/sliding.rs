//! How a window slides over one to three axes, which convolutions and pools share.

use ndkeel_core::{Result, ensure};

use crate::{Operand, Tensor};

/// A composed op makes a job for each tap along an axis, so a window may be no longer there.
const MOST_TAPS: usize = 4096;

/// The settings of [`Tensor::conv`], [`Tensor::conv_transpose`] and the pools of any rank:
/// `Sliding::new().stride([2]).padding([1, 0])`. A list has one entry for all axes, or one for each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sliding {
    stride: Vec<usize>,
    before: Vec<usize>,
    after: Vec<usize>,
    dilation: Vec<usize>,
    pub(super) groups: usize,
    ceil_mode: bool,
}

impl Sliding {
    /// Stride and dilation of one, no padding, and one group.
    pub fn new() -> Self {
        let (stride, dilation) = (vec![1], vec![1]);
        Self { stride, before: vec![0], after: vec![0], dilation, groups: 1, ceil_mode: false }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl Into<Vec<usize>>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// The padding at both ends of each axis.
    pub fn padding(self, padding: impl Into<Vec<usize>>) -> Self {
        let padding = padding.into();
        self.uneven_padding(padding.clone(), padding)
    }

    /// The padding at the start of each axis, and that at its end.
    pub fn uneven_padding(
        self,
        before: impl Into<Vec<usize>>,
        after: impl Into<Vec<usize>>,
    ) -> Self {
        Self { before: before.into(), after: after.into(), ..self }
    }

    /// The distance between a window's taps.
    pub fn dilation(self, dilation: impl Into<Vec<usize>>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// The number of groups into which a convolution splits its channels and filters.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Keeps a last window that hangs over the end, unless it would start in the padding.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// The settings for each axis of `x` after the first two.
    pub(super) fn axes(&self, x: &Tensor, kernel: &[usize]) -> Result<Vec<Axis>> {
        let count = x.rank().saturating_sub(2);
        ensure!((1..=3).contains(&count), Shape, "{x:?} must be [n, c] and one to three more axes");
        let axis = |n| {
            let mut axis = Axis {
                kernel: setting("the window's size", kernel, [n, count], 1)?,
                stride: setting("stride", &self.stride, [n, count], 1)?,
                dilation: setting("dilation", &self.dilation, [n, count], 1)?,
                before: setting("padding", &self.before, [n, count], 0)?,
                after: setting("padding", &self.after, [n, count], 0)?,
                overhang: 0,
            };
            if self.ceil_mode {
                axis.overhang = (axis.stride - 1).min((axis.span() - 1).saturating_sub(axis.after));
            }
            Ok(axis)
        };
        (0..count).map(axis).collect()
    }
}

impl Default for Sliding {
    fn default() -> Self {
        Self::new()
    }
}

/// Entry `n` of a list that has one for all axes, or `count`.
pub(super) fn setting(
    name: &str,
    list: &[usize],
    [n, count]: [usize; 2],
    least: usize,
) -> Result<usize> {
    const MOST: usize = i32::MAX as usize;
    let fits = [1, count].contains(&list.len()) && list.iter().all(|n| (least..=MOST).contains(n));
    ensure!(fits, Argument, "{name} must be one or {count} numbers from {least} to {MOST}");
    Ok(list[n % list.len()])
}

/// A window along one axis.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    /// What `ceil_mode` adds to the padding at the end.
    pub overhang: usize,
}

impl Axis {
    pub(super) const UNIT: Self =
        Self { kernel: 1, stride: 1, dilation: 1, before: 0, after: 0, overhang: 0 };

    pub(super) fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// For each tap, a view of what it meets in all the windows.
    pub(super) fn taps(self, x: &Tensor, axis: i64, fill: impl Operand) -> Result<Vec<Tensor>> {
        ensure!(
            self.kernel <= MOST_TAPS,
            Unsupported,
            "this window may have {MOST_TAPS} taps an axis"
        );
        let x = padded(x, axis, [self.before, self.after + self.overhang], fill)?;
        let (reach, span) = (x.extent(axis)? - self.span() + 1, self.span());
        ensure!(
            reach.bounds().1 > 0,
            Shape,
            "a window of {span} does not fit {x:?}, padding included"
        );
        let tap = |n| {
            x.narrow(axis, n * self.dilation, &reach)?.slice(axis, None, None, self.stride as i64)
        };
        (0..self.kernel).map(tap).collect()
    }
}

/// `x` with padding along one axis, which is not negative.
pub(super) fn padded(
    x: &Tensor,
    axis: i64,
    widths: [usize; 2],
    fill: impl Operand,
) -> Result<Tensor> {
    let mut all = vec![[0; 2]; x.rank()];
    all[axis as usize] = widths;
    if widths == [0; 2] { Ok(x.clone()) } else { x.pad(&all, fill) }
}

/// Pads an image by what the 2-d kernels cannot, and gives the even padding that is left for them.
pub(super) fn evened(x: &Tensor, axes: [Axis; 2], fill: f64) -> Result<(Tensor, [usize; 2])> {
    let ends = axes.map(|it| [it.before, it.after + it.overhang]);
    match ends.iter().all(|[before, after]| before == after) {
        true => Ok((x.clone(), ends.map(|it| it[0]))),
        false => Ok((x.pad(&[[0; 2], [0; 2], ends[0], ends[1]], fill)?, [0; 2])),
    }
}
