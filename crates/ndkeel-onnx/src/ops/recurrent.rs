//! `RNN`, `GRU` and `LSTM`. They make a few calls for each step, so they run between plans.

use ndkeel::Tensor;
use ndkeel_core::{Result, ensure, error};

use super::index::reversed;
use super::operator::{Operator, many};
use super::steps::{along, count, ensure_rank};
use crate::call::Call;

/// The attributes of all three, and some more.
macro_rules! recurrent {
    ($more:literal) => {
        concat!(
            "i:hidden_size,layout f:clip S:activations F:activation_alpha,activation_beta ",
            "s:direction=forward|reverse|bidirectional ",
            $more
        )
    };
}

pub(super) static ALL: &[Operator] = &[
    many("RNN", recurrent!(""), |c| run(c, &["Tanh"], rnn)).between_plans(),
    many("GRU", recurrent!("i:linear_before_reset"), |c| run(c, &["Sigmoid", "Tanh"], gru))
        .between_plans(),
    many("LSTM", recurrent!("i:input_forget"), |c| run(c, &["Sigmoid", "Tanh", "Tanh"], lstm))
        .between_plans(),
];

type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// What one direction's steps share.
struct Cell<'a> {
    c: &'a Call<'a>,
    size: usize,
    weight: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<Tensor>,
    activations: &'a [Activation],
}

/// The states after a step, from the product with its input and the states before.
type Step = fn(&Cell<'_>, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

impl Cell<'_> {
    fn gates(&self, x: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        x.narrow(-1, first * self.size, count * self.size)
    }

    /// The product of a hidden state with the weights of some gates.
    fn back(&self, hidden: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let bias = self.bias.as_ref().map(|it| self.gates(it, first, count)).transpose()?;
        hidden.linear(&self.weight.narrow(0, first * self.size, count * self.size)?, bias.as_ref())
    }

    fn activate(&self, n: usize, x: &Tensor) -> Result<Tensor> {
        match self.c.floats("clip") {
            Some(limit) => self.activations[n](&x.clip(-limit[0], limit[0])?),
            None => self.activations[n](x),
        }
    }
}

fn rnn(cell: &Cell<'_>, fed: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![cell.activate(0, &(fed + cell.back(&states[0], 0, 1)?)?)?])
}

fn gru(cell: &Cell<'_>, fed: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let hidden = &states[0];
    let both = cell.activate(0, &(cell.gates(fed, 0, 2)? + cell.back(hidden, 0, 2)?)?)?;
    let (update, reset) = (cell.gates(&both, 0, 1)?, cell.gates(&both, 1, 1)?);
    let back = match cell.c.flag("linear_before_reset") {
        true => (reset * cell.back(hidden, 2, 1)?)?,
        false => cell.back(&(reset * hidden)?, 2, 1)?,
    };
    let new = cell.activate(1, &(cell.gates(fed, 2, 1)? + back)?)?;
    Ok(vec![((update * (hidden - &new)?)? + new)?])
}

fn lstm(cell: &Cell<'_>, fed: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let sums = (fed + cell.back(&states[0], 0, 4)?)?;
    let gate = |n, memory: &Tensor| match &cell.peepholes {
        Some(peepholes) => cell
            .activate(0, &(cell.gates(&sums, n, 1)? + (cell.gates(peepholes, n, 1)? * memory)?)?),
        None => cell.activate(0, &cell.gates(&sums, n, 1)?),
    };
    let input = gate(0, &states[1])?;
    let forget = if cell.c.flag("input_forget") { (1.0 - &input)? } else { gate(2, &states[1])? };
    let memory =
        ((forget * &states[1])? + (input * cell.activate(1, &cell.gates(&sums, 3, 1)?)?)?)?;
    Ok(vec![(gate(1, &memory)? * cell.activations[2](&memory)?)?, memory])
}

/// Each takes the next alpha and beta, if it has any.
fn activations(c: &Call<'_>, defaults: Vec<&str>) -> Result<Vec<Activation>> {
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|it| c.floats(it).unwrap_or_default().iter().copied());
    let names = c
        .texts("activations")
        .map_or(defaults.clone(), |it| it.iter().map(String::as_str).collect());
    ensure!(names.len() >= defaults.len(), Argument, "it needs {} activations", defaults.len());
    let activation = |name: &str| -> Result<Activation> {
        let (mut alpha, mut beta) =
            (|or| alphas.next().unwrap_or(or), |or| betas.next().unwrap_or(or));
        let with = |a: f64, b: f64, f: fn(&Tensor, f64, f64) -> Result<Tensor>| {
            Box::new(move |x: &Tensor| f(x, a, b))
        };
        Ok(match &*name.to_lowercase() {
            "sigmoid" => Box::new(Tensor::sigmoid),
            "tanh" => Box::new(Tensor::tanh),
            "relu" => Box::new(Tensor::relu),
            "softsign" => Box::new(Tensor::softsign),
            "softplus" => Box::new(Tensor::softplus),
            "elu" => with(alpha(1.0), 0.0, |x, a, _| x.elu(a)),
            "leakyrelu" => with(alpha(0.01), 0.0, |x, a, _| x.leaky_relu(a)),
            "thresholdedrelu" => with(alpha(1.0), 0.0, |x, a, _| x.greater(a)?.select(x, 0)),
            "affine" => with(alpha(1.0), beta(0.0), |x, a, b| (x * a)? + b),
            "scaledtanh" => with(alpha(1.0), beta(1.0), |x, a, b| (x * b)?.tanh()? * a),
            "hardsigmoid" => with(alpha(0.2), beta(0.5), |x, a, b| ((x * a)? + b)?.clip(0, 1)),
            _ => return Err(error!(Unsupported, "there is no activation {name:?}")),
        })
    };
    names.into_iter().map(activation).collect()
}

fn run(c: &Call<'_>, defaults: &[&str], step: Step) -> Result<Vec<Tensor>> {
    let direction = c.text("direction", "forward");
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let activations = activations(c, defaults.repeat(directions))?;
    let time_first = |x: Tensor| if c.flag("layout") { x.transpose(0, 1) } else { Ok(x) };
    let (x, size) = (time_first(c.x(0)?)?, c.x(2)?.dim(2)?);
    ensure_rank(&x, 3)?;
    ensure!(
        c.int("hidden_size", size as i64) == size as i64,
        Shape,
        "its weights have {size} hidden units"
    );
    let (steps, batch) = (x.dim(0)?, x.dim(1)?);
    // With every sequence whole, there is nothing to mask.
    let is_ragged = c.has(4) && c.ints(4)?.iter().any(|&it| it != steps as i64);
    let lengths =
        is_ragged.then(|| along(&c.x(4)?.astype(ndkeel::DType::I64)?, 1, 3)).transpose()?;
    let is_live =
        lengths.as_ref().map(|it| along(&count(c, steps)?, 0, 3)?.less(it)).transpose()?;
    let mut outputs = vec![Vec::new(); if defaults.len() == 3 { 3 } else { 2 }];
    for (d, activations) in activations.chunks(defaults.len()).take(directions).enumerate() {
        let own = |n| c.optional(n)?.map(|it| it.at(d)).transpose();
        let turned = |x: Tensor| match &lengths {
            _ if d == 0 && direction != "reverse" => Ok(x),
            Some(lengths) => reversed(c, &x, 0, lengths),
            None => x.flip(0),
        };
        let [first, second] =
            [0, 1].map(|half| own(3)?.map(|it| it.reshape([2, -1])?.at(half)).transpose());
        let fed = turned(x.linear(&c.x(1)?.at(d)?, first?.as_ref())?)?;
        let cell = Cell {
            c,
            size,
            weight: c.x(2)?.at(d)?,
            bias: second?,
            peepholes: own(7)?,
            activations,
        };
        let start = |n| {
            c.optional(n)?
                .map_or_else(|| c.rt.zeros([batch, size], x.dtype()), |it| time_first(it)?.at(d))
        };
        let mut states = (5..4 + outputs.len()).map(start).collect::<Result<Vec<_>>>()?;
        let hidden = c.rt.zeros([steps, batch, size], x.dtype())?;
        for t in 0..steps {
            let next = step(&cell, &fed.at(t)?, &states)?;
            hidden.at(t)?.assign(&next[0])?;
            states = match &is_live {
                Some(is_live) => next
                    .iter()
                    .zip(&states)
                    .map(|(new, old)| is_live.at(t)?.select(new, old))
                    .collect::<Result<_>>()?,
                None => next,
            };
        }
        let hidden =
            turned(is_live.as_ref().map_or(Ok(hidden.clone()), |it| it.select(hidden, 0))?)?;
        outputs
            .iter_mut()
            .zip([hidden].into_iter().chain(states))
            .for_each(|(list, x)| list.push(x));
    }
    let all = Tensor::stack(&outputs[0], 1)?;
    let all = if c.flag("layout") { all.permute_dims([2, 0, 1, 3]) } else { Ok(all) };
    [all]
        .into_iter()
        .chain(outputs[1..].iter().map(|it| time_first(Tensor::stack(it, 0)?)))
        .collect()
}
