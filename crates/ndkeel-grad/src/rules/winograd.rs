//! The gradient of 3 × 3 filters in a quarter of the multiplications.
//!
//! Winograd's F(4, 3) gives four outputs from six inputs `d` as `Aᵀ(Gw ⊙ Bᵀd)`, so the gradient of `w`
//! is `Gᵀ(Ag ⊙ Bᵀd)`. The sum over all tiles is a matrix product for each of the 6 × 6 points.

use ndkeel::{DType::F32, Result, Runtime, Tensor, ops::Window};

use super::windows::CHANNELS_LAST;

/// With fewer channels or tiles, the transforms cost what the products save.
const LEAST_CHANNELS: usize = 32;
const LEAST_TILES: usize = 128;

/// About the tiles that are transformed at a time, so that they stay in cache.
const TILES_IN_A_TURN: usize = 256;

const B_T: [[f64; 6]; 6] = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
const A_T: [[f64; 6]; 4] = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
    [0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
];
const G_T: [[f64; 6]; 3] = [
    [1.0 / 4.0, -1.0 / 6.0, -1.0 / 6.0, 1.0 / 24.0, 1.0 / 24.0, 0.0],
    [0.0, -1.0 / 6.0, 1.0 / 6.0, 1.0 / 12.0, -1.0 / 12.0, 0.0],
    [0.0, -1.0 / 6.0, -1.0 / 6.0, 1.0 / 6.0, 1.0 / 6.0, 1.0],
];

/// The matrix that applies a transform both down and across: its Kronecker square.
fn both_ways(rt: &Runtime, rows: &[[f64; 6]]) -> Result<Tensor> {
    let pairs = rows.iter().flat_map(|down| rows.iter().map(move |across| (down, across)));
    let all =
        pairs.flat_map(|(down, across)| (0..36).map(|n| (down[n / 6] * across[n % 6]) as f32));
    rt.from_vec(all.collect(), [rows.len().pow(2), 36])
}

fn fixed_shape(x: &Tensor) -> Option<[usize; 4]> {
    let extents =
        x.extents().iter().map(|it| Some(it.fixed()? as usize)).collect::<Option<Vec<_>>>();
    extents?.try_into().ok().filter(|_| x.dtype() == F32)
}

/// For a convolution of one group, where this way pays.
pub(super) fn of_filters(x: &Tensor, g: &Tensor, window: Window) -> Result<Option<Tensor>> {
    let shapes = fixed_shape(x).zip(fixed_shape(g));
    let Some(([images, inputs, ..], [_, outputs, height, width])) = shapes else { return Ok(None) };
    let (rt, [down, across]) = (x.runtime(), [height, width].map(|it| it.div_ceil(4)));
    let fits = [window.kernel(), window.stride(), window.dilation()] == [[3; 2], [1; 2], [1; 2]];
    if !fits || inputs.min(outputs) < LEAST_CHANNELS || images * down * across < LEAST_TILES {
        return Ok(None);
    }
    let (of_x, of_g) = (both_ways(rt, &B_T)?, both_ways(rt, &A_T)?.t()?);
    let (each, mut sums) = (TILES_IN_A_TURN.div_ceil(down * across), None::<Tensor>);
    for first in (0..images).step_by(each) {
        let count = each.min(images - first);
        let in_whole_tiles = |all: &Tensor, [top, left]: [usize; 2]| {
            let (bottom, right) = (top + 4 * down - height, left + 4 * across - width);
            let own = all.narrow(0, first, count)?.permute_dims(CHANNELS_LAST)?;
            own.pad(&[[0, 0], [top, bottom], [left, right], [0, 0]], 0)
        };
        let points = |transform: &Tensor, padded: Tensor, side: i64| {
            let tap = |n: i64| {
                let rows = padded.slice(1, Some(n / side), None, 4)?.narrow(1, 0, down)?;
                rows.slice(2, Some(n % side), None, 4)?.narrow(2, 0, across)
            };
            let taps = Tensor::stack(&(0..side * side).map(tap).collect::<Result<Vec<_>>>()?, 0)?;
            transform.matmul(&taps.reshape([side * side, -1])?)?.reshape((
                36,
                count * down * across,
                -1,
            ))
        };
        let seen = points(&of_x, in_whole_tiles(x, window.padding())?, 6)?;
        let own = points(&of_g, in_whole_tiles(g, [0, 0])?, 4)?.t()?.matmul(&seen)?;
        sums = Some(if let Some(sums) = sums { (own + sums)? } else { own });
    }
    let back = |sums: Tensor| both_ways(rt, &G_T)?.matmul(&sums.reshape([36, -1])?)?.t();
    sums.map(back).transpose()
}
