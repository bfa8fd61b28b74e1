//! The rule of each op, written in ops, so that it runs on every device and has a gradient in turn.

mod attention;
mod elementwise;
mod moves;
mod norms;
mod products;
mod reduce;
mod segments;
mod windows;
mod winograd;

use ndkeel::ops::{Action, Composite, formula::Formula};
use ndkeel::{Result, Runtime, Tensor, surface::Node};
use ndkeel_core::error;

pub(crate) use self::norms::along_channels;
use crate::shapes::widened;
use crate::transform::vjp;

/// One op of the forward pass.
pub(crate) struct Call<'a> {
    pub rt: &'a Runtime,
    pub node: &'a Node,
    pub inputs: &'a [Tensor],
    /// Its result, and the gradient of that.
    pub y: &'a Tensor,
    pub g: &'a Tensor,
    /// Which inputs need a gradient.
    pub wanted: &'a [bool],
}

/// One for each of the first inputs, in any float dtype. It may have the shape that its input was
/// broadcast to, or one that broadcasts to its input's.
pub(crate) type Gradients = Vec<Option<Tensor>>;

/// Makes a gradient, if it is wanted.
type Lazy<'a> = &'a dyn Fn() -> Result<Tensor>;

impl Call<'_> {
    /// An input, with half precision as float32.
    fn wide(&self, n: usize) -> Result<Tensor> {
        widened(&self.inputs[n])
    }

    /// Those of the first inputs' gradients that are wanted. No index or mask ever is.
    fn each<const N: usize>(&self, gradients: [Lazy<'_>; N]) -> Result<Gradients> {
        gradients.iter().zip(self.wanted).map(|(make, want)| want.then(make).transpose()).collect()
    }

    /// The gradients of the same result, computed from other ops.
    fn composed(
        &self,
        result: impl FnOnce(&[Tensor]) -> Result<Tensor> + Send,
    ) -> Result<Gradients> {
        // As copies, two inputs that are one tensor each get their own part.
        let copies = self.inputs.iter().map(|input| input.astype(input.dtype().compute()));
        let inputs = copies.collect::<Result<Vec<_>>>()?;
        let (_, gradients) = vjp(&inputs, &[widened(self.g)?], || Ok(vec![result(&inputs)?]))?;
        Ok(gradients.into_iter().map(Some).collect())
    }
}

const UNWANTED: Lazy<'static> = &|| Err(error!(DType, "only a float has a gradient"));

pub(crate) fn apply(call: &Call<'_>) -> Result<Gradients> {
    if let Some(formula) = Formula::of(call.node.op()) {
        return elementwise::formula(call, formula);
    }
    let (g, inputs) = (call.g, call.inputs);
    match call.node.action() {
        Action::Cast => call.each([&|| Ok(g.clone())]),
        Action::Select => {
            call.each([UNWANTED, &|| inputs[0].select(g, 0), &|| inputs[0].select(0, g)])
        }
        Action::Reduce { kind, axes } => reduce::single(call, kind, axes),
        Action::PairReduce { kind, axis } => reduce::pair(call, kind, axis as i64),
        Action::Scan { product, axis } => reduce::scan(call, product, axis as i64),
        Action::Sort { axis, descending, .. } => moves::sort(call, axis as i64, descending),
        Action::Join { axis, stack } => moves::join(call, axis as i64, stack),
        Action::Take { axis } => moves::take(call, axis),
        Action::TakeAlong { axis } => moves::take_along(call, axis as i64),
        Action::PutAlong { axis } => moves::put_along(call, axis as i64),
        Action::IndexAdd { axis } => {
            call.each([&|| Ok(g.clone()), UNWANTED, &|| g.take(&inputs[1], axis as i64)])
        }
        Action::Band { low, high } => call.each([&|| g.triu(low)?.tril(high)]),
        Action::Pad => moves::pad(call),
        Action::Matmul => products::matmul(call),
        Action::Linear => products::linear(call, &inputs[1]),
        Action::QuantizedLinear(format) => {
            products::linear(call, &inputs[1].as_quantized(format)?.astype(g.dtype())?)
        }
        Action::Softmax { axis, log } => norms::softmax(call, axis as i64, log),
        Action::LayerNorm { eps } => norms::last_axis(call, eps, true),
        Action::RmsNorm { eps } => norms::last_axis(call, eps, false),
        Action::Composite(Composite::BatchNorm { eps }) => norms::batch(call, eps),
        Action::Composite(Composite::Rope { interleaved }) => elementwise::rope(call, interleaved),
        Action::Attention { causal, window, scale } => {
            attention::masked(call, causal, window, scale)
        }
        Action::SegmentAttention { causal, scale } => attention::in_segments(call, causal, scale),
        Action::SegmentReduce { kind, axis } => segments::reduce(call, kind, axis),
        Action::Conv2d { window, groups } => windows::conv(call, window, groups),
        Action::MaxPool2d(window) => windows::max_pool(call, window),
        Action::AvgPool2d(window) => windows::avg_pool(call, window),
        _ => Err(error!(Unsupported, "it has no rule; give it one with custom_gradient")),
    }
}
