//! A recorded Python function, called with other arrays.
//!
//! The function is recorded on stand-ins, and each call binds its arguments in their places. Results
//! are the caller's to keep, so one gets new memory unless the last has been let go. A call that changes
//! neither binds nothing. An argument with a free axis has no one layout, and is copied in instead.
#![allow(unsafe_code)]

use ahash::{AHashMap, AHashSet};
use ndkeel::{Dims, Integer, Layout, Plan, Recording, Result, Runtime, Tensor};
use ndkeel_core::View;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::{Array, Given, arrays};
use crate::device::Device;
use crate::errors::{Outcome, RecordingError, callback};
use crate::extent::{Extent, Size};
use crate::recording::capture;
use crate::work::{has_lost_driver, work};

enum Input {
    /// The plan does not use it, or was recorded on the argument itself.
    Settled,
    /// `bound` is the argument that is in its place.
    Bound { stand_in: Tensor, bound: Option<Py<Array>>, is_written: bool },
    /// Its elements are copied to the start of `room`.
    Free { room: Tensor, parameters: Vec<Option<Integer>>, is_written: bool },
}

enum Output {
    Argument(usize),
    /// `last` has a window of its own on the bound block, so that its views can be counted.
    Bound {
        recorded: Tensor,
        last: Option<Py<Array>>,
    },
    Free(Tensor),
}

/// A plan with the places of its arguments and results. One thread calls it at a time.
#[pyclass(module = "ndkeel._native")]
pub(crate) struct Replay {
    runtime: Runtime,
    /// Taken only to be forgotten.
    plan: Option<Plan>,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    /// The roots that the function reached by itself, and whether it writes each.
    captured: AHashMap<u64, bool>,
    /// Whether it writes an argument, or anything else from outside.
    #[pyo3(get)]
    has_effects: bool,
    has_run: bool,
}

impl Drop for Replay {
    fn drop(&mut self) {
        if has_lost_driver() && !self.runtime.context().is_host() {
            std::mem::forget(self.plan.take());
        }
    }
}

/// A tensor of the same dtype, shape and strides, with no values.
fn stand_in(like: &Tensor) -> Result<Tensor> {
    let (runtime, layout) = (like.runtime(), like.layout());
    let (view, span) = (layout.view(), layout.view().span());
    let layout = View::new(view.shape(), view.strides(), view.offset().saturating_sub(span.start))?;
    let block = runtime.context().block(span.len() * like.dtype().size())?;
    runtime.from_block(block, like.dtype(), layout.into())
}

/// A new tensor for a launch to overwrite, and the same through a window of its own.
fn result_like(like: &Tensor) -> Result<[Tensor; 2]> {
    let (runtime, len) = (like.runtime(), like.block().len());
    // A launch would zero a bound block that has never been written. Nobody sees this one before that.
    let context = runtime.context();
    let unzeroed = context.is_host().then(|| context.written_block(len, |_| Some(()))).flatten();
    let root = unzeroed.map_or_else(|| context.block(len), Ok)?;
    let over = |block| runtime.from_block(block, like.dtype(), like.layout());
    Ok([over(root.clone())?, over(root.sub_block(0, len)?)?])
}

/// The ids of the blocks that the recording defines, and of the other roots that it writes.
fn survey(recording: &mut Recording) -> [AHashSet<u64>; 2] {
    let (graph, [mut defined, mut written]) = (&*recording.graph(), <[AHashSet<_>; 2]>::default());
    for node in graph.nodes().iter().filter(|node| !node.is_view()) {
        for block in node.outputs().iter().map(|&value| graph.block(value)) {
            if !node.is_effect() {
                defined.insert(block.id());
            } else if !defined.contains(&block.id()) {
                written.insert(block.root().0);
            }
        }
    }
    [defined, written]
}

/// Calls the function, and gives each result that can be bound a whole block of its own.
fn trace(runtime: &Runtime, function: &Py<PyAny>, given: Vec<Tensor>) -> Result<Vec<Output>> {
    let results = callback(|py| {
        let given = PyList::new(py, arrays(given))?;
        let places: AHashMap<_, _> = given.iter().map(|it| it.as_ptr()).zip(0..).collect();
        let results = function.bind(py).call1((given.to_tuple(),))?;
        let result = |it: Bound<'_, PyAny>| Ok((places.get(&it.as_ptr()).copied(), it.extract()?));
        results.try_iter()?.map(|it| result(it?)).collect::<PyResult<Vec<(_, Given)>>>()
    })?;
    let [mut unclaimed, _] = runtime.with_recording(|recording| Ok(survey(recording)))?;
    let output = |(place, Given(tensor)): (Option<usize>, Given)| {
        if let Some(place) = place {
            return Ok(Output::Argument(place));
        }
        let is_free = runtime.with_recording(|recording| {
            let value = recording.value(&tensor)?;
            Ok(recording.graph().layout(value).is_free())
        })?;
        if is_free {
            return Ok(Output::Free(tensor));
        }
        let is_whole = tensor.layout().view().is_contiguous()
            && tensor.len() * tensor.dtype().size() == tensor.block().len();
        let is_own = is_whole && unclaimed.remove(&tensor.block().id());
        Ok(Output::Bound { recorded: if is_own { tensor } else { tensor.copy()? }, last: None })
    };
    results.into_iter().map(output).collect()
}

/// Fails if Python still holds an array that the function made and did not return.
fn ensure_none_kept(py: Python<'_>, recording: &mut Recording, outputs: &[Output]) -> PyResult<()> {
    let mut holders: AHashMap<_, _> = survey(recording)[0].iter().map(|&id| (id, 1)).collect();
    for output in outputs {
        if let Output::Bound { recorded: tensor, .. } | Output::Free(tensor) = output {
            holders.entry(tensor.block().id()).and_modify(|count| *count += 1);
        }
    }
    let blocks = recording.graph().blocks();
    let any_kept =
        || blocks.iter().any(|it| holders.get(&it.id()).is_some_and(|&n| it.ref_count() > n));
    if any_kept() && py.import("gc")?.call_method0("collect").map(|_| any_kept())? {
        return Err(RecordingError::new_err(
            "a compiled function kept an array that it made, as `self.x = ...` does, and a replay runs \
             no Python to do that again; return it in tuples, lists or dicts, or write in place: `self.x[...] = ...`",
        ));
    }
    Ok(())
}

#[pymethods]
impl Replay {
    /// Records `function(arrays) -> arrays`. `free` has the shapes of the arguments with free axes by
    /// their positions, and `pinned` the positions of those that will always be these very arrays.
    #[new]
    fn new(
        py: Python<'_>,
        device: &Device,
        function: Py<PyAny>,
        arguments: Vec<Given>,
        free: std::collections::HashMap<usize, Vec<Bound<'_, PyAny>>>,
        pinned: std::collections::HashSet<usize>,
    ) -> Outcome<Self> {
        let (runtime, mut inputs, mut shapes) = (&device.0, Vec::new(), Vec::new());
        for (n, Given(argument)) in arguments.iter().enumerate() {
            let (found, own) = (argument.device(), runtime.device());
            if found != own {
                let text = format!("an argument is on {found}, and the function runs on {own}");
                return Err(ndkeel::Error::new(ndkeel::ErrorKind::DeviceMismatch, text).into());
            }
            let shape = free.get(&n).map_or(&[][..], |shape| shape);
            let dims = shape.iter().map(|it| it.extract().map(|Size(dim)| dim));
            let dims = dims.collect::<PyResult<Dims>>()?;
            inputs.push(if !shape.is_empty() {
                let parameter =
                    |it: &Bound<'_, PyAny>| it.cast::<Extent>().ok()?.get().parameter.clone();
                let len = dims.product().bounds().1 as usize;
                let room = work(py, runtime, || runtime.zeros([len], argument.dtype()))?;
                Input::Free {
                    room,
                    parameters: shape.iter().map(parameter).collect(),
                    is_written: false,
                }
            } else if pinned.contains(&n) {
                Input::Settled
            } else {
                Input::Bound { stand_in: stand_in(argument)?, bound: None, is_written: false }
            });
            shapes.push(dims);
        }
        let (mut recording, outputs) = capture(runtime, || {
            let given = inputs.iter().zip(&arguments).zip(&shapes).map(|it| match it {
                ((Input::Settled, argument), _) => Ok(argument.0.clone()),
                ((Input::Bound { stand_in, .. }, _), _) => Ok(stand_in.clone()),
                ((Input::Free { room, .. }, _), dims) => {
                    room.narrow(0, 0, dims.product())?.reshape(dims)
                }
            });
            trace(runtime, &function, given.collect::<Result<_>>()?)
        })?;
        ensure_none_kept(py, &mut recording, &outputs)?;

        let [defined, written] = survey(&mut recording);
        let outside = recording.graph().blocks().iter().filter(|it| !defined.contains(&it.id()));
        let mut captured: AHashMap<_, _> =
            outside.map(|it| (it.root().0, written.contains(&it.root().0))).collect();
        for input in &mut inputs {
            if let Input::Bound { stand_in: own, is_written, .. }
            | Input::Free { room: own, is_written, .. } = input
            {
                match captured.remove(&own.block().id()) {
                    Some(found) => *is_written = found,
                    None if matches!(input, Input::Bound { .. }) => *input = Input::Settled,
                    None => {}
                }
            }
        }
        let plan = Some(work(py, runtime, || recording.plan())?);
        let (runtime, has_effects) = (runtime.clone(), !written.is_empty());
        Ok(Self { runtime, plan, inputs, outputs, captured, has_effects, has_run: false })
    }

    /// The arguments that share written memory with another, or with what the function reaches by
    /// itself. They cannot be bound. Each is given as its position, its block's id and its offset.
    fn entangled(&self, arguments: Vec<Bound<'_, Array>>) -> Vec<(usize, u64, usize)> {
        let is_as_before = |(input, argument): (&Input, &Bound<'_, Array>)| match input {
            Input::Bound { bound, .. } => bound.as_ref().is_some_and(|bound| bound.is(argument)),
            _ => true,
        };
        if self.inputs.iter().zip(&arguments).all(is_as_before) {
            return Vec::new();
        }
        let bound = self.inputs.iter().zip(&arguments).enumerate().filter_map(|it| match it {
            (n, (Input::Bound { is_written, .. }, argument)) => {
                Some((n, &argument.get().0, *is_written))
            }
            _ => None,
        });
        let mut roots = AHashMap::with_capacity(arguments.len());
        for (_, tensor, is_written) in bound.clone() {
            let root = tensor.block().root().0;
            let own = || self.captured.get(&root).map_or((0, false), |&is_written| (1, is_written));
            let (users, any_writes) = roots.entry(root).or_insert_with(own);
            (*users, *any_writes) = (*users + 1, *any_writes | is_written);
        }
        let shared = bound.filter(|it| matches!(roots[&it.1.block().root().0], (2.., true)));
        shared.map(|(n, tensor, _)| (n, tensor.block().id(), *tensor.layout().offset())).collect()
    }

    /// Launches it on arguments like those that it was recorded for, and gives the results.
    fn run<'py>(&mut self, arguments: &Bound<'py, PyList>) -> Outcome<Bound<'py, PyList>> {
        let (py, Self { runtime, plan, inputs, outputs, has_run, .. }) = (arguments.py(), self);
        let plan = plan.as_ref().expect("it is taken only when dropped");
        let changed = changed(inputs, arguments)?;
        let mut needed = Vec::new();
        for (n, output) in outputs.iter_mut().enumerate() {
            if let Output::Bound { last, .. } = output {
                last.take_if(|last| is_held(last));
                needed.extend(last.is_none().then_some(n));
            }
        }
        let given: Vec<_> = changed.iter().map(|(n, it)| (&inputs[*n], &it.get().0)).collect();
        let (made, copies) = work(py, runtime, || {
            given.iter().try_for_each(|(input, tensor)| input.give(plan, tensor))?;
            let mut made = Vec::new();
            for &n in &needed {
                if let Output::Bound { recorded, .. } = &outputs[n] {
                    let [root, window] = result_like(recorded)?;
                    plan.bind(recorded, &root)?;
                    made.push(window);
                }
            }
            plan.launch()?;
            given.iter().try_for_each(|(input, tensor)| input.give_back(tensor))?;
            if !std::mem::replace(has_run, true) {
                free_recorded(inputs, outputs)?;
            }
            let free = outputs
                .iter()
                .filter_map(|it| if let Output::Free(it) = it { Some(it) } else { None });
            Ok((made, free.map(Tensor::copy).collect::<Result<Vec<_>>>()?))
        })?;
        for (n, argument) in changed {
            if let Input::Bound { bound, .. } = &mut inputs[n] {
                *bound = Some(argument.unbind());
            }
        }
        let (mut made, mut copies, results) =
            (made.into_iter(), copies.into_iter(), PyList::empty(py));
        for output in outputs {
            match output {
                Output::Argument(n) => results.append(arguments.get_item(*n)?)?,
                Output::Free(_) => results.append(copies.next().map(Array::of))?,
                Output::Bound { last: Some(last), .. } => results.append(&*last)?,
                Output::Bound { last, .. } => {
                    *last = made.next().map(|tensor| Py::new(py, Array::of(tensor))).transpose()?;
                    results.append(&*last)?;
                }
            }
        }
        Ok(results)
    }

    /// Each job with its wave and its kernel.
    fn explain(&self) -> Option<String> {
        self.plan.as_ref().map(Plan::to_string)
    }
}

/// The arguments that the plan does not have yet, by position. They count as unbound until a launch
/// has succeeded.
fn changed<'py>(
    inputs: &mut [Input],
    arguments: &Bound<'py, PyList>,
) -> PyResult<Vec<(usize, Bound<'py, Array>)>> {
    let mut changed = Vec::new();
    for (n, input) in inputs.iter_mut().enumerate() {
        let argument = arguments.get_item(n)?;
        match input {
            Input::Settled => continue,
            Input::Bound { bound: Some(bound), .. } if bound.is(&argument) => continue,
            Input::Bound { bound, .. } => *bound = None,
            Input::Free { .. } => {}
        }
        changed.push((n, argument.cast_into()?));
    }
    Ok(changed)
}

/// Whether anybody but the replay can see a result, or has made it a constant.
fn is_held(result: &Py<Array>) -> bool {
    let block = result.get().0.block();
    // SAFETY: the object is alive, and the caller has the GIL.
    let holders = unsafe { pyo3::ffi::Py_REFCNT(result.as_ptr()) };
    holders > 1 || block.ref_count() > 1 || block.is_frozen()
}

/// Once all have been replaced, the recorded tensors only name places, and need no memory.
fn free_recorded(inputs: &[Input], outputs: &[Output]) -> Result<()> {
    for input in inputs {
        if let Input::Bound { stand_in, .. } = input {
            stand_in.block().free()?;
        }
    }
    outputs.iter().try_for_each(|output| match output {
        Output::Bound { recorded, .. } => recorded.block().free(),
        _ => Ok(()),
    })
}

impl Input {
    fn give(&self, plan: &Plan, argument: &Tensor) -> Result<()> {
        match self {
            Self::Settled => Ok(()),
            Self::Bound { stand_in, .. } => plan.bind(stand_in, argument),
            Self::Free { room, parameters, .. } => {
                for (parameter, &extent) in parameters.iter().zip(argument.shape().iter()) {
                    parameter.iter().try_for_each(|parameter| parameter.set(extent))?;
                }
                start_of(room, argument)?.assign(argument)
            }
        }
    }

    fn give_back(&self, argument: &Tensor) -> Result<()> {
        match self {
            Self::Free { room, is_written: true, .. } => argument.assign(start_of(room, argument)?),
            _ => Ok(()),
        }
    }
}

fn start_of(room: &Tensor, like: &Tensor) -> Result<Tensor> {
    room.runtime().from_block(room.block().clone(), room.dtype(), Layout::contiguous(like.shape())?)
}
