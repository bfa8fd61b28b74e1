//! Copies of a job's operands in another context, for the host fallback and for verify mode.

use ndkeel_core::{DType, Result, Scalar, View, ensure};
use ndkeel_memory::{Block, Borrow, Context};
use ndkeel_surface::{Array, Job};

/// For each of the job's arrays, outputs first, a copy of the bytes that it spans.
pub(crate) struct Shadow(Vec<Block>);

fn read(array: Array<'_>, borrow: &Borrow<'_>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; array.bytes().len()];
    borrow.copy_to_host(array.block(), array.bytes().start, &mut bytes)?;
    Ok(bytes)
}

/// The array's view, counted from the start of its span.
fn rebased(array: Array<'_>) -> Result<View<'_>> {
    let view = array.view();
    View::new(view.shape(), view.strides(), view.offset() - view.span().start)
}

impl Shadow {
    pub(crate) fn of(job: &Job<'_>, borrow: &Borrow<'_>, context: &Context) -> Result<Self> {
        let mut blocks: Vec<Block> = Vec::new();
        for (n, array) in job.arrays().enumerate() {
            let outputs = job.outputs();
            let twin = outputs.iter().take(n).position(|output| output.is_same(array));
            let is_read = || n >= outputs.len() || job.inputs().iter().any(|it| it.is_same(array));
            blocks.push(match twin {
                Some(output) => blocks[output].clone(),
                None if is_read() => context.block_from_bytes(&read(array, borrow)?)?,
                None => context.block(array.bytes().len())?,
            });
        }
        Ok(Self(blocks))
    }

    /// Hands `run` the job over the copies.
    pub(crate) fn run(
        &self,
        job: &Job<'_>,
        run: impl FnOnce(&Job<'_>) -> Result<()>,
    ) -> Result<()> {
        let copies = job.arrays().zip(&self.0);
        let arrays = copies.map(|(array, block)| Array::new(block, array.dtype(), rebased(array)?));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (outputs, inputs) = arrays.split_at(job.outputs().len());
        run(&job.over(outputs, inputs)?)
    }

    /// Copies the outputs' elements to the job's own, and nothing that lies between them.
    pub(crate) fn write_back(&self, job: &Job<'_>, borrow: &mut Borrow<'_>) -> Result<()> {
        for (&output, copy) in job.outputs().iter().zip(&self.0) {
            let (mut bytes, size) = (copy.to_vec::<u8>()?, output.dtype().size());
            if bytes.len() != output.view().len() * size {
                let result = std::mem::replace(&mut bytes, read(output, borrow)?);
                for at in rebased(output)?.offsets().map(|at| at * size..(at + 1) * size) {
                    bytes[at.clone()].copy_from_slice(&result[at]);
                }
            }
            borrow.copy_from_host(output.block(), output.bytes().start, &bytes)?;
        }
        Ok(())
    }

    /// Checks that the job's own outputs agree with the copies.
    pub(crate) fn compare(&self, job: &Job<'_>, borrow: &Borrow<'_>) -> Result<()> {
        for (&output, copy) in job.outputs().iter().zip(&self.0) {
            let (dtype, view) = (output.dtype(), rebased(output)?);
            let elements = |bytes: Vec<u8>| {
                let span: Vec<_> = Scalar::decode(dtype, &bytes).collect();
                view.offsets().map(|at| span[at]).collect::<Vec<_>>()
            };
            let (got, want) = (elements(read(output, borrow)?), elements(copy.to_vec()?));
            // A sum's error follows the size of its terms, so all are held to the largest result's.
            let sizes = want.iter().map(|value| value.to_f64().abs()).filter(|x| x.is_finite());
            let floor = if job.chain().is_some() { 0.1 } else { sizes.fold(1.0, f64::max) };
            let agree = |n: &usize| {
                let (a, b) = (got[*n].to_f64(), want[*n].to_f64());
                let close = b.is_finite() && (a - b).abs() <= tolerance(dtype) * (b.abs() + floor);
                got[*n] == want[*n] || dtype.is_float() && (close || a.is_nan() && b.is_nan())
            };
            let wrong: Vec<_> = (0..want.len()).filter(|n| !agree(n)).collect();
            let (count, total, n) = (wrong.len(), want.len(), wrong.first().copied().unwrap_or(0));
            ensure!(
                wrong.is_empty(),
                Helper,
                "{count} of {total} elements differ from the built-in kernel's; element {n} is {}, not {}",
                got[n],
                want[n]
            );
        }
        Ok(())
    }
}

/// Room for another order of sums, and for a GPU's looser functions.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-10,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 2e-4,
    }
}
