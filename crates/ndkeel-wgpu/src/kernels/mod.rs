//! The built-in kernels, and the switch from a job's action to the one that lowers it.
//!
//! A kernel is a [`Kernel`](crate::lower::Kernel) value that names a shader, and a function that
//! adds tasks for it. That function returns an `Unsupported` error for what it cannot do, and the
//! job then goes to the host. `index` is a short example.

mod aggregate;
mod attention;
mod chunks;
mod composed;
mod fold;
mod fused;
mod index;
mod map;
mod positional;
mod product;
mod quantized;
mod scan;
mod segments;
mod sort;
mod teams;
mod user;

use ndkeel_core::{DType, Result, error};
use ndkeel_ops::Action;

use self::fold::Kind;
pub(crate) use self::fold::reduce;
pub(crate) use self::map::{LARGE, apply, copy};
pub(crate) use self::product::tiles_of;
pub(crate) use self::user::lower as lower_user;
use crate::lower::{Lowering, Work};

/// Adds the tasks that run a job which has something to write.
pub(crate) fn lower(lowering: &mut Lowering<'_>, work: &Work) -> Result<()> {
    if let Some(recipe) = &work.recipe {
        return apply(lowering, recipe, work.outputs(), work.inputs());
    }
    let out = work.output();
    match work.action {
        Action::Count { start, step } => positional::count(lowering, out, start, step),
        Action::Ramp { start, step, last } => positional::ramp(lowering, out, [start, step, last]),
        Action::Random(distribution) => positional::random(lowering, out, distribution),
        Action::Band { low, high } => {
            positional::band(lowering, out, &work.inputs()[0], [low, high])
        }
        Action::Join { axis, stack } => composed::join(lowering, out, work.inputs(), (axis, stack)),
        Action::Pad => composed::pad(
            lowering,
            out,
            work.last(),
            work.args.integers.as_deref().unwrap_or_default(),
        ),
        Action::Composite(layer) => composed::layer(lowering, work, layer),
        Action::Take { axis } => index::take(lowering, out, work.last(), axis),
        Action::TakeAlong { axis } => index::take_along(lowering, out, work.last(), axis),
        Action::PutAlong { axis } => index::put_along(lowering, out, work.last(), axis),
        Action::Aggregate(settings) => aggregate::lower(lowering, work, settings),
        Action::IndexAdd { axis } => index::index_add(lowering, out, work.last(), axis),
        Action::Reduce { kind, axes } => reduce(lowering, out, work.last(), (kind, axes), false),
        Action::PairReduce { kind, axis } => {
            fold::reduce_pair(lowering, out, work.last(), (kind, axis))
        }
        Action::Softmax { axis, log } => fold::softmax(lowering, out, work.last(), (axis, log)),
        Action::LayerNorm { eps } => {
            fold::norm(lowering, out, work.inputs(), (Kind::LayerNorm, eps))
        }
        Action::RmsNorm { eps } => fold::norm(lowering, out, work.inputs(), (Kind::RmsNorm, eps)),
        Action::MaxPool2d(window) => fold::pool(lowering, out, work.last(), (Kind::Max, window)),
        Action::AvgPool2d(window) => fold::pool(lowering, out, work.last(), (Kind::Mean, window)),
        Action::Matmul => product::matmul(lowering, out, work.last()),
        Action::Linear => product::linear(lowering, out, work.inputs()),
        Action::IntegerLinear => composed::integer_linear(lowering, out, work.last()),
        Action::QuantizedLinear(format) => {
            product::quantized_linear(lowering, out, work.inputs(), format)
        }
        Action::Quantize(format) | Action::Dequantize(format) => {
            quantized::convert(lowering, out, work.last(), format)
        }
        Action::Conv2d { window, groups } => {
            product::conv2d(lowering, out, work.inputs(), (window, groups))
        }
        Action::Attention { causal, window, scale } => {
            attention::attention(lowering, out, work.inputs(), (causal, window, scale))
        }
        Action::SegmentAttention { causal, scale } => {
            attention::within_segments(lowering, out, work.inputs(), (causal, scale))
        }
        Action::SegmentReduce { kind, axis } => {
            segments::reduce(lowering, out, work.last(), (kind, axis))
        }
        Action::Scan { product, axis } => scan::scan(lowering, out, work.last(), (product, axis)),
        Action::Sort { axis, descending, positions } => {
            sort::sort(lowering, out, work.last(), (axis, descending, positions))
        }
        _ => Err(error!(Unsupported, "it has no kernel for this op")),
    }
}

/// Whether [`lower`] is sure to take a job whose operands each fit a slab and are not float64.
pub(crate) fn is_routine(action: Action) -> bool {
    matches!(
        action,
        Action::Map(_) | Action::Select | Action::Cast | Action::Chain | Action::Random(_)
    )
}

/// The unsigned integer of a dtype's size, for kernels that only move elements.
fn bits_of(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}
