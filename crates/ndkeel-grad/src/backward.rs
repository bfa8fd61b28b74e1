//! The backward pass: each step's rule in turn, from the last to the first.

use ahash::{AHashMap, AHashSet};
use ndkeel::surface::{Graph, Value};
use ndkeel::{DType, Result, Runtime, Tensor, memory::Block};
use ndkeel_core::ensure;

use crate::adjoints::{Adjoints, Use};
use crate::rules::{self, Call};
use crate::shapes::{cast, fit, zeros_like};
use crate::tape::Tape;

/// Records the gradients of the nodes from `start` on. Each seed is a result and its cotangent.
pub(crate) fn run(
    rt: &Runtime,
    start: usize,
    wrt: &[Tensor],
    seeds: &[(Tensor, Tensor)],
) -> Result<Vec<Tensor>> {
    let value_of = |tensor: &Tensor| rt.with_recording(|recording| recording.value(tensor));
    let targets = wrt.iter().map(value_of).collect::<Result<Vec<_>>>()?;
    let (mut tape, wanted, older) = rt.with_recording(|recording| {
        let tape = Tape::new(recording, start)?;
        let wanted = active_inputs(recording.graph(), &tape, &targets)?;
        Ok((tape, wanted, recording.graph().blocks().len()))
    })?;
    let mut adjoints = Adjoints::new(rt);
    for (result, cotangent) in seeds {
        adjoints.add(value_of(result)?, cotangent.clone())?;
    }
    for (step, wanted) in wanted.iter().enumerate().rev() {
        let op = tape.steps[step].node.op();
        pull_back(rt, &mut tape, step, wanted, &mut adjoints).map_err(|error| {
            error.context(format_args!("the gradient of {}", rt.helpers().name(op)))
        })?;
    }

    let mut gradients = Vec::new();
    for (tensor, value) in wrt.iter().zip(targets) {
        gradients.push(adjoints.take(value, Use::Kept)?.map_or_else(|| zeros_like(tensor), Ok)?);
    }
    // A caller may change a gradient in place, so none may be a cotangent, a view, or another one.
    let mut unshared: AHashSet<_> = rt.with_recording(|recording| {
        Ok(recording.graph().blocks()[older..].iter().map(Block::id).collect())
    })?;
    let own = |g: Tensor| if unshared.remove(&g.block().id()) { g.contiguous() } else { g.copy() };
    gradients.into_iter().map(own).collect()
}

/// For each step, which of its inputs depend on the targets.
fn active_inputs(graph: &Graph, tape: &Tape, targets: &[Value]) -> Result<Vec<Vec<bool>>> {
    let (mut active, mut roots) = (AHashMap::<u64, DType>::new(), AHashMap::<u64, Vec<_>>::new());
    for &target in targets {
        let (block, layout) = (graph.block(target), graph.layout(target).symbolic().into_owned());
        let repeats = layout.shape() != layout.without_repeats().shape();
        ensure!(!repeats, Argument, "a broadcast view has no gradient of its own; name its source");
        active.insert(block.id(), graph.dtype(target));
        roots.entry(block.root().0).or_default().push(block);
    }
    let mut wanted = Vec::new();
    for step in &tape.steps {
        for &value in step.inputs().iter().chain(step.node.outputs()) {
            let block = graph.block(value);
            let span = |block: &Block| block.offset()..block.offset() + block.len();
            let meets = |other: &&Block| {
                let [a, b] = [span(other), span(block)];
                *other != block && a.start < b.end && b.start < a.end
            };
            let is_alias = roots.get(&block.root().0).is_some_and(|it| it.iter().any(meets))
                || active.get(&block.id()).is_some_and(|&dtype| dtype != graph.dtype(value));
            let op = step.node.op();
            ensure!(
                !is_alias,
                Unsupported,
                "{op} uses a differentiated tensor's memory as another"
            );
        }
        let is_active = |&value: &Value| active.contains_key(&graph.block(value).id());
        let inputs: Vec<_> = step.inputs().iter().map(is_active).collect();
        for &output in step.node.outputs().iter().filter(|_| inputs.contains(&true)) {
            if graph.dtype(output).is_float() {
                active.insert(graph.block(output).id(), graph.dtype(output));
            }
        }
        wanted.push(inputs);
    }
    Ok(wanted)
}

/// Moves the gradient of a step's output to its inputs.
fn pull_back(
    rt: &Runtime,
    tape: &mut Tape,
    step: usize,
    wanted: &[bool],
    adjoints: &mut Adjoints<'_>,
) -> Result<()> {
    let (node, mut gradient) = (&tape.steps[step].node, None);
    let using = if node.is_effect() { Use::Overwritten } else { Use::Defined };
    for &output in node.outputs() {
        gradient = gradient.or(adjoints.take(output, using)?);
    }
    let Some(g) = gradient.filter(|_| wanted.contains(&true)) else { return Ok(()) };
    let mut inputs: Vec<_> = rt.with_recording(|recording| {
        Ok(tape.recall(recording, step)?.into_iter().map(|value| recording.tensor(value)).collect())
    })?;
    let (y, step) = (inputs.pop().expect("the output comes last"), &tape.steps[step]);
    let gradients = match &step.custom {
        Some(custom) => {
            let gradients = (custom.backward)(&inputs, &y, &g)?;
            let (needed, given) = (inputs.len(), gradients.len());
            ensure!(needed == given, Argument, "its rule gave {given} gradients, not {needed}");
            for (input, g) in inputs.iter().zip(&gradients) {
                ensure!(input.extents() == g.extents(), Shape, "its rule gave {g:?} for {input:?}");
            }
            gradients.into_iter().map(Some).collect()
        }
        None => {
            rules::apply(&Call { rt, node: &step.node, inputs: &inputs, y: &y, g: &g, wanted })?
        }
    };
    for (n, g) in gradients.into_iter().enumerate().filter(|(n, _)| wanted[*n]) {
        let Some(g) = g else { continue };
        adjoints.add(step.inputs()[n], cast(&fit(g, &inputs[n].extents())?, inputs[n].dtype())?)?;
    }
    Ok(())
}
