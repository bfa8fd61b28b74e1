//! One layer of a recurrent network, with PyTorch's weights. The products with the inputs are one
//! job, and each step adds a few.

use ndkeel_core::{Result, ensure};

use crate::Tensor;

impl Tensor {
    /// An LSTM over `[steps, batch, in]`. Both pairs are for the input and then the hidden state,
    /// with gates in the order i, f, g, o. Gives each step's hidden state, and the last cell state.
    pub fn lstm(
        &self,
        state: [&Self; 2],
        weights: [&Self; 2],
        biases: [Option<&Self>; 2],
    ) -> Result<(Self, Self)> {
        let mut cell = state[1].clone();
        let outputs = recur(self, state[0], weights, biases, |fed, back, _| {
            let [i, f, g, o] = gates(&(fed + back)?)?;
            cell = ((f.sigmoid()? * &cell)? + (i.sigmoid()? * g.tanh()?)?)?;
            o.sigmoid()? * cell.tanh()?
        })?;
        Ok((outputs, cell))
    }

    /// A GRU over `[steps, batch, in]`. Both pairs are for the input and then the hidden state, with
    /// gates in the order r, z, n. Gives each step's hidden state.
    pub fn gru(
        &self,
        hidden: &Self,
        weights: [&Self; 2],
        biases: [Option<&Self>; 2],
    ) -> Result<Self> {
        recur(self, hidden, weights, biases, |fed, back, hidden| {
            let ([r, z, n], [hr, hz, hn]) = (gates(fed)?, gates(back)?);
            let new = (n + ((r + hr)?.sigmoid()? * hn)?)?.tanh()?;
            ((z + hz)?.sigmoid()? * (hidden - &new)?)? + new
        })
    }
}

/// `step` makes a hidden state from the products with the input and with the last, and that last.
fn recur(
    x: &Tensor,
    hidden: &Tensor,
    weights: [&Tensor; 2],
    biases: [Option<&Tensor>; 2],
    mut step: impl FnMut(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let fits = x.rank() == 3 && hidden.rank() == 2 && x.dim(0)? > 0;
    ensure!(fits, Shape, "x must be [steps, batch, in] with a step, and a state [batch, hidden]");
    let (fed, mut states) = (x.linear(weights[0], biases[0])?, Vec::<Tensor>::new());
    for n in 0..x.dim(0)? {
        let last = states.last().unwrap_or(hidden);
        states.push(step(&fed.at(n)?, &last.linear(weights[1], biases[1])?, last)?);
    }
    Tensor::stack(&states, 0)
}

fn gates<const N: usize>(x: &Tensor) -> Result<[Tensor; N]> {
    let split = x.reshape((x.extent(0)?, N, -1))?;
    let gates = (0..N).map(|n| split.at((.., n))).collect::<Result<Vec<_>>>()?;
    Ok(gates.try_into().expect("there are as many"))
}
