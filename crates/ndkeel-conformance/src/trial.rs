//! Runs the table's cases in each of the ways in which a user can make a call.

use std::fmt;

use ndkeel::memory::GeneratorState;
use ndkeel::ops::Family;
use ndkeel::{Op, Runtime};

use crate::cases;
use crate::device::{Placed, Placer, download};
use crate::draw::{Draw, Fill};
use crate::operand::{Arg, Operand, keywords};
use crate::reference::Array;
use crate::suite::{Outcome, Suite};

/// Where the result goes.
enum Target {
    Fresh,
    Given(Operand),
    /// Over the tensor with this number among the arguments.
    Input(usize),
}

struct Trial {
    op: Op,
    draw: Draw,
    want: Array,
    target: Target,
    recorded: bool,
    frozen: bool,
}

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options, precision) = (suite.rt, suite.options, suite.precision);
    for &op in &options.ops {
        let Some(row) = cases::find(op) else {
            suite.fail(Some(op), op.to_string(), "the suite has no reference for this op".into());
            continue;
        };
        for dtype in op.dtypes().iter().filter(|&dtype| options.covers(op, dtype)) {
            for n in 0..options.cases {
                suite.case((Some(op), dtype), format_args!("#{n}"), |dice| {
                    // Each dtype starts at another way, so that a few cases still try them all.
                    let way = n + usize::from(dtype.code());
                    let mut draw = Draw::new(dice, dtype, precision, !way.is_multiple_of(5));
                    let trial = Trial::new(op, row(&mut draw), draw, way);
                    trial.run(rt).map_err(|error| format!("{trial}\n{error}").into())
                });
            }
        }
    }
}

impl Trial {
    fn new(op: Op, want: Array, mut draw: Draw, way: usize) -> Self {
        // The runtime has to cope with any overlap, so every op is tried over an input that fits.
        let tensors = draw.args.iter().filter_map(|(_, arg)| match arg {
            Arg::Tensor(operand) => Some(operand),
            _ => None,
        });
        let fits = |it: &Operand| (it.base.dtype, &it.places.shape) == (want.dtype, &want.shape);
        let inputs: Vec<_> =
            tensors.enumerate().filter(|it| fits(it.1) && !it.1.repeats()).map(|it| it.0).collect();
        let target = match way % 3 {
            _ if op.family() == Family::Aggregate => Target::Input(0),
            0 => Target::Fresh,
            1 if op.updates() > 0 => Target::Input(0),
            1 if !inputs.is_empty() => Target::Input(draw.pick(&inputs)),
            _ => {
                let old = draw.values(want.dtype, &want.shape, Fill::Special);
                Target::Given(draw.hide(&old, false))
            }
        };
        let frozen = !matches!(target, Target::Input(_)) && draw.chance(0.3);
        Self { op, draw, want, target, recorded: way % 2 == 1, frozen }
    }

    fn run(&self, rt: &Runtime) -> Outcome {
        let mut placer = Placer::new(rt);
        let keywords = placer.keywords(&self.draw.args, self.frozen)?;
        let written = match &self.target {
            Target::Fresh => None,
            Target::Given(operand) => {
                placer.place(operand, false).map(|_| Some(placer.placed.len() - 1))?
            }
            Target::Input(n) => Some(*n),
        };
        let call = || match written.map(|n| &placer.placed[n].view) {
            Some(out) => rt.call_into(out, self.op.name(), &[], &keywords).map(|()| out.clone()),
            None => rt.call(self.op.name(), &[], &keywords),
        };
        let state = GeneratorState::new(self.draw.stream.seed, self.draw.stream.number);
        let generator = rt.context().generator();
        generator.restore(state);
        let result = if self.recorded {
            let (plan, result) = rt.record(call)?;
            plan.launch()?;
            // A second launch finds what the first left in the output and in any scratch memory.
            if !matches!(self.target, Target::Input(_)) {
                generator.restore(state);
                plan.launch()?;
            }
            result
        } else {
            call()?
        };
        self.draw.precision.compare(&download(&result)?, &self.want)?;

        for (n, Placed { operand, base, .. }) in placer.placed.iter().enumerate() {
            let also = n.checked_sub(1).and_then(|n| self.draw.also.get(n));
            let values = if written == Some(n) { Some(&self.want) } else { also };
            let want = values.map_or(operand.base.clone(), |values| operand.base_with(values));
            let compared = self.draw.precision.compare(&download(base)?, &want);
            compared.map_err(|error| format!("in the memory of tensor {n}: {error}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.op, keywords(&self.draw.args))?;
        match &self.target {
            Target::Fresh => {}
            Target::Given(out) => write!(f, " into {out}")?,
            Target::Input(n) => write!(f, " in place of tensor {n}")?,
        }
        f.write_str(if self.frozen { ", of constants" } else { "" })?;
        f.write_str(if self.recorded { ", recorded" } else { ", eager" })
    }
}
