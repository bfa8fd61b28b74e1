//! Einstein summation, as batched matrix products from left to right.

use ndkeel_core::{DType, Dim, Dims, MAX_RANK, Result, ensure, error};

use super::steps::{converted, spliced};
use crate::Tensor;

/// A letter, or below [`MAX_RANK`] an axis of the ellipsis, counted from its end.
type Label = u8;

struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Tensor {
    /// NumPy's `einsum`, such as `"bij,bjk->bik"`. It contracts the operands from left to right.
    pub fn einsum(equation: &str, operands: &[impl AsRef<Self>]) -> Result<Self> {
        let text = equation.replace(' ', "");
        let (inputs, output) =
            text.split_once("->").map_or((&*text, None), |it| (it.0, Some(it.1)));
        let count = inputs.split(',').count();
        ensure!(count == operands.len(), Argument, "{equation:?} takes {count} operands");
        let mut terms = Vec::new();
        for (text, tensor) in inputs.split(',').zip(operands.iter().map(AsRef::as_ref)) {
            let labels = labels(text, tensor.rank().saturating_sub(text.replace("...", "").len()))?;
            ensure!(labels.len() == tensor.rank(), Shape, "{text:?} does not fit {tensor:?}");
            terms.push(Term { tensor: tensor.clone(), labels });
        }
        let all: Vec<_> = terms.iter().flat_map(|it| it.labels.clone()).collect();
        let dotted =
            all.iter().filter(|&&it| usize::from(it) < MAX_RANK).max().map_or(0, |it| it + 1);
        let once =
            (b'A'..=b'z').filter(|letter| all.iter().filter(|&it| it == letter).count() == 1);
        let wanted = match output {
            Some(text) => labels(text, dotted.into())?,
            None => (0..dotted).rev().chain(once).collect(),
        };
        let is_valid = |(n, it)| all.contains(it) && !wanted[..n].contains(it);
        ensure!(
            wanted.iter().enumerate().all(is_valid),
            Argument,
            "{equation:?} has no such result"
        );

        let (dtype, mut so_far) = (terms[0].tensor.dtype(), None::<Term>);
        for (n, term) in terms.iter().enumerate() {
            let later = terms[n + 1..].iter().flat_map(|it| &it.labels);
            let kept: Vec<_> = later.chain(&wanted).copied().collect();
            let term = term.diagonal()?;
            so_far = Some(match so_far {
                Some(left) => left.times(term, &kept)?,
                None => term.summed(&kept)?,
            });
        }
        let result = so_far.expect("an equation has a term").arranged(&[&wanted])?.0;
        if count == 1 { result.astype(dtype) } else { converted(result, dtype) }
    }
}

fn labels(text: &str, dotted: usize) -> Result<Vec<Label>> {
    let (before, after, dotted) =
        text.split_once("...").map_or((text, "", 0), |it| (it.0, it.1, dotted));
    let is_valid = before.bytes().chain(after.bytes()).all(|it| it.is_ascii_alphabetic());
    ensure!(is_valid, Argument, "{text:?} is not letters and at most one ellipsis");
    Ok(before.bytes().chain((0..dotted as u8).rev()).chain(after.bytes()).collect())
}

impl Term {
    fn axis(&self, label: Label) -> Option<i64> {
        self.labels.iter().position(|&it| it == label).map(|n| n as i64)
    }

    /// The same with each label once.
    fn diagonal(&self) -> Result<Self> {
        let (x, labels) = (&self.tensor, &self.labels);
        let Some(second) = (0..labels.len()).find(|&n| labels[..n].contains(&labels[n])) else {
            return Ok(Self { tensor: x.clone(), labels: labels.clone() });
        };
        let pair = [self.axis(labels[second]).expect("it is there"), second as i64];
        let side = x.extent(pair[0])?;
        ensure!(side == x.extent(pair[1])?, Shape, "a diagonal of {x:?} needs equal extents");
        let order: Vec<_> =
            pair.into_iter().chain((0..x.rank() as i64).filter(|n| !pair.contains(n))).collect();
        let moved = x.permute_dims(&order)?;
        let indices = (x.runtime().positions(0, &side, DType::I64)? * (&side + 1))?;
        let tensor = moved.reshape(spliced(&moved, 0, 2, &[&side * &side]))?.take(&indices, 0)?;
        Self { tensor, labels: order[1..].iter().map(|&n| labels[n as usize]).collect() }.diagonal()
    }

    /// Sums over every axis whose label is not `kept`.
    fn summed(mut self, kept: &[Label]) -> Result<Self> {
        let axes: Vec<_> =
            (0..).zip(&self.labels).filter(|it| !kept.contains(it.1)).map(|it| it.0).collect();
        if !axes.is_empty() {
            self.tensor = converted(self.tensor.sum(&axes[..])?, self.tensor.dtype())?;
            self.labels.retain(|it| kept.contains(it));
        }
        Ok(self)
    }

    /// The tensor with its axes in the order of some groups, and the extents of each group.
    fn arranged(&self, groups: &[&[Label]]) -> Result<(Tensor, Vec<Dims>)> {
        let (axis, extents) =
            (|&it: &Label| self.axis(it).expect("it is there"), self.tensor.extents());
        let group = |labels: &&[Label]| {
            labels.iter().map(|it| extents[axis(it) as usize].clone()).collect()
        };
        let order: Vec<_> = groups.concat().iter().map(axis).collect();
        Ok((self.tensor.permute_dims(order)?, groups.iter().map(group).collect()))
    }

    fn times(self, other: Self, kept: &[Label]) -> Result<Self> {
        let left = self.summed(&[kept, &other.labels].concat())?;
        let right = other.summed(&[kept, &left.labels].concat())?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            left.labels.iter().partition(|it| right.labels.contains(it));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|it| kept.contains(it));
        let columns: Vec<_> =
            right.labels.iter().copied().filter(|it| !shared.contains(it)).collect();
        let (a, mut of_a) = left.arranged(&[&batch, &rows, &inner])?;
        let (b, mut of_b) = right.arranged(&[&batch, &inner, &columns])?;
        let depth =
            Dims::broadcast(&of_a[2], &of_b[1]).map_err(|_| error!(Shape, "inner sizes differ"))?;
        (of_a[2], of_b[1]) = (depth.clone(), depth);
        let matrices = |x: Tensor, of: &[Dims]| {
            let shape: Dims =
                of[0].iter().cloned().chain(of[1..].iter().map(Dims::product)).collect();
            let x =
                x.broadcast_to(of.iter().flat_map(|it| it.iter().cloned()).collect::<Dims>())?;
            let is_narrow = x.dtype().is_integer() && x.dtype() != DType::I32;
            converted(x.reshape(shape)?, if is_narrow { DType::I64 } else { x.dtype() })
        };
        let y = matrices(a, &of_a)?.matmul(&matrices(b, &of_b)?)?;
        let sides: Vec<Dim> = [&of_a[1][..], &of_b[2]].concat();
        let tensor = y.reshape(spliced(&y, batch.len(), y.rank(), &sides))?;
        Ok(Self { tensor, labels: [batch, rows, columns].concat() })
    }
}
