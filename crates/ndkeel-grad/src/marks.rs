//! What a function tells the transform about its own results, by their blocks.

use std::{cell::RefCell, rc::Rc};

use ahash::{AHashMap, AHashSet};
use ndkeel::{Result, Runtime, Tensor};

use crate::shapes::owned;

/// From the inputs, the result and its gradient to the gradient of each input.
pub(crate) type Backward = dyn Fn(&[Tensor], &Tensor, &Tensor) -> Result<Vec<Tensor>>;

/// A rule that takes the place of that of the op which defined a result.
#[derive(Clone)]
pub(crate) struct Custom {
    pub inputs: Vec<Tensor>,
    pub backward: Rc<Backward>,
}

#[derive(Default)]
struct Marks {
    /// How many transforms are under way, one inside another.
    depth: usize,
    custom: AHashMap<u64, Custom>,
    recomputed: AHashSet<u64>,
}

thread_local! {
    // A recording belongs to one thread.
    static MARKS: RefCell<Marks> = RefCell::default();
}

/// A transform that is under way. Marks hold tensors, which a plan would have to keep as results, so
/// they go with the outermost.
pub(crate) struct Scope(());

impl Scope {
    pub(crate) fn enter() -> Self {
        MARKS.with_borrow_mut(|marks| marks.depth += 1);
        Self(())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        MARKS.with_borrow_mut(|marks| marks.depth -= 1);
        if !is_on() {
            MARKS.take();
        }
    }
}

fn is_on() -> bool {
    MARKS.with_borrow(|marks| marks.depth > 0)
}

pub(crate) fn custom(block: u64) -> Option<Custom> {
    MARKS.with_borrow(|marks| marks.custom.get(&block).cloned())
}

pub(crate) fn set_custom(block: u64, rule: Custom) {
    MARKS.with_borrow_mut(|marks| marks.custom.insert(block, rule));
}

pub(crate) fn is_recomputed(block: u64) -> bool {
    MARKS.with_borrow(|marks| marks.recomputed.contains(&block))
}

/// The nodes that have been recorded.
pub(crate) fn position(rt: &Runtime) -> Result<usize> {
    rt.with_recording(|recording| Ok(recording.graph().nodes().len()))
}

/// A copy of `x` that counts as a constant.
pub fn stop_gradient(x: &Tensor) -> Result<Tensor> {
    let copy = x.copy()?;
    if is_on() {
        let backward = Rc::new(|_: &[Tensor], _: &Tensor, _: &Tensor| Ok(Vec::new()));
        set_custom(copy.block().id(), Custom { inputs: Vec::new(), backward });
    }
    Ok(copy)
}

/// The result of `forward`, with a rule of your own in place of those of its ops.
///
/// `backward` gets the inputs, the result and the result's gradient, and gives a gradient for each
/// input. Whatever else `forward` reads counts as a constant. This is how a custom op gets its rule.
pub fn custom_gradient(
    inputs: &[impl AsRef<Tensor>],
    forward: impl FnOnce() -> Result<Tensor>,
    backward: impl Fn(&[Tensor], &Tensor, &Tensor) -> Result<Vec<Tensor>> + 'static,
) -> Result<Tensor> {
    if !is_on() {
        return forward();
    }
    let start = inputs.first().map(|input| position(input.as_ref().runtime())).transpose()?;
    let result = forward()?;
    // The rule goes on the op that defined the result, if `forward` made that one last.
    let is_own = result.runtime().with_recording(|recording| {
        let (value, graph) = (recording.value(&result)?, recording.graph());
        let last = start.and_then(|start| graph.nodes()[start..].last());
        Ok(last.is_some_and(|it| !it.is_effect() && !it.is_view() && it.outputs() == [value]))
    })?;
    let result = if is_own { result } else { result.copy()? };
    set_custom(result.block().id(), Custom { inputs: owned(inputs), backward: Rc::new(backward) });
    Ok(result)
}

/// The result of `part`. The backward pass computes its other values again, instead of keeping them.
/// Its random numbers are kept, so the gradients have the same bits as without this.
pub fn recompute(rt: &Runtime, part: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    if !is_on() {
        return part();
    }
    let (start, result) = (position(rt)?, part()?);
    rt.with_recording(|recording| {
        let graph = &*recording.graph();
        let nodes = graph.nodes()[start..].iter();
        let defined = nodes.filter(|it| !(it.is_view() || it.is_effect() || it.action().draws()));
        let blocks = defined.map(|node| graph.block(node.outputs()[0]).id());
        let inner = blocks.filter(|&block| block != result.block().id());
        MARKS.with_borrow_mut(|marks| marks.recomputed.extend(inner));
        Ok(result)
    })
}
