//! Giving a graph's parameters values. Each job that they change passes every check again, so no
//! kernel depends on what was proved symbolically.

use std::sync::Arc;

use ndkeel_core::{Point, Result, Scalar, Symbol};

use super::{Graph, Value};
use crate::{Array, Job};

/// Lowering a parameter for one guard may break another, so they are gone through more than once.
const ROUNDS: usize = 4;

/// What an evaluation has to visit.
#[derive(Default)]
pub(crate) struct Free {
    values: Vec<Value>,
    pub(crate) nodes: Vec<usize>,
}

impl Graph {
    pub(crate) fn free(&self) -> Free {
        let nodes: Vec<_> = (0..self.nodes.len()).filter(|&n| self.nodes[n].free).collect();
        let operands = nodes.iter().flat_map(|&n| &self.nodes[n].operands).copied();
        let mut values: Vec<_> = operands.filter(|&it| self.typed(it).free.is_some()).collect();
        values.sort_unstable();
        values.dedup();
        Free { values, nodes }
    }

    /// Evaluates it where its jobs are largest, so that kernels and their memory are chosen for that.
    pub(crate) fn settle(&mut self) -> Result<()> {
        if self.point.is_some() {
            return Ok(());
        }
        let (free, mut point) = (self.free(), self.greatest());
        if let Err(error) = self.evaluate(&free, &point, &mut drop) {
            // A rule may ask something of two parameters that their greatest values do not meet.
            (0..point.values().len()).for_each(|n| point.set(n, point.values()[n].0.get()));
            self.evaluate(&free, &point, &mut drop).map_err(|_| error)?;
        }
        self.point = Some(point);
        Ok(())
    }

    /// The greatest values that the guards allow. Parameters that size few results give way first.
    fn greatest(&self) -> Point {
        let mut symbols = Vec::new();
        let note = &mut |symbol: &Symbol| symbols.push(symbol.clone());
        self.values
            .iter()
            .filter_map(|it| it.free.as_ref())
            .for_each(|it| it.for_each_symbol(note));
        let arguments = self.nodes.iter().filter(|it| it.free).flat_map(|it| it.args().dims());
        arguments
            .chain(self.numbers.keys().map(|it| &it.0))
            .for_each(|it| it.for_each_symbol(note));
        let mut point = Point::greatest(symbols);

        let mut sized = vec![0; point.values().len()];
        let outputs = self.nodes.iter().filter(|it| it.free).flat_map(|it| it.outputs());
        for layout in outputs.filter_map(|&it| self.typed(it).free.as_ref()) {
            let count =
                &mut |it: &Symbol| point.position(it).into_iter().for_each(|n| sized[n] += 1);
            layout.shape().iter().for_each(|dim| dim.for_each_symbol(count));
        }
        for guard in (0..ROUNDS).flat_map(|_| &self.guards) {
            let mut places: Vec<_> =
                guard.symbols().iter().filter_map(|it| point.position(it)).collect();
            places.sort_by_key(|&n| sized[n]);
            for n in places {
                let (slack, (ref symbol, mut high)) =
                    (guard.slack(&point), point.values()[n].clone());
                let mut low = symbol.bounds().0;
                point.set(n, low);
                low = if slack >= 0 || guard.slack(&point) < slack { high } else { low };
                while low < high {
                    let middle = high - (high - low) / 2;
                    point.set(n, middle);
                    (low, high) =
                        if guard.slack(&point) >= 0 { (middle, high) } else { (low, middle - 1) };
                }
                point.set(n, low);
            }
        }
        point
    }

    /// Gives the free values their layouts at `point`, and tells `changed` of each node that this
    /// affects. Until it succeeds, those nodes are not jobs.
    pub(crate) fn evaluate(
        &mut self,
        free: &Free,
        point: &Point,
        changed: &mut dyn FnMut(usize),
    ) -> Result<()> {
        self.evaluated = false;
        self.guards.iter().try_for_each(|guard| guard.check(point))?;
        for value in &free.values {
            let typed = &mut self.values[value.0 as usize];
            let Some(symbolic) = &typed.free else { continue };
            let layout = symbolic.at(point)?.shifted(self.buffers[typed.buffer as usize].shift)?;
            Array::new(&self.blocks[typed.buffer as usize], typed.dtype, layout.view())?;
            if layout != *typed.layout {
                (*Arc::make_mut(&mut typed.layout), typed.moved) = (layout, true);
            }
        }
        for &n in &free.nodes {
            self.nodes[n].args.iter_mut().for_each(|args| args.evaluate(point));
            let node = &self.nodes[n];
            let moved = node.operands.iter().any(|&it| self.typed(it).moved);
            if moved || node.args().dims().len() > 0 || !node.checked {
                changed(n);
                let arrays = node.operands.iter().map(|&it| self.array(it));
                // Room for a long chain, so that a launch allocates nothing.
                let arrays: smallvec::SmallVec<[_; 32]> = arrays.collect();
                let (outputs, inputs) = arrays.split_at(node.outputs.into());
                let action = Job::checked(node.op, outputs, inputs, node.args())?.action;
                drop(arrays);
                (self.nodes[n].action, self.nodes[n].checked) = (action, true);
            }
        }
        free.values.iter().for_each(|value| self.values[value.0 as usize].moved = false);
        self.evaluated = true;
        Ok(())
    }

    /// Writes each extent that is an operand, if it differs from what it was at `before`.
    pub(crate) fn write_numbers(&self, point: &Point, before: Option<&Point>) -> Result<()> {
        for ((dim, dtype), &value) in &self.numbers {
            if before.is_none_or(|before| dim.at(before) != dim.at(point)) {
                let bytes = Scalar::from(dim.at(point)).to_bits(*dtype).to_le_bytes();
                self.block(value).copy_from_host(0, &bytes[..dtype.size()])?;
            }
        }
        Ok(())
    }
}
