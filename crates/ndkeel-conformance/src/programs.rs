//! A launch equals running the jobs in order, whatever they alias.
//!
//! A random program reads and writes overlapping views of a few tensors, so the planner has chains
//! to fuse, waves to find, results to drop and hazards to respect. It runs one job at a time and as
//! a plan, twice each. In every other program the views follow three parameters, which change
//! between the two. On the CPU's own kernels the bits must be equal.

use ndkeel::{DType, Dim, Engine, Integer, Op, Result, Runtime, Tensor, Value};

use crate::compare::Precision;
use crate::device::{download, upload};
use crate::dice::Dice;
use crate::reference::{Array, Num, Real};
use crate::suite::{Outcome, Suite};

/// Ops that are continuous and magnify no error much, with their numbers of operands. So a device
/// that rounds differently in a plan stays near its eager self.
const STEPS: [(Op, usize); 22] = [
    (Op::ADD, 2),
    (Op::SUBTRACT, 2),
    (Op::MULTIPLY, 2),
    (Op::MAXIMUM, 2),
    (Op::BITWISE_XOR, 2),
    (Op::LOGICAL_XOR, 2),
    (Op::LOGICAL_OR, 2),
    (Op::LOGICAL_NOT, 1),
    (Op::AXPY, 3),
    (Op::CLIP, 3),
    (Op::WHERE, 2),
    (Op::NEGATIVE, 1),
    (Op::RELU, 1),
    (Op::TANH, 1),
    (Op::SIGMOID, 1),
    (Op::COPY, 1),
    (Op::TRIL, 1),
    (Op::MAX, 1),
    (Op::SOFTMAX, 1),
    (Op::SORT, 1),
    (Op::MATMUL, 2),
    (Op::RANDOM_UNIFORM, 0),
];

/// The number of tensors that a program starts with.
const TENSORS: usize = 4;
/// The steps of error that a device may gather over a program, relative to its largest value.
const DRIFT: f64 = 64.0;

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options, precision) = (suite.rt, suite.options, suite.precision);
    for &dtype in &options.dtypes {
        let usable =
            |op: Op| (op == Op::WHERE || op.dtypes().contains(dtype)) && options.ops.contains(&op);
        let steps: Vec<_> = STEPS.into_iter().filter(|step| usable(step.0)).collect();
        for n in (0..options.cases).filter(|_| !steps.is_empty()) {
            suite.case((None, dtype), format_args!("#{n}"), |dice| {
                compare(rt, precision, dtype, &steps, n % 2 == 1, dice)
            });
        }
    }
}

fn compare(
    rt: &Runtime,
    precision: Precision,
    dtype: DType,
    steps: &[(Op, usize)],
    free: bool,
    mut dice: Dice,
) -> Outcome {
    let side = dice.pick(&[4, 4, 6, 6, 10, 10, 18, 18, 40, 140]);
    let reach = if dtype.is_float() { 1.0 } else { 100.0 };
    let element = |dice: &mut Dice| match dtype {
        DType::Bool => Num::from(dice.flip()),
        _ => dice.real(-reach, reach).into(),
    };
    let start = [(); TENSORS].map(|()| Array::build(dtype, &[side, side], |_| element(&mut dice)));
    let mask = &upload(rt, &Array::build(DType::Bool, &[side, side], |_| dice.flip()))?;
    let small = |_: &[usize]| dice.real(-2.0, 2.0) / side as f64;
    let factors = &upload(rt, &Array::build(dtype, &[side, side], small))?;
    let (seed, helped) = (dice.word(), helper_runs(rt));
    let parameters = [rt.integer(1..=side / 2)?, rt.integer(1..=side / 2)?, rt.integer(0..=side)?];
    let points = [(); 2].map(|()| {
        let [a, b] = [(); 2].map(|()| dice.count(1..=side / 2));
        [a, b, dice.count(0..=side - 2 * (a.max(b)))]
    });
    let set = |point: [usize; 3]| parameters.iter().zip(point).try_for_each(|(it, at)| it.set(at));
    let parameters = free.then_some(&parameters);
    let program = || -> Result<Program<'_>> {
        let tensors = start
            .iter()
            .map(|array| Ok((upload(rt, array)?, side.into())))
            .collect::<Result<_>>()?;
        rt.seed(seed);
        Ok(Program {
            rt,
            steps,
            parameters,
            tensors,
            mask,
            factors,
            dice: dice.clone(),
            text: Vec::new(),
        })
    };

    let mut eager = program()?;
    set(points[0])?;
    eager.clone().run()?;
    set(points[1])?;
    let want = eager.run()?;
    let (plan, got) = program().and_then(|mut program| rt.record(|| program.run()))?;
    points.into_iter().try_for_each(|point| set(point).and_then(|()| plan.launch()))?;

    let exact =
        rt.device().engine() == Engine::Cpu && helper_runs(rt) == helped || !dtype.is_float();
    let wanted = want.iter().map(download).collect::<Result<Vec<_>>>()?;
    let largest =
        wanted.iter().flat_map(|it| &it.data).map(|x| x.value().abs()).fold(1.0, f64::max);
    // Half precision may round the other way at any step.
    let unit = if dtype.size() == 2 { 1.0 / 512.0 } else { precision.unit(dtype) };
    let room = Real::exact(largest, if exact { 0.0 } else { unit * DRIFT }).rounded().keep(|_| 0.0);
    for (n, (got, want)) in got.iter().zip(&wanted).enumerate() {
        let near = |index: &[usize]| match want.at(index) {
            Num::Real(x) => Num::Real(room.keep(|_| x.value)),
            int => int,
        };
        let compared = precision.compare(&download(got)?, &Array::build(dtype, &want.shape, near));
        let text = || eager.text.join("\n");
        compared.map_err(|error| {
            format!("{}\nresult {n} at {points:?}, batched against eager: {error}", text())
        })?;
    }
    Ok(())
}

fn helper_runs(rt: &Runtime) -> u64 {
    rt.helpers().stats().iter().map(|stats| stats.ran).sum()
}

/// A tensor with the text that made it.
type Named = (Tensor, String);

/// Makes its calls as it draws them, so equal dice give equal programs.
#[derive(Clone)]
struct Program<'a> {
    rt: &'a Runtime,
    steps: &'a [(Op, usize)],
    /// Two sizes and a position.
    parameters: Option<&'a [Integer; 3]>,
    /// Square tensors, with their sides.
    tensors: Vec<(Tensor, Dim)>,
    mask: &'a Tensor,
    /// Numbers small enough that repeated products with them do not grow.
    factors: &'a Tensor,
    dice: Dice,
    text: Vec<String>,
}

impl Program<'_> {
    /// Gives the tensors that it started with, and some of its results. The rest are intermediates.
    fn run(&mut self) -> Result<Vec<Tensor>> {
        let side = self.mask.shape()[0];
        let sizes = match self.parameters {
            Some([a, b, _]) => [a.into(), (a + b + 1) / 2, a + b, (side / 2).into()],
            None => [side, side / 2, side / 2, self.dice.count(1..=side)].map(Dim::from),
        };
        let mut size = self.dice.pick(&sizes);
        for _ in 0..self.dice.count(4..=24) {
            size = if self.dice.chance(0.2) { self.dice.pick(&sizes) } else { size };
            self.step(&size)?;
        }
        let (tensors, dice) = (std::mem::take(&mut self.tensors).into_iter(), &mut self.dice);
        Ok(tensors
            .enumerate()
            .filter(|it| it.0 < TENSORS || dice.chance(0.25))
            .map(|it| it.1.0)
            .collect())
    }

    /// A square view of one of the tensors. The latest whole one is the likeliest, which makes chains.
    fn square(&mut self, size: &Dim) -> Result<Named> {
        let holds = |side: &Dim, size: Dim| (side - size).bounds().0 >= 0;
        let large: Vec<_> =
            (0..self.tensors.len()).filter(|&n| holds(&self.tensors[n].1, size.clone())).collect();
        let n = if self.dice.chance(0.4) { large[large.len() - 1] } else { self.dice.pick(&large) };
        let ((mut view, side), mut parts) = (self.tensors[n].clone(), Vec::new());
        if self.dice.chance(0.15) {
            let view = view.reshape([-1])?.narrow(0, 0, size * size)?.reshape((size, size))?;
            return Ok((view, format!("t{n}.flat[:({size})**2]")));
        }
        for axis in 0..2 {
            let step = if holds(&side, size * 2) && self.dice.chance(0.2) { 2 } else { 1 };
            let len = (size - 1) * step + 1;
            let spare = &side - &len;
            let anywhere = self.dice.count(0..=spare.bounds().0 as usize).into();
            let mut start = self.dice.pick(&[0.into(), spare, anywhere]);
            // No bound of one parameter says that this fits, so each launch has to check it.
            if let Some([.., position]) =
                self.parameters.filter(|_| n < TENSORS && len.fixed().is_none())
            {
                start = self.dice.pick(&[start, position.into()]);
            }
            view = view.narrow(axis, &start, &len)?.slice(axis, None, None, step)?;
            parts.push(format!("{start}:{}:{step}", &start + len));
        }
        let text = format!("t{n}[{}]", parts.join(", "));
        Ok(match self.dice.below(10) {
            0 => (view.t()?, text + ".T"),
            1 => (view.flip(0)?, text + "[::-1]"),
            _ => (view, text),
        })
    }

    fn step(&mut self, size: &Dim) -> Result<()> {
        let ((op, arity), dtype) = (self.dice.pick(self.steps), self.tensors[0].0.dtype());
        let mut inputs = (0..arity).map(|_| self.square(size)).collect::<Result<Vec<_>>>()?;
        let mut out = match self.dice.below(5) {
            0 if arity > 0 => Some(self.dice.pick(&inputs)),
            1 => Some(self.square(size)?),
            _ => None,
        };
        let mut keywords: Vec<(&str, Value)> = Vec::new();
        let corner = |x: &Tensor| x.narrow(0, 0, size)?.narrow(1, 0, size);
        match op {
            Op::WHERE => inputs.insert(0, (corner(self.mask)?, "mask".into())),
            Op::RANDOM_UNIFORM => {
                keywords =
                    vec![("shape", [size.clone(), size.clone()].into()), ("dtype", dtype.into())]
            }
            Op::MAX => {
                (keywords, out) = (vec![("axis", 1.into()), ("keepdims", true.into())], None)
            }
            Op::MULTIPLY | Op::AXPY | Op::MATMUL if dtype.is_float() => {
                inputs[0] = (corner(self.factors)?, "factors".into())
            }
            Op::ADD if self.dice.chance(0.3) => {
                inputs[1] = (inputs[1].0.narrow(0, 0, 1)?, format!("{}[:1]", inputs[1].1))
            }
            _ => {}
        }
        let (args, names): (Vec<Value>, Vec<_>) =
            inputs.into_iter().map(|it| (it.0.into(), it.1)).unzip();
        let target = out.as_ref().map_or(format!("t{}", self.tensors.len()), |out| out.1.clone());
        self.text.push(format!("{target} = {op}({})", names.join(", ")));
        if let Some((out, _)) = out {
            return self.rt.call_into(&out, op.name(), &args, &keywords);
        }
        let result = self.rt.call(op.name(), &args, &keywords)?;
        let result =
            if op == Op::MAX { result.broadcast_to((size, size))?.copy()? } else { result };
        self.tensors.push((result, size.clone()));
        Ok(())
    }
}
