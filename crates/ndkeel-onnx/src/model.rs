//! A model that is ready to run, and its outputs.

use std::fmt;
use std::ops::Index;
use std::path::Path;

use ahash::AHashMap;
use ndkeel::{Runtime, Tensor};
use ndkeel_core::{Result, ensure, error};
use parking_lot::Mutex;

use crate::graph::{Attribute, Graph, Id};
use crate::run::{Machine, Plans, Program, Watch, fold, training};
use crate::value::Value;
use crate::{ModelFile, NodeTime, Port};

/// An ONNX model on one runtime. Any thread may run it, and runs wait for each other.
pub struct Model {
    program: Program,
    plans: Mutex<Plans>,
    weights: Vec<(String, Tensor)>,
}

/// What a run gave, in the model's order. `outputs["name"]` panics if there is none of that name.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Model {
    /// Reads and loads a file.
    pub fn open(rt: &Runtime, path: impl AsRef<Path>) -> Result<Self> {
        Self::load(rt, ModelFile::open(path)?)
    }

    /// Reads and loads a file that is already in memory.
    pub fn from_bytes(rt: &Runtime, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::load(rt, ModelFile::from_bytes(bytes)?)
    }

    /// Loads a file's weights and folds its constants. If it cannot run, the error lists every reason.
    pub fn load(rt: &Runtime, file: ModelFile) -> Result<Self> {
        Self::trainable(rt, file, |_| false)
    }

    /// The same, but the [weights](Self::weights) whose names are `chosen` can be written, and every
    /// run sees their latest values. A weight is an initializer of floats with at least one axis, other
    /// than a batch norm's statistics and the scales of resizing and quantising.
    pub fn trainable(
        rt: &Runtime,
        mut file: ModelFile,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let missing = file.unsupported().collect::<Vec<_>>().join(", ");
        let label = file.label.clone();
        ensure!(missing.is_empty(), Unsupported, "{label}: ndkeel does not have {missing}");
        let host = if rt.context().is_host() { rt.clone() } else { Runtime::cpu()? };
        let weights = training::take_weights(&mut file, [rt, &host], &chosen);
        let weights = weights.map_err(|it| it.context(&label))?;
        let ModelFile { source, mut graph, constants, .. } = file;
        let mut constants =
            fold::fold(&host, source, constants, &mut graph).map_err(|it| it.context(label))?;
        constants.extend(weights.iter().map(|it| (it.0, Value::Tensor(it.2.clone()))));
        Ok(Self {
            program: Program { rt: rt.clone(), host, graph, constants },
            plans: Mutex::default(),
            weights: weights.into_iter().map(|it| (it.1, it.2)).collect(),
        })
    }

    /// Those that were chosen for [training](Self::trainable), by name and in the file's order.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.weights.iter().map(|it| (&*it.0, &it.1))
    }

    /// Calls its ops as a function of yours would, so that they join your recording and have gradients.
    /// The inputs have fixed extents. It refuses a loop, and in a recording a size that depends on values.
    pub fn forward(&self, inputs: &[(&str, &Tensor)]) -> Result<Outputs> {
        let Program { rt, graph, .. } = &self.program;
        let mut values = graph.inputs.iter().map(|it| it.0).zip(self.ordered(inputs)?).collect();
        let values = training::forward(&self.program, graph, &mut values)?;
        let named = |(port, value): (&Port, Value)| Ok((port.name().into(), value.tensor(rt)?));
        self.outputs().zip(values).map(named).collect::<Result<_>>().map(Outputs)
    }

    /// What it takes.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &Port> {
        self.program.graph.inputs.iter().map(|it| &it.1)
    }

    /// What it gives.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Port> {
        self.program.graph.outputs.iter().map(|it| &it.1)
    }

    /// Runs it on a tensor of its runtime for each input. The outputs are the caller's to keep.
    ///
    /// The first run records a plan, which serves free axes up to the extents that it saw. An input
    /// that passes them gets a plan with room to spare.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Outputs> {
        self.watched(inputs, Watch::Nothing)
    }

    /// Runs it, and describes each plan that the run launched.
    pub fn explain(&self, inputs: &[(&str, &Tensor)]) -> Result<String> {
        let mut plans = Vec::new();
        self.watched(inputs, Watch::Plans(&mut plans))?;
        Ok(plans.into_iter().map(|it| it.1).collect::<Vec<_>>().join("\n"))
    }

    /// Runs it one job at a time, and gives the time of each node that has any, slowest first.
    pub fn profile(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<NodeTime>> {
        let (mut times, mut rows) = (AHashMap::new(), Vec::new());
        self.watched(inputs, Watch::Times(&mut times))?;
        named(&self.program.graph, &mut times, &mut rows);
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        Ok(rows)
    }

    /// How many plans it has recorded. If that grows with every run, each run pays for planning.
    pub fn plans_recorded(&self) -> usize {
        self.plans.lock().recorded
    }

    fn watched(&self, inputs: &[(&str, &Tensor)], watch: Watch<'_>) -> Result<Outputs> {
        let (Program { rt, graph, .. }, inputs) = (&self.program, self.ordered(inputs)?);
        let plans = &mut *self.plans.lock();
        let values = Machine::new(&self.program, plans, watch).graph(graph, inputs)?;
        let own =
            |(port, value): (&Port, Value)| Ok((port.name().into(), value.tensor(rt)?.copy()?));
        self.outputs().zip(values).map(own).collect::<Result<_>>().map(Outputs)
    }

    fn ordered(&self, given: &[(&str, &Tensor)]) -> Result<Vec<Value>> {
        let refuse = |problem: String| {
            let ports: String = self.inputs().map(|port| format!("\n  {port}")).collect();
            error!(Argument, "{problem}; the model's inputs are:{ports}")
        };
        for (n, (name, _)) in given.iter().enumerate() {
            ensure!(
                given[..n].iter().all(|it| it.0 != *name),
                Argument,
                "the input {name} is given twice"
            );
            self.inputs()
                .find(|it| it.name() == *name)
                .ok_or_else(|| refuse(format!("there is no input {name}")))?;
        }
        let find = |port: &Port| given.iter().find(|it| it.0 == port.name()).map(|it| it.1);
        let missing: Vec<_> =
            self.inputs().filter(|it| find(it).is_none()).map(Port::name).collect();
        let value = |port| {
            let x = find(port).ok_or_else(|| refuse(format!("missing {}", missing.join(", "))))?;
            ensure!(
                *x.runtime() == self.program.rt,
                DeviceMismatch,
                "the input {port} is of another runtime"
            );
            port.check(x)?;
            x.runtime().from_block(x.block().clone(), x.dtype(), x.layout()).map(Value::Tensor)
        };
        self.inputs().map(value).collect()
    }
}

fn named(graph: &Graph, times: &mut AHashMap<Id, NodeTime>, rows: &mut Vec<NodeTime>) {
    for node in &graph.nodes {
        rows.extend(times.remove(&node.id).map(|row| NodeTime {
            name: node.name.clone(),
            operator: node.op.name,
            ..row
        }));
        for (_, attribute) in &node.attributes {
            if let Attribute::Graph(graph) = attribute {
                named(graph, times, rows);
            }
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} nodes on {})", self.program.graph.nodes.len(), self.program.rt.device())
    }
}

impl Outputs {
    /// The output of a name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let names = || self.iter().map(|it| it.0).collect::<Vec<_>>().join(", ");
        let found = self.iter().find(|it| it.0 == name).map(|it| it.1);
        found.ok_or_else(|| {
            error!(NotFound, "there is no output {name}; the model gives {}", names())
        })
    }

    /// Each name with its tensor.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|it| (&*it.0, &it.1))
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}
