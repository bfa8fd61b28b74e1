//! The rule of attention. It computes the weights again for a block of queries at a time, so its
//! memory grows with the tokens and not with their square.

use ndkeel::{DType::I64, Dim, Dims, Result, Tensor};

use super::{Call, Gradients, segments};
use crate::shapes::{dims, fit, is_one, widened, zeros_like};

/// The queries of a block: enough to fill a product's tiles, and few enough to skip most of what
/// causal attention hides.
const QUERY_BLOCK: i64 = 64;

/// With more queries the blocks grow instead, so that the jobs stay few.
const MOST_BLOCKS: i64 = 256;

const HIDDEN: f64 = f64::NEG_INFINITY;

/// What keeps a query from a key, besides their places.
enum Mask<'a> {
    Nothing,
    Given(&'a Tensor),
    /// The segment of each token, as a column and as a row. Those in none differ between the two.
    Segments([Tensor; 2]),
}

/// The queries of one block.
struct Block {
    start: Dim,
    len: Dim,
    /// Where the length is free, a block may reach past the end: its rows, and which of them count.
    picked: Option<[Tensor; 2]>,
}

impl Block {
    /// Its rows of a tensor that has one for each query, or a single one for all.
    fn of(&self, all: &Tensor) -> Result<Tensor> {
        match &self.picked {
            _ if is_one(&all.extent(-2)?) => Ok(all.clone()),
            Some([rows, _]) => all.take(rows, -2),
            None => all.narrow(-2, &self.start, &self.len),
        }
    }

    fn add_to(&self, all: &Tensor, own: Tensor) -> Result<()> {
        let mut shape = all.extents();
        let rows = &mut shape[all.rank() - 2];
        let picked = self.picked.as_ref().filter(|_| !is_one(rows));
        if !is_one(rows) {
            rows.clone_from(&self.len);
        }
        match picked {
            Some([rows, _]) => all.in_place().index_add(rows, fit(own, &shape)?, -2),
            None => self.of(all)?.in_place().add(fit(own, &shape)?),
        }
        .map(drop)
    }
}

pub(super) fn masked(
    call: &Call<'_>,
    causal: bool,
    window: Option<usize>,
    scale: f64,
) -> Result<Gradients> {
    let mask = call.inputs.get(3).map_or(Mask::Nothing, Mask::Given);
    backward(call, mask, causal.then(|| window.map(|keys| keys as i64)), scale)
}

pub(super) fn in_segments(call: &Call<'_>, causal: bool, scale: f64) -> Result<Gradients> {
    let offsets = &call.inputs[3];
    let numbers = segments::numbers(offsets, &call.g.extent(-2)?)?;
    let inside = numbers.greater(0)?.logical_and(numbers.less(offsets.extent(0)?)?)?;
    let both = [inside.select(&numbers, -1)?.expand_dims(1)?, numbers.expand_dims(0)?];
    backward(call, Mask::Segments(both), causal.then_some(None), scale)
}

/// `causal` has the window, if there is one.
fn backward(
    call: &Call<'_>,
    mask: Mask<'_>,
    causal: Option<Option<i64>>,
    scale: f64,
) -> Result<Gradients> {
    let (rt, heads) = (call.rt, Heads::of(call)?);
    let [q, k, v] = [0, 1, 2].map(|n| heads.grouped(&call.wide(n)?));
    let (q, k, v, g) = (q?, k?, v?, heads.grouped(&widened(call.g)?)?);
    let mask_in_groups = match mask {
        Mask::Given(mask) => Some(heads.grouped(&widened(mask)?)?),
        _ => None,
    };
    let (queries, keys) = (q.extent(-2)?, k.extent(-2)?);
    // The mean, under a query's weights, of the gradients of those weights.
    let means = g.vecdot(&heads.grouped(&widened(call.y)?)?, -1)?.expand_dims(-1)?;
    let wants_mask = mask_in_groups.as_ref().filter(|_| call.wanted[3]);
    let sums =
        [&q, &k, &v].into_iter().chain(wants_mask).map(zeros_like).collect::<Result<Vec<_>>>()?;

    for block in blocks(call, &queries)? {
        let last_seen = &block.start + &keys - &queries;
        let (first, count) = match (causal, last_seen.fixed(), block.len.fixed(), keys.fixed()) {
            (Some(window), Some(last_seen), Some(len), Some(keys)) => {
                let first = window.map_or(0, |window| (last_seen + 1).saturating_sub(window));
                let [first, end] = [first, last_seen + len].map(|key| key.clamp(0, keys));
                (first, Dim::from(end - first))
            }
            _ => (0, keys.clone()),
        };
        let seen = |all: &Tensor, axis| match is_one(&all.extent(axis)?) && !is_one(&keys) {
            true => Ok(all.clone()),
            false => all.narrow(axis, first, &count),
        };
        let (own, k, v) = ((block.of(&q)? * scale)?, seen(&k, -2)?, seen(&v, -2)?);
        let mut scores = own.matmul(&k.t()?)?;
        if let Some(window) = causal {
            let last_seen = (rt.positions(0, &block.len, I64)? + &last_seen)?.expand_dims(1)?;
            let back = (last_seen - rt.positions(first, &count, I64)?)?;
            let sees =
                back.greater_equal(0)?.logical_and(back.less(window.unwrap_or(i64::MAX))?)?;
            scores = (scores + sees.select(rt.zeros([], g.dtype())?, HIDDEN)?)?;
        }
        if let Some(mask) = &mask_in_groups {
            let mask = seen(&block.of(mask)?, -1)?;
            scores =
                if mask.dtype().is_float() { scores + mask } else { mask.select(scores, HIDDEN) }?;
        } else if let Mask::Segments([down, across]) = &mask {
            scores = block.of(down)?.equal(seen(across, -1)?)?.select(scores, HIDDEN)?;
        }
        let sees_some =
            matches!(mask, Mask::Nothing) && (causal.is_none() || last_seen.bounds().0 >= 0);
        let mut weights = if sees_some && block.picked.is_none() {
            scores.softmax(-1)?
        } else {
            // A query that sees nothing has no weights, and must not make a NaN on the way to them.
            let sees = scores.not_equal(HIDDEN)?.any(ndkeel::Keep(-1))?;
            sees.select(sees.select(&scores, 0)?.softmax(-1)?, 0)?
        };
        if let Some([_, counts]) = &block.picked {
            weights = counts.select(weights, 0)?;
        }
        let g = block.of(&g)?;
        let of_scores = ((g.matmul(&v.t()?)? - block.of(&means)?)? * &weights)?;
        block.add_to(&sums[0], (of_scores.matmul(&k)? * scale)?)?;
        for (sum, part) in
            [(&sums[1], of_scores.t()?.matmul(&own)?), (&sums[2], weights.t()?.matmul(&g)?)]
        {
            let sum = seen(sum, -2)?;
            sum.in_place().add(fit(part, &sum.extents())?)?;
        }
        if let Some(sum) = sums.get(3) {
            block.add_to(&seen(sum, -1)?, of_scores)?;
        }
    }
    sums.iter()
        .zip(call.inputs)
        .map(|(sum, input)| sum.reshape(input.extents()).map(Some))
        .collect()
}

fn blocks(call: &Call<'_>, queries: &Dim) -> Result<Vec<Block>> {
    let most = queries.bounds().1;
    let size = QUERY_BLOCK.max((most + MOST_BLOCKS - 1) / MOST_BLOCKS);
    let count = (most + size - 1) / size;
    let block = |n: i64| {
        let (start, len) = match queries.fixed() {
            Some(all) => (Dim::from(n * size), Dim::from(size.min(all - n * size))),
            None => ((queries + (count - 1)) / count * n, (queries + (count - 1)) / count),
        };
        if queries.fixed().is_some() || count == 1 {
            return Ok(Block { start, len, picked: None });
        }
        let rows = (call.rt.positions(0, &len, I64)? + &start)?;
        let picked = [rows.minimum(queries - 1)?, rows.less(queries)?.expand_dims(1)?];
        Ok(Block { start, len, picked: Some(picked) })
    };
    (0..count).map(block).collect()
}

/// The heads of the result, and the groups of them that share their keys.
struct Heads(Option<[Dim; 2]>);

impl Heads {
    fn of(call: &Call<'_>) -> Result<Self> {
        let heads = |x: &Tensor| if x.rank() > 2 { x.extent(-3) } else { Ok(1.into()) };
        let (all, groups) = (heads(call.y)?, heads(&call.inputs[1])?);
        let groups = if is_one(&groups) { heads(&call.inputs[2])? } else { groups };
        Ok(Self((groups != all && !is_one(&groups)).then_some([all, groups])))
    }

    /// A tensor with at least two axes, and with an axis for the heads of a group if there are such.
    fn grouped(&self, x: &Tensor) -> Result<Tensor> {
        let x = (x.rank()..2).try_fold(x.clone(), |x, _| x.expand_dims(0))?;
        let Some([all, groups]) = self.0.as_ref().filter(|_| x.rank() > 2) else { return Ok(x) };
        if x.extent(-3)? != *all {
            return x.expand_dims(-3);
        }
        let (shape, rest) = (x.extents(), Dim::from(-1));
        let (before, after) = (&shape[..x.rank() - 3], &shape[x.rank() - 2..]);
        let each =
            all.fixed().zip(groups.fixed()).map_or(rest, |(all, groups)| (all / groups).into());
        let split: Dims = dims(before.iter().chain([groups, &each]).chain(after));
        x.reshape(split)
    }
}
