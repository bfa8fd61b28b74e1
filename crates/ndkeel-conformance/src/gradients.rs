//! Checks each op's gradient, and the gradient of that, against finite differences in float64.
//!
//! The calls are the table's, with other values. A gradient is taken of the memory behind each
//! operand, so it passes through the same views, and must be zero where they do not reach.

use ndkeel::DType::{F32, F64};
use ndkeel::{DType, Op, Result, Runtime, Tensor, ops::Family};
use ndkeel_grad::grad;

use crate::device::{Placer, upload};
use crate::dice::Dice;
use crate::draw::Draw;
use crate::operand::{Arg, Args, keywords};
use crate::reference::Array;
use crate::suite::{Outcome, Suite};
use crate::{cases, compare::Precision};

/// A call is drawn again, from the next of these, until it is finite and away from any kink.
const DOMAINS: [(f64, f64); 4] = [(-4.0, 4.0), (-0.9, 0.9), (0.3, 2.0), (1.1, 3.0)];
const DRAWS: usize = 60;

const STEP: f64 = 1e-6;
const MOST_ELEMENTS: usize = 5000;

/// Of the sum of a slope's terms, and in float32 of the largest gradient.
const TOLERANCES: [f64; 2] = [1e-6, 2e-3];

pub(crate) fn run(suite: &mut Suite<'_>) {
    let (rt, options) = (suite.rt, suite.options);
    for &op in options.ops.iter().filter(|&&op| options.covers(op, F64)) {
        let is_constant = matches!(op.family(), Family::Creation | Family::Aggregate);
        if is_constant || !(0..DRAWS as u64).any(|n| draw(op, Dice::new(n, "")).is_some()) {
            continue;
        }
        for n in 0..options.cases.div_ceil(6) {
            suite.case((Some(op), F64), format_args!("gradient #{n}"), |mut dice| {
                for domain in DOMAINS.into_iter().cycle().skip(n % 3).take(DRAWS) {
                    let Some((args, shape)) = draw(op, Dice::new(dice.word(), "")) else {
                        continue;
                    };
                    let call = Call::new(rt, (op, args), &shape, domain, &mut dice)?;
                    let name = || format!("{op}({}) in {domain:?}", keywords(&call.args));
                    if call.check().map_err(|error| format!("{}\n{error}", name()))? {
                        return Ok(());
                    }
                }
                Err("none of its calls was smooth".into())
            });
        }
    }
}

/// The arguments of a small call from floats to floats, and its result's shape.
fn draw(op: Op, dice: Dice) -> Option<(Args, Vec<usize>)> {
    // The dtype of `where` is that of its condition.
    let dtype = [F64, DType::Bool].into_iter().find(|&it| op.dtypes().contains(it))?;
    let mut draw = Draw::new(dice, dtype, Precision::of(ndkeel::Engine::Cpu), true);
    let want = cases::find(op)?(&mut draw);
    let all = bases(&draw.args);
    let is_small = all.iter().chain([&&want]).all(|it| it.data.len() <= MOST_ELEMENTS);
    let has_floats = want.dtype.is_float() && all.iter().any(|it| it.dtype.is_float());
    (is_small && has_floats).then_some((draw.args, want.shape))
}

fn bases(args: &Args) -> Vec<&Array> {
    fn of(arg: &Arg) -> Vec<&Array> {
        match arg {
            Arg::Tensor(operand) => vec![&operand.base],
            Arg::List(items) => items.iter().flat_map(of).collect(),
            _ => Vec::new(),
        }
    }
    args.iter().flat_map(|(_, arg)| of(arg)).collect()
}

struct Call {
    op: Op,
    args: Args,
    /// The memory of each operand, with the direction in which a float one is moved.
    bases: Vec<(Tensor, Option<Tensor>)>,
    /// One for each element of the result.
    phases: Tensor,
}

impl Call {
    fn new(
        rt: &Runtime,
        (op, args): (Op, Args),
        shape: &[usize],
        domain: (f64, f64),
        dice: &mut Dice,
    ) -> Result<Self> {
        let mut random = |shape: &[usize], (low, high)| {
            upload(rt, &Array::build(F64, shape, |_| f64::from(dice.real(low, high) as f32)))
        };
        let place = |base: &Array| match base.dtype.is_float() {
            true => Ok((random(&base.shape, domain)?, Some(random(&base.shape, (-1.0, 1.0))?))),
            false => Ok((upload(rt, base)?, None)),
        };
        let bases = bases(&args).into_iter().map(place).collect::<Result<_>>()?;
        Ok(Self { op, phases: random(shape, (0.0, 6.0))?, args, bases })
    }

    fn directions(&self) -> impl Iterator<Item = &Tensor> {
        self.bases.iter().flat_map(|base| &base.1)
    }

    /// The float operands' memory, moved this far along its directions.
    fn point(&self, distance: f64, dtype: DType) -> Result<Vec<Tensor>> {
        let floats = self.bases.iter().filter_map(|(base, way)| Some((base, way.as_ref()?)));
        floats.map(|(base, way)| (base + (way * distance)?)?.astype(dtype)).collect()
    }

    fn result(&self, point: &[Tensor]) -> Result<Tensor> {
        let (dtype, mut floats, mut args) = (point[0].dtype(), point.iter(), self.args.clone());
        for (_, arg) in args.iter_mut().filter(|it| matches!(it.1, Arg::DType(_))) {
            *arg = dtype.into();
        }
        let bases = self
            .bases
            .iter()
            .map(|(base, way)| way.as_ref().and_then(|_| floats.next()).unwrap_or(base));
        let rt = self.phases.runtime();
        let keywords = Placer::over(rt, bases.cloned().collect()).keywords(&args, false)?;
        rt.call(self.op.name(), &[], &keywords)
    }

    /// The terms of a scalar function: at order 0 a bent result, and then its slope.
    fn terms(&self, point: &[Tensor], order: usize) -> Result<Tensor> {
        if order == 0 {
            return (self.result(point)? + self.phases.astype(point[0].dtype())?)?.sin();
        }
        let gradients = grad(point, || self.terms(point, order - 1)?.sum(..))?;
        let terms = gradients.iter().zip(self.directions());
        let terms = terms.map(|(g, way)| (g * way.astype(g.dtype())?)?.reshape([g.len()]));
        Tensor::concat(&terms.collect::<Result<Vec<_>>>()?, 0)
    }

    /// False if the point is no good for finite differences.
    fn check(&self) -> Outcome<bool> {
        let terms = |distance, dtype, order| {
            self.terms(&self.point(distance, dtype)?, order)?.astype(F64)?.to_vec::<f64>()
        };
        let size = |terms: &[f64]| terms.iter().map(|term| term.abs()).sum::<f64>();
        if !self.result(&self.point(0.0, F64)?)?.to_vec::<f64>()?.iter().all(|it| it.abs() < 300.0)
        {
            return Ok(false);
        }
        let mut here = terms(0.0, F64, 0)?;
        for order in 1..=2 {
            let slope = |distance: f64| {
                let there = terms(distance, F64, order - 1)?;
                Result::<_>::Ok(
                    there.iter().zip(&here).map(|(a, b)| (a - b) / distance).sum::<f64>(),
                )
            };
            let central = |step: f64| Result::<_>::Ok((slope(step)? + slope(-step)?) / 2.0);
            let (want, coarse, got) =
                (central(STEP)?, central(4.0 * STEP)?, terms(0.0, F64, order)?);
            let (sum, allowed) =
                (got.iter().sum::<f64>(), TOLERANCES[0] * (size(&got) + 0.1 * size(&here) + 0.01));
            // Neither side of this involves the rule under test, unless that gives NaN and fails below.
            if !want.is_finite() || (want - coarse).abs() > allowed {
                return Ok(false);
            }
            if !sum.is_finite() || (sum - want).abs() > allowed {
                return Err(
                    format!("derivative {order} is {sum}, and differences give {want}").into()
                );
            }
            if order == 1 {
                let allowed = TOLERANCES[1] * got.iter().fold(0.1, |most, it| it.abs().max(most));
                let mut pairs = terms(0.0, F32, 1)?.into_iter().zip(&got);
                if let Some((a, b)) = pairs.find(|(a, b)| a.is_nan() || (a - *b).abs() > allowed) {
                    return Err(format!("a term is {a} in float32, and {b} in float64").into());
                }
            }
            here = got;
        }
        Ok(true)
    }
}
