//! A job as a batch of BLAS calls, or the reason why it cannot be one.

use bytemuck::Pod;
use ndkeel_core::{DType, Element, Result, Shape, Strides, View};
use ndkeel_ops::{Action, PairReduction};
use ndkeel_platform::Invocation;
use ndkeel_surface::Job;

use crate::library::{Functions, Matrix};

/// Products of matrices, repeated along leading axes. Each triple is left, right and output.
pub(crate) struct Work {
    batch: Shape,
    batch_strides: [Strides; 3],
    matrices: [Matrix; 3],
    /// The output matrix's extents and strides.
    output: [[isize; 2]; 2],
}

/// The extent and stride of each axis of an operand.
type Axes = Vec<(usize, isize)>;

/// An axis that makes a vector a matrix.
const ADDED: (usize, isize) = (1, 0);

fn axes(view: View<'_>, shape: &[usize]) -> Axes {
    shape.iter().copied().zip(view.broadcast_strides(shape)).collect()
}

impl Work {
    pub(crate) fn of(job: &Job<'_>) -> Result<Self, &'static str> {
        let dtype = job.output().dtype();
        if !matches!(dtype, DType::F32 | DType::F64)
            || job.arrays().any(|array| array.dtype() != dtype)
        {
            return Err("only float32 and float64");
        }
        if job.arrays().any(|array| array.view().is_empty()) {
            return Err("an operand is empty");
        }
        let operands = Self::as_matrices(job).ok_or("only matmul, linear and vecdot")?;
        let last_two = |axes: &Axes| {
            let [rows, columns] = [axes[axes.len() - 2], axes[axes.len() - 1]];
            ([rows.0, columns.0], [rows.1, columns.1])
        };
        let [left, right, output] = operands
            .each_ref()
            .map(last_two)
            .map(|(extents, strides)| Matrix::new(extents, strides));
        let batch: Shape = operands[2][..operands[2].len() - 2].iter().map(|axis| axis.0).collect();
        let batch_strides = operands.each_ref().map(|axes| {
            let own = axes[..axes.len() - 2]
                .iter()
                .map(|&(extent, stride)| if extent == 1 { 0 } else { stride });
            std::iter::repeat_n(0, batch.len() - own.len()).chain(own).collect()
        });
        let (extents, strides) = last_two(&operands[2]);
        let matrices = [left?, right?, output?];
        Ok(Self {
            batch,
            batch_strides,
            matrices,
            output: [extents.map(|extent| extent as isize), strides],
        })
    }

    /// The three operands, each with its matrix in its last two axes.
    fn as_matrices(job: &Job<'_>) -> Option<[Axes; 3]> {
        let views =
            [job.input(0).ok()?, job.input(1).ok()?, job.output()].map(|array| array.view());
        let [mut left, mut right, mut output] = views.map(|view| axes(view, view.shape()));
        match job.action() {
            Action::Matmul => {}
            Action::Linear => right.swap(0, 1),
            Action::PairReduce { kind: PairReduction::Dot, axis } => {
                let shape = Shape::broadcast(views[0].shape(), views[1].shape()).ok()?;
                [left, right] = [views[0], views[1]].map(|view| axes(view, &shape));
                let terms = [left.remove(axis), right.remove(axis)];
                left.extend([ADDED, terms[0]]);
                right.extend([terms[1], ADDED]);
                output.extend([ADDED, ADDED]);
            }
            _ => return None,
        }
        if right.len() == 1 {
            right.push(ADDED);
            output.push(ADDED);
        }
        if left.len() == 1 {
            left.insert(0, ADDED);
            output.insert(output.len() - 1, ADDED);
        }
        Some([left, right, output])
    }

    pub(crate) fn run<T: Element + Pod + From<u8>>(
        &self,
        functions: &Functions<T>,
        call: &mut Invocation<'_>,
    ) -> Result<()> {
        let (left, right) = (call.input::<T>(0)?, call.input::<T>(1)?);
        let bias = (call.job().inputs().len() > 2).then(|| call.input::<T>(2)).transpose()?;
        let mut output = call.output::<T>(0)?;
        let offsets = [left.view().offset(), right.view().offset(), output.view().offset()];
        let [a, b, c] =
            [0, 1, 2].map(|side| View::new(&self.batch, &self.batch_strides[side], offsets[side]));
        let [[rows, columns], [down, across]] = self.output;
        for ((a, b), c) in a?.offsets().zip(b?.offsets()).zip(c?.offsets()) {
            let (inputs, output) =
                ([&left.span()[a..], &right.span()[b..]], &mut output.span()[c..]);
            if let Some(bias) = &bias {
                for row in 0..rows {
                    for (column, value) in (0..).zip(bias.iter()) {
                        output[(row * down + column * across) as usize] = value;
                    }
                }
            } else if [rows, columns] == [1, 1] {
                output[0] = functions.dot([self.matrices[0], self.matrices[1]], inputs);
                continue;
            }
            functions.multiply(self.matrices, inputs, output, bias.is_some());
        }
        Ok(())
    }
}
