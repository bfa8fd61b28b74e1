//! ndarray's dynamic-rank array, on one float32 addition.

use std::hint::black_box;

use anyhow::{Result, bail};
use bench_protocol::sample;
use ndarray::ArrayD;

use crate::{Peer, Row};

struct Sum([ArrayD<f32>; 2]);

pub(crate) fn prepare(row: &Row) -> Result<Box<dyn Peer>> {
    let nodes = &row.work.nodes;
    let array = |n: usize| anyhow::Ok(ArrayD::from_shape_vec(&*nodes[n].shape, row.values(n)?)?);
    match &nodes[..] {
        [_, _, sum] if sum.op == "add" => Ok(Box::new(Sum([array(0)?, array(1)?]))),
        _ => bail!("ndarray runs only one addition"),
    }
}

impl Peer for Sum {
    fn call(&mut self) -> Result<()> {
        black_box(&self.0[0] + &self.0[1]);
        Ok(())
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        Ok(sample(&(&self.0[0] + &self.0[1]).into_iter().collect::<Vec<_>>()).collect())
    }

    fn version(&self) -> String {
        crate::locked("ndarray")
    }
}
