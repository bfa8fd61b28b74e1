//! The input and output of a convolution or a pool.

use super::output::Output;
use crate::kernels::elementwise::Epilogue;
use crate::memory::grid::{Cells, Grid};
use crate::memory::tile::Stack;
use crate::memory::tiling::{Input, Running, Source, Target};
use crate::micro::{Routines, Windows};

/// What a convolution and a pool have in common.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub routines: &'static Routines,
    pub windows: Windows,
    pub count: usize,
    /// Of the input and of the output.
    pub channels: [usize; 2],
    pub source: Source,
    /// The input's elements from one image to the next, and from one channel to the next.
    pub steps: [isize; 2],
    /// The step through all pixels of an input plane, if there is one.
    pub pixel_step: Option<isize>,
    pub epilogue: Option<Epilogue>,
}

impl Images {
    /// The settings are the kernel, stride, padding and dilation.
    pub(super) fn new(
        routines: &'static Routines,
        (input, output): (&Input<'_>, &Target<'_>),
        [kernel, stride, padding, dilation]: [[usize; 2]; 4],
        epilogue: Option<Epilogue>,
    ) -> Self {
        Self {
            routines,
            windows: Windows {
                input: [input.extent(2), input.extent(1)],
                input_steps: [input.stride(2), input.stride(1)],
                output: [output.extent(2), output.extent(1)],
                kernel,
                stride,
                padding,
                dilation,
            },
            count: output.extent(4),
            channels: [input.extent(3), output.extent(3)],
            source: input.source(),
            steps: [input.stride(4), input.stride(3)],
            pixel_step: input.merged_stride(2),
            epilogue,
        }
    }

    /// The output, with a row of pixels for each channel.
    pub(super) fn output(&self, out: Target<'_>, cells: Cells) -> Output {
        Output { grid: Grid::new(out, cells), epilogue: self.epilogue }
    }

    /// The planes of an input image.
    #[inline]
    pub(super) fn planes<'a>(&self, running: Running<'a>, image: usize) -> Stack<'a> {
        let Windows { input: [height, width], input_steps: [down, across], .. } = self.windows;
        let (steps, shape) = ([self.steps[1], down, across], [self.channels[0], height, width]);
        self.source.stack(running, image as isize * self.steps[0], steps, shape)
    }
}
