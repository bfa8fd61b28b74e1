//! `quantize` and `dequantize`. A part is a piece of one row.

use ndkeel_core::{BlockFormat, DType, Result};

use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::port::{Port, Reader};
use crate::memory::scratch::Scratch;
use crate::memory::tiling::{ACROSS, Input, Target, Tiling};
use crate::simd::Level;

/// The weights in a piece, which is whole blocks of any format.
const PIECE: usize = 4096;

/// The most elements of either operand in a piece: no format has two bytes for a weight.
const STAGED: usize = 2 * PIECE;

/// The nanoseconds for each weight.
const CONVERTING: f32 = 1.5;

struct BlockConversion {
    format: BlockFormat,
    encodes: bool,
    input: Reader,
    output: Port,
    tiling: Tiling<2>,
    /// The elements of the input, and of the output, that make a block.
    sizes: [usize; 2],
}

/// One of the two is the blocks, and so uint8.
pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    format: BlockFormat,
    slot: &mut Slot,
) {
    let (encodes, rank) = (out.dtype == DType::U8, out.view.rank());
    let size = |dtype| if dtype == DType::U8 { format.bytes() } else { format.elements() };
    let (sizes, last) = ([size(x.dtype), size(out.dtype)], rank - 1);
    let input = Reader::new(level, x, x.dtype.compute(), [0, x.step(last, rank)]);
    let output = Port::writing(level, out.dtype, out.dtype.compute(), out.step(last, rank));
    let steps = |axis| [0, if axis == last { 0 } else { x.step(axis, rank) }];
    let mut tiling = Tiling::new(out, [None, Some(last)], steps);
    tiling.cut(ACROSS, PIECE / format.elements() * sizes[1]);
    slot.put(BlockConversion { format, encodes, input, output, tiling, sizes });
}

impl Kernel for BlockConversion {
    fn needs(&self) -> Needs {
        Needs {
            scratch: self.input.port.room(STAGED) + self.output.room(STAGED),
            ..Needs::default()
        }
    }

    fn phase(&self, _: usize) -> Phase {
        let Self { format, tiling, sizes, .. } = self;
        let blocks = tiling.matrices() * (tiling.axis(ACROSS).extent / sizes[1]);
        Phase {
            parts: tiling.parts().len(),
            cost: blocks as f32 * format.elements() as f32 * CONVERTING,
        }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (Self { format, input, output, sizes, .. }, running) = (self, parts.running());
        let [mut from, mut to] = [input.port, *output].map(|port| port.stage(&mut scratch, STAGED));
        let mut outcome = Ok(());
        for (out, at) in self.tiling.tiles(&mut parts) {
            let [first, len] = [at.corner[1], at.shape[1]].map(|it| it / sizes[1] * sizes[0]);
            let offset = at.offsets[1] + first as isize * input.steps[1];
            let piece = input.load(running, &mut from, offset, [1, len]);
            output.write(&mut to, out, |mut out| match self.encodes {
                true => outcome = format.encode(piece.row(0), out.row(0)),
                false => format.decode(piece.row(0), out.row(0)),
            });
        }
        outcome
    }
}
