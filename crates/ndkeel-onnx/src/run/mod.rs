//! Running a graph as a row of plans, with the nodes that no plan can hold between them.
//!
//! Most models are one [`Stage`]. A stage starts at some node, and that *site* keeps the few plans that
//! have been recorded from it.

mod control;
mod evaluate;
mod expansions;
pub(crate) mod fold;
mod history;
mod qdq;
mod sizes;
mod stage;
mod trace;
pub(crate) mod training;

use std::borrow::Cow;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use ndkeel::Runtime;
use ndkeel_core::{Result, ensure, error};

use self::history::History;
use self::stage::{Form, Input, Stage};
use crate::call::Call;
use crate::graph::{Graph, Id, Node};
use crate::ops::{Body, When};
use crate::symbols::Assumptions;
use crate::value::Value;

/// The most plans that a site keeps, each with its memory. The one that was used longest ago goes.
const MOST_PLANS: usize = 8;

/// A loaded model.
pub(crate) struct Program {
    pub rt: Runtime,
    /// Where constants are kept and folded.
    pub host: Runtime,
    pub graph: Graph,
    pub constants: fold::Constants,
}

/// What runs leave behind for later ones.
#[derive(Default)]
pub(crate) struct Plans {
    sites: AHashMap<Id, Site>,
    pub recorded: usize,
}

#[derive(Default)]
struct Site {
    history: History,
    /// The latest first.
    stages: Vec<Stage>,
}

/// What to find out about a run, besides its outputs.
pub(crate) enum Watch<'a> {
    Nothing,
    Plans(&'a mut Vec<(Id, String)>),
    Times(&'a mut AHashMap<Id, NodeTime>),
}

/// The time of one node. Nodes that were fused or rewritten into one job count under the last of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeTime {
    /// The node's name, or else that of its first output.
    pub name: String,
    /// Its operator.
    pub operator: &'static str,
    /// The ops of its jobs, each once. There are none if it ran between plans.
    pub ops: Vec<&'static str>,
    /// Their time, over all rounds of any loop.
    pub time: Duration,
}

/// One run.
pub(crate) struct Machine<'a> {
    program: &'a Program,
    plans: &'a mut Plans,
    watch: Watch<'a>,
    values: AHashMap<Id, Value>,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(program: &'a Program, plans: &'a mut Plans, watch: Watch<'a>) -> Self {
        Self { program, plans, watch, values: AHashMap::new() }
    }

    /// The outputs last until the graph runs again.
    pub(crate) fn graph(&mut self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        ensure!(
            inputs.len() == graph.inputs.len(),
            Format,
            "its body takes {} inputs",
            graph.inputs.len()
        );
        self.values.extend(graph.inputs.iter().map(|it| it.0).zip(inputs));
        let mut at = 0;
        while let Some(node) = graph.nodes.get(at) {
            let end = if node.op.when == When::BetweenPlans { at } else { self.stage(graph, at)? };
            if end == at {
                self.alone(node).map_err(|error| error.context(node))?;
            }
            at = end.max(at + 1);
        }
        graph.outputs.iter().map(|it| self.get(Some(it.0))).collect()
    }

    fn get(&self, id: Option<Id>) -> Result<Value> {
        let Some(id) = id else { return Ok(Value::Absent) };
        let value = self.values.get(&id).or(self.program.constants.get(&id));
        value.cloned().ok_or_else(|| error!(Format, "a constant has no value"))
    }

    /// Launches a plan for the nodes from `start`, and says where it ended.
    fn stage(&mut self, graph: &Graph, start: usize) -> Result<usize> {
        let (Program { rt, host, .. }, first) = (self.program, &graph.nodes[start]);
        let Site { history, stages } = self.plans.sites.entry(first.id).or_default();
        let given = |input: &Input| {
            let x = self.values.get(&input.id).and_then(|it| it.anywhere().ok());
            x.map(|x| Form::of(x, input.form.is_read()).map(Cow::Owned)).transpose()
        };
        let verdicts = stages.iter().map(|it| it.accepts(given));
        match verdicts.enumerate().find(|it| it.1 != Ok(false)) {
            Some((found, verdict)) => verdict.map(|_| stages[..=found].rotate_right(1))?,
            None => {
                stages.truncate(MOST_PLANS - 1);
                let new = trace::record(self.program, &self.values, history, graph, start)?;
                stages.retain(|old| {
                    let form = |input: &Input| {
                        Ok(old
                            .inputs
                            .iter()
                            .find(|it| it.id == input.id)
                            .map(|it| Cow::Borrowed(&it.form)))
                    };
                    new.accepts(form) != Ok(true)
                });
                stages.insert(0, new);
                self.plans.recorded += 1;
                ensure!(
                    stages[0].accepts(given)?,
                    Recording,
                    "{first}: the plan refuses its own inputs"
                );
            }
        }
        let stage = &mut stages[0];
        stage.fill(rt, &self.values)?;
        match &mut self.watch {
            Watch::Times(times) => {
                for (op, job, time) in stage.plan.time_jobs()? {
                    let row = times.entry(stage.origins[job]).or_default();
                    row.ops.extend(Some(op.name()).filter(|it| !row.ops.contains(it)));
                    row.time += time;
                }
            }
            Watch::Plans(plans) if stage.end > start && plans.iter().all(|it| it.0 != first.id) => {
                plans.push((
                    first.id,
                    format!("{} nodes from {first}:\n{}", stage.end - start, stage.plan),
                ));
                stage.plan.launch()?;
            }
            _ => stage.plan.launch()?,
        }
        for (id, value) in &stage.outputs {
            self.values.insert(*id, stage::settled(host, value)?);
        }
        Ok(stage.end)
    }

    /// Runs a node at once, on tensors that have their values.
    fn alone(&mut self, node: &Node) -> Result<()> {
        let inputs = node.inputs.iter().map(|&id| self.get(id)).collect::<Result<Vec<_>>>()?;
        let (Program { rt, host, .. }, began) = (self.program, Instant::now());
        let call =
            Call { node, inputs: &inputs, rt, host, assume: &Assumptions::default(), wanted: None };
        let is_control = matches!(node.op.body, Body::Control);
        let outputs = if is_control { self.control(&call)? } else { evaluate::evaluate(call)? };
        self.values.extend(
            node.outputs.iter().zip(outputs).filter_map(|(id, value)| Some(((*id)?, value))),
        );
        match &mut self.watch {
            Watch::Times(times) if !is_control => {
                rt.synchronize()?;
                times.entry(node.id).or_default().time += began.elapsed();
            }
            Watch::Plans(plans) if plans.iter().all(|it| it.0 != node.id) => {
                plans.push((node.id, format!("{node} runs between plans")));
            }
            _ => {}
        }
        Ok(())
    }
}
