//! Pooling as a fold over a view of the windows.
//!
//! Padding adds nothing to a sum or a maximum, so a window that hangs over the edge is just a
//! smaller one. The output falls into regions whose windows are clipped alike, nearly all of it
//! into one, and no kernel has to test for an edge.

use std::ops::Range;

use ndkeel_core::{Result, ensure};
use ndkeel_ops::Window;

use super::{Fold, Kind};
use crate::lower::{Lowering, Operand};

/// Each region is a task. Only padding of more than a hundred pixels makes this many.
const MOST_REGIONS: usize = 1 << 16;

/// Neighbouring windows along one axis that have the same taps inside the image.
struct Windows {
    outputs: Range<usize>,
    /// The pixels that the first of them covers.
    pixels: Range<usize>,
}

/// The kind is `Max` or `Mean`.
pub(in crate::kernels) fn pool(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    (kind, window): (Kind, Window),
) -> Result<()> {
    let [rows, columns] = [0, 1].map(|k| runs(window, k, x.shape()[2 + k], out.shape()[2 + k]));
    let regions = rows.len() * columns.len();
    ensure!(regions <= MOST_REGIONS, Unsupported, "the padding clips windows in {regions} ways");
    let area = window.kernel().iter().map(|&taps| taps as f64).product();
    let fold = Fold { parameters: [area, 0.0], ..Fold::new(kind, 0b11_0000) };
    let (view, step) = (x.view(), window.stride());
    let &[image, channel, down, across] = view.strides() else { unreachable!("x has four axes") };
    for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |it| (row, it))) {
        let region = out.narrow(2, row.outputs.start, row.outputs.len())?;
        let region = region.narrow(3, column.outputs.start, column.outputs.len())?;
        let mut shape = region.shape().clone();
        shape.push(row.pixels.len());
        shape.push(column.pixels.len());
        let hop =
            |k: usize, stride: isize| if shape[2 + k] > 1 { stride * step[k] as isize } else { 0 };
        let strides = [image, channel, hop(0, down), hop(1, across), down, across];
        let corner = row.pixels.start as isize * down + column.pixels.start as isize * across;
        let windows = x.restride(&shape, &strides, if shape.contains(&0) { 0 } else { corner })?;
        fold.lower(lowering, &region.expand_dims(4)?.expand_dims(5)?, &[windows])?;
    }
    Ok(())
}

fn runs(window: Window, k: usize, pixels: usize, outputs: usize) -> Vec<Windows> {
    let (taps, step, padding) = (window.kernel()[k], window.stride()[k], window.padding()[k]);
    let clipped = |place: usize| place.saturating_sub(padding).min(pixels);
    let mut runs: Vec<Windows> = Vec::new();
    let mut output = 0;
    while output < outputs && runs.len() <= MOST_REGIONS {
        let covered = clipped(output * step)..clipped(output * step + taps);
        let end = match covered.len() {
            // Up to the last window that ends inside the image, or before it.
            len if len == taps => (padding + pixels - taps) / step + 1,
            0 if output * step + taps <= padding => (padding - taps) / step + 1,
            0 => outputs,
            _ => output + 1,
        };
        runs.push(Windows { outputs: output..end.min(outputs), pixels: covered });
        output = end;
    }
    runs
}
