//! The input and output of a convolution or a pool.

use std::ops::Range;

use super::matrix::Matrix;
use super::micro::{PlaneReader, Routines};
use super::output::{Output, OutputTile};
use super::windows::Windows;
use crate::kernels::elementwise::Epilogue;
use crate::memory::operand::Operand;

/// What a convolution and a pool have in common.
#[derive(Clone)]
pub(super) struct Images {
    pub routines: &'static Routines,
    pub windows: Windows,
    pub count: usize,
    /// Of the input and of the output.
    pub channels: [usize; 2],
    /// The elements from one image to the next, in the input and in the output.
    pub steps: [isize; 2],
    /// The first input image, with a row for each channel.
    pub planes: Matrix,
    pub output: Output,
}

impl Images {
    /// The settings are the kernel, stride, padding and dilation.
    pub(super) fn new(
        routines: &'static Routines,
        [input, output]: [Operand<'_>; 2],
        [kernel, stride, padding, dilation]: [[usize; 2]; 4],
        epilogue: Option<Epilogue>,
    ) -> Self {
        let size = |image: Operand<'_>| [image.extent(2), image.extent(1)];
        let input_steps = [input.stride(2), input.stride(1)];
        Self {
            routines,
            windows: Windows {
                input: size(input),
                input_steps,
                output: size(output),
                kernel,
                stride,
                padding,
                dilation,
            },
            count: output.extent(4),
            channels: [input.extent(3), output.extent(3)],
            steps: [input.stride(4), output.stride(4)],
            planes: Matrix { column: input.merged_stride(2).unwrap_or(0), ..input.matrix(3, 0) },
            output: Output::of_images(output, epilogue),
        }
    }

    pub(super) fn source(&self) -> PlaneReader {
        let dtype = self.planes.dtype;
        PlaneReader {
            load_any: self.routines.reading(dtype).load_any,
            size: dtype.size() as isize,
            step: self.windows.lane_step(),
        }
    }

    /// An image's planes from a channel on.
    pub(super) fn planes(&self, image: usize, channel: usize) -> Matrix {
        self.planes.shifted(image as isize * self.steps[0]).at(channel, 0)
    }

    pub(super) fn tile(
        &self,
        image: usize,
        channels: Range<usize>,
        pixels: Range<usize>,
    ) -> OutputTile {
        let (offset, rows_before) = (image as isize * self.steps[1], image * self.channels[1]);
        OutputTile { offset, rows_before, rows: channels, columns: pixels }
    }
}
