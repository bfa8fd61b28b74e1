//! Recording a [`Stage`]: nodes are added until one needs values that only a launch can give.
//!
//! Where an op cannot follow a symbol, the recording starts again with narrower bounds for it, or with
//! none but its value. So a model that defeats the algebra is planned for each shape, and still runs.

use std::cell::Cell;

use ahash::{AHashMap, AHashSet};
use ndkeel::{Dim, Dims, Recording};
use ndkeel_core::{Result, Symbol, error};

use super::Program;
use super::evaluate::evaluate;
use super::history::{History, Symbols};
use super::stage::{Buffer, Form, Input, Stage};
use crate::Axis;
use crate::call::Call;
use crate::graph::{Graph, Id, Node};
use crate::ops::{Body, When};
use crate::symbols::Assumptions;
use crate::value::{Sizes, Value, is_shape_like};

/// After so many attempts a lower bound rises to half its value at once, as each layer without
/// padding would raise it a little more.
const PATIENT_ATTEMPTS: usize = 4;

/// After so many, no number is free.
const MOST_ATTEMPTS: usize = 32;

/// Why a node was not recorded.
enum Stop {
    /// It has to wait for a launch. If it is the first, it runs by itself.
    Cut,
    /// It needs the values of this input of the stage.
    Read(Id),
    /// It needs these symbols to have these bounds.
    Narrow(Vec<(Symbol, (i64, i64))>),
}

struct Tracer<'a> {
    program: &'a Program,
    /// What was computed before the stage.
    outer: &'a AHashMap<Id, Value>,
    history: &'a History,
    symbols: &'a mut Symbols,
    assume: Assumptions,
    values: AHashMap<Id, Value>,
    inputs: Vec<Input>,
    /// Each node, after an id that is below those of all its blocks.
    marks: Vec<(u64, Id)>,
}

pub(super) fn record(
    program: &Program,
    outer: &AHashMap<Id, Value>,
    history: &mut History,
    graph: &Graph,
    start: usize,
) -> Result<Stage> {
    let (mut symbols, mut attempts) = (Symbols::default(), 0);
    loop {
        let (assume, values, inputs, marks) = Default::default();
        let mut tracer = Tracer {
            program,
            outer,
            history,
            symbols: &mut symbols,
            assume,
            values,
            inputs,
            marks,
        };
        let (recording, outcome) = program.rt.capture(|| tracer.stretch(graph, start))?;
        match outcome.map(|(end, outputs)| tracer.finish(recording, end, outputs)) {
            Ok(Ok(stage)) => {
                symbols.remember(history);
                return Ok(stage);
            }
            // The bounds may have asked for more memory than the inputs do.
            Ok(Err(_)) if symbols.any_free() => symbols.all_fixed = true,
            Ok(Err(error)) => return Err(error),
            Err(Stop::Read(id)) => history.read.extend([id]),
            Err(Stop::Narrow(narrowed)) => {
                attempts += 1;
                symbols.all_fixed |= attempts == MOST_ATTEMPTS;
                for (symbol, (least, most)) in narrowed {
                    let jumps = attempts > PATIENT_ATTEMPTS && least > symbol.bounds().0;
                    symbols.narrow(
                        &symbol,
                        (if jumps { least.max(symbol.get() / 2) } else { least }, most),
                    )?;
                }
            }
            Err(Stop::Cut) => unreachable!("a cut ends the stretch"),
        }
    }
}

type Stretch = (usize, Vec<(Id, Value)>);

impl Tracer<'_> {
    /// Records nodes from `start`. Gives where it stopped, and the values that later nodes need.
    fn stretch(&mut self, graph: &Graph, start: usize) -> Result<Result<Stretch, Stop>> {
        let mut end = start;
        while let Some(node) = graph.nodes.get(end) {
            match self.node(node)? {
                None => end += 1,
                Some(Stop::Cut) => break,
                Some(stop) => return Ok(Err(stop)),
            }
        }
        let mut needed = AHashSet::new();
        graph.for_each_use(end, &mut |id| needed.extend([id]));
        let defined = graph.nodes[start..end].iter().flat_map(|node| node.outputs.iter().flatten());
        let outputs = defined
            .filter(|id| needed.contains(id))
            .map(|&id| Ok((id, self.detached(&self.values[&id])?)));
        Ok(Ok((end, outputs.collect::<Result<_>>()?)))
    }

    /// A copy of what is a view of an input, since a binding may take that input's place.
    fn detached(&self, value: &Value) -> Result<Value> {
        let mut buffers = self.inputs.iter().filter_map(|it| it.buffer.as_ref());
        Ok(match value {
            Value::Tensor(x) if buffers.any(|it| it.own.block() == x.block()) => {
                Value::Tensor(x.copy()?)
            }
            Value::Sequence(items) => Value::Sequence(
                items.iter().map(|it| self.detached(it)).collect::<Result<Vec<_>>>()?.into(),
            ),
            _ => value.clone(),
        })
    }

    fn node(&mut self, node: &Node) -> Result<Option<Stop>> {
        let is_if = node.op.name == "If";
        if node.op.when == When::BetweenPlans || matches!(node.op.body, Body::Control) && !is_if {
            return Ok(Some(Stop::Cut));
        }
        let Some(inputs) = self.all(node.inputs.iter().copied())? else {
            return Ok(Some(Stop::Cut));
        };
        let (rt, host, wanted) = (&self.program.rt, &self.program.host, Cell::new(None));
        self.marks.push((rt.context().block(0)?.id(), node.id));
        let call =
            Call { node, inputs: &inputs, rt, host, assume: &self.assume, wanted: Some(&wanted) };
        let outputs = match is_if.then(|| super::control::branch(&call)) {
            None => evaluate(call),
            Some(Err(error)) => Err(error),
            Some(Ok(name)) => {
                let branch = node.subgraph(name)?;
                for node in &branch.nodes {
                    if let Some(stop) = self.node(node)? {
                        return Ok(Some(stop));
                    }
                }
                let outputs = self.all(branch.outputs.iter().map(|it| Some(it.0)))?;
                outputs.ok_or_else(|| error!(Recording, "it passes a sequence on"))
            }
        };
        let Ok(outputs) = outputs else { return Ok(Some(self.remedy(&inputs, wanted.get()))) };
        self.values.extend(
            node.outputs.iter().zip(outputs).filter_map(|(id, value)| Some(((*id)?, value))),
        );
        Ok(None)
    }

    /// What to do about a node that failed. If the model is at fault, it ends up running by itself on
    /// plain tensors, and the error that it gives then is the one to show.
    fn remedy(&self, inputs: &[Value], wanted: Option<Id>) -> Stop {
        if let Some(narrowed) = self.assume.narrowed.take() {
            return Stop::Narrow(vec![narrowed]);
        }
        if let Some(id) = wanted {
            return if self.inputs.iter().any(|it| it.id == id) {
                Stop::Read(id)
            } else {
                Stop::Cut
            };
        }
        let mut fixed = Vec::new();
        for input in inputs {
            let dims = input
                .sizes()
                .map_or_else(|| input.extents().unwrap_or_default().to_vec(), |it| it.dims);
            dims.iter().for_each(|dim| {
                dim.for_each_symbol(&mut |it| fixed.push((it.clone(), (it.get(), it.get()))))
            });
        }
        if fixed.is_empty() { Stop::Cut } else { Stop::Narrow(fixed) }
    }

    /// Some values, unless one from before the stage is no tensor.
    fn all(&mut self, ids: impl Iterator<Item = Option<Id>>) -> Result<Option<Vec<Value>>> {
        ids.map(|id| id.map_or(Ok(Some(Value::Absent)), |id| self.get(id))).collect()
    }

    fn get(&mut self, id: Id) -> Result<Option<Value>> {
        if let Some(value) = self.values.get(&id).or(self.program.constants.get(&id)) {
            return Ok(Some(value.clone()));
        }
        let Some((outer, Ok(x))) = self.outer.get(&id).map(|it| (it, it.anywhere())) else {
            return Ok(None);
        };
        let Program { rt, host, graph, .. } = self.program;
        let is_read =
            self.history.read.contains(&id) || matches!(outer, Value::Known(_)) && is_shape_like(x);
        let form = rt.unrecorded(|| Form::of(x, is_read))?;
        let axes = graph.inputs.iter().find(|it| it.0 == id && !is_read).and_then(|it| it.1.axes());
        let dim = |(n, &value)| {
            let is_free = axes.is_some_and(|axes| matches!(axes[n], Axis::Free(_)));
            self.symbols.dim(self.history, (id, is_read, n), value, is_free)
        };
        let dims = form.numbers.iter().enumerate().map(dim).collect::<Result<Vec<Dim>>>()?;
        let buffer = (!is_read).then(|| Buffer::new(rt, form.dtype, &dims)).transpose()?;
        let value = match &buffer {
            Some(buffer) => {
                let shape = Dims::from(&dims[..]);
                Value::Tensor(buffer.own.narrow(0, 0, shape.product())?.reshape(shape)?)
            }
            None if dims.is_empty() => Value::known(rt.unrecorded(|| x.to(host))?)?,
            None => Value::of_sizes(
                host,
                Sizes { dtype: form.dtype, shape: x.shape(), dims: dims.clone() },
            )?,
        };
        self.inputs.push(Input { id, form, dims, buffer });
        self.values.insert(id, value.clone());
        Ok(Some(value))
    }

    fn finish(
        self,
        mut recording: Recording,
        end: usize,
        outputs: Vec<(Id, Value)>,
    ) -> Result<Stage> {
        let Self { assume, values, inputs, marks, .. } = self;
        // What nobody holds is an intermediate.
        drop(values);
        recording.simplify()?;
        let graph = &*recording.graph();
        let origin =
            |block: u64| marks[marks.partition_point(|it| it.0 < block).saturating_sub(1)].1;
        let jobs = graph.nodes().iter().filter(|it| !it.is_view());
        let origins = jobs.map(|it| origin(graph.block(it.outputs()[0]).id())).collect();
        Ok(Stage {
            plan: recording.plan()?,
            inputs,
            conditions: assume.conditions.into_inner(),
            outputs,
            end,
            origins,
        })
    }
}
