//! Attention and the rotary position embedding.

use ndkeel::{DType, Keep, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, many, one};
use super::steps::{along, cast, count, ensure_rank, padded, wide};
use super::views::concat;
use crate::call::Call;

const ATTENTION: &str = "i:is_causal,q_num_heads,kv_num_heads,qk_matmul_output_mode,softmax_precision \
    i:left_window_size,right_window_size f:scale,softcap";

pub(super) static ALL: &[Operator] = &[
    many("Attention", ATTENTION, attention),
    one("RotaryEmbedding", "i:interleaved,num_heads,rotary_embedding_dim", rotary),
];

/// `[batch, tokens, heads · width]` as `[batch, heads, tokens, width]`, which may be what it is.
fn split_heads(c: &Call<'_>, x: Tensor, heads: &str) -> Result<Tensor> {
    if x.rank() == 4 {
        return Ok(x);
    }
    let (heads, extents) = (c.count(heads)?, x.extents());
    ensure_rank(&x, 3)?;
    x.reshape((&extents[0], &extents[1], heads, &extents[2] / heads))?.transpose(1, 2)
}

/// Gives a result the rank of the first input again.
fn merge_heads(c: &Call<'_>, y: Tensor) -> Result<Tensor> {
    let it = y.extents();
    if c.value(0).extents()?.len() == 4 {
        Ok(y)
    } else {
        y.transpose(1, 2)?.reshape((&it[0], &it[2], &it[1] * &it[3]))
    }
}

fn attention(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let query = split_heads(c, c.x(0)?, "q_num_heads")?;
    let present = |n| {
        let new = split_heads(c, c.x(n)?, "kv_num_heads")?;
        concat(c, c.optional(n + 3)?.into_iter().chain([new]).collect(), 2)
    };
    let (key, value, dtype) = (present(1)?, present(2)?, query.dtype());
    let scale = c.float("scale", 1.0 / (query.dim(3)? as f64).sqrt());
    let past = c.optional(4)?.map_or(Ok(0.into()), |it| it.extent(2))?;
    let is_windowed = c.int("left_window_size", -1) >= 0 || c.int("right_window_size", -1) >= 0;
    // The kernel lines the last query up with the last key, and skips what that hides.
    let lines_up = &past + query.extent(2)? == key.extent(2)? && !c.has(6) && !is_windowed;
    let (softcap, precision) =
        (c.float("softcap", 0.0), c.dtype("softmax_precision", dtype.compute())?);
    if softcap <= 0.0 && !c.gives(3) && precision == dtype.compute() && value.dtype() == dtype {
        let causal = c.flag("is_causal");
        let mask = bias(c, &query, &key, &past, causal && !lines_up)?;
        let y = query.attention(&key, &value, mask.as_ref(), causal && lines_up, Some(scale))?;
        return Ok(vec![merge_heads(c, y)?, key, value]);
    }
    let shared = |x: &Tensor| {
        let (it, heads) = (x.extents(), query.extent(1)?);
        let repeated =
            x.expand_dims(2)?.broadcast_to((&it[0], &it[1], &heads / &it[1], &it[2], &it[3]))?;
        cast(repeated.reshape((&it[0], heads, &it[2], &it[3]))?, dtype.compute())
    };
    let scores = (wide(query.clone())?.matmul(&shared(&key)?.t()?)? * scale)?;
    let capped =
        if softcap > 0.0 { ((&scores / softcap)?.tanh()? * softcap)? } else { scores.clone() };
    let biased = bias(c, &query, &key, &past, c.flag("is_causal"))?
        .map_or(Ok(capped.clone()), |it| &capped + it)?;
    let weights = cast(cast(biased.clone(), precision)?.softmax(-1)?, dtype.compute())?;
    let weights = biased.max(Keep(-1))?.equal(f64::NEG_INFINITY)?.select(0, weights)?;
    let y = merge_heads(c, cast(weights.matmul(&shared(&value)?)?, dtype)?)?;
    let shown = usize::try_from(c.int("qk_matmul_output_mode", 0)).unwrap_or(4);
    ensure!(shown < 4, Argument, "qk_matmul_output_mode must be from 0 to 3");
    Ok(vec![y, key, value, cast([scores, capped, biased, weights][shown].clone(), dtype)?])
}

/// What to add to the scores, if anything.
fn bias(
    c: &Call<'_>,
    query: &Tensor,
    key: &Tensor,
    past: &ndkeel::Dim,
    causal: bool,
) -> Result<Option<Tensor>> {
    let (real, keys, hidden) = (query.dtype().compute(), key.extent(2)?, f64::NEG_INFINITY);
    let zero = c.rt.zeros([], real)?;
    let given = |mask: Tensor| {
        let mask = if mask.dtype() == DType::Bool {
            mask.select(&zero, hidden)?
        } else {
            cast(mask, real)?
        };
        match c.assume.equal(&mask.extent(-1)?, &keys)? {
            true => mask.narrow(-1, 0, &keys),
            false => {
                padded(c, &mask, mask.rank() - 1, [0.into(), &keys - mask.extent(-1)?], hidden)
            }
        }
    };
    let (mut bias, columns) = (c.optional(3)?.map(given).transpose()?, count(c, &keys)?);
    let mut keep = |seen: Tensor| {
        seen.select(bias.as_ref().unwrap_or(&zero), hidden).map(|it| bias = Some(it))
    };
    let rows = count(c, query.extent(2)?)?.expand_dims(1)?;
    let rows = match c.optional(6)? {
        Some(lengths) => {
            let lengths = along(&lengths, 0, 4)?;
            keep(columns.less(&lengths)?)?;
            (rows + (lengths - query.extent(2)?)?)?
        }
        None => (rows + past)?,
    };
    let ahead = (columns - rows)?;
    if let right @ 0.. = if causal { 0 } else { c.int("right_window_size", -1) } {
        keep(ahead.less_equal(right)?)?;
    }
    if let left @ 0.. = c.int("left_window_size", -1) {
        keep(ahead.greater_equal(-left)?)?;
    }
    Ok(bias)
}

fn rotary(c: &Call<'_>) -> Result<Tensor> {
    let x = split_heads(c, c.x(0)?, "num_heads")?;
    let width = x.dim(3)?;
    let turned =
        if c.flag("rotary_embedding_dim") { c.count("rotary_embedding_dim")? } else { width };
    let table = |n| {
        c.optional(3)?
            .map_or(c.x(n), |at| c.x(n)?.take(&at, 0))?
            .narrow(-1, 0, turned / 2)?
            .expand_dims(1)
    };
    let y = x.narrow(3, 0, turned)?.rope(&table(1)?, &table(2)?, c.flag("interleaved"))?;
    merge_heads(
        c,
        if turned == width {
            y
        } else {
            Tensor::concat(&[y, x.slice(3, Some(turned as i64), None, 1)?], 3)?
        },
    )
}
