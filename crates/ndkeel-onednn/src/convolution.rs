//! A job in oneDNN's terms, or the reason why it has none.

use ndkeel_core::{DType, View};
use ndkeel_ops::Action;
use ndkeel_surface::Job;

use crate::library::Dims;

/// oneDNN's kernels keep sizes and byte offsets in 32 bits.
const MOST_ELEMENTS: usize = i32::MAX as usize / size_of::<f32>();

/// A float32 array with positive strides.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tensor {
    pub(crate) rank: usize,
    pub(crate) extents: Dims,
    pub(crate) strides: Dims,
    /// The elements from the first to the last.
    pub(crate) span: usize,
}

impl Tensor {
    /// With more than one group, the first axis is split into the groups and what is in each.
    fn new(view: View<'_>, groups: usize) -> Result<Self, &'static str> {
        if view.is_empty() {
            return Err("an operand is empty");
        }
        if !view.is_distinct() || view.steps().any(|(_, stride)| stride < 0) {
            return Err("an operand is reversed or broadcast");
        }
        let mut tensor = Self { span: view.span().len(), ..Self::default() };
        if tensor.span > MOST_ELEMENTS {
            return Err("an operand spans more than 2 GiB");
        }
        // The stride of an axis of extent one is free, but oneDNN checks it like the others.
        let mut packed = 1;
        let mut axes: Vec<_> =
            view.shape().iter().copied().zip(view.strides().iter().copied()).collect();
        if groups > 1 {
            let (each, stride) = (axes[0].0 / groups, axes[0].1);
            axes.splice(..1, [(groups, stride * each as isize), (each, stride)]);
        }
        tensor.rank = axes.len();
        for (axis, &(extent, stride)) in axes.iter().enumerate().rev() {
            let stride = match extent {
                1 if view.is_contiguous() => packed,
                1 => tensor.span as i64,
                _ => stride as i64,
            };
            (tensor.extents[axis], tensor.strides[axis]) = (extent as i64, stride);
            packed *= extent as i64;
        }
        Ok(tensor)
    }
}

pub(crate) struct Convolution {
    /// The image, the weight and perhaps the bias.
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) output: Tensor,
    pub(crate) stride: Dims,
    /// The pixels skipped between taps: one less than the dilation.
    pub(crate) gaps: Dims,
    pub(crate) padding: Dims,
}

impl Convolution {
    pub(crate) fn of(job: &Job<'_>) -> Result<Self, &'static str> {
        let Action::Conv2d { window, groups } = job.action() else { return Err("only conv2d") };
        if job.arrays().any(|array| array.dtype() != DType::F32) {
            return Err("only float32");
        }
        let [stride, dilation, padding] = [window.stride(), window.dilation(), window.padding()];
        if stride.iter().chain(&dilation).chain(&padding).any(|&setting| setting > u16::MAX.into())
        {
            return Err("a stride, dilation or padding does not fit 16 bits");
        }
        let dims =
            |pair: [usize; 2]| std::array::from_fn(|axis| pair.get(axis).map_or(0, |&n| n as i64));
        let inputs = job.inputs().iter().zip([1, groups, 1]);
        Ok(Self {
            inputs: inputs
                .map(|(input, groups)| Tensor::new(input.view(), groups))
                .collect::<Result<_, _>>()?,
            output: Tensor::new(job.output().view(), 1)?,
            stride: dims(stride),
            gaps: dims(dilation.map(|step| step - 1)),
            padding: dims(padding),
        })
    }
}
