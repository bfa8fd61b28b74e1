//! A GPT over bytes, whose head is tied to its embedding.

use ndkeel::{DType, Result, Runtime, Tensor};

const BYTES: usize = 256;

/// A width that is a multiple of this has heads of it. Any other has one head.
const HEAD_WIDTH: usize = 64;

const EPS: f64 = 1e-5;

/// The weights and biases of a layer: two norms and four products.
const IN_A_LAYER: usize = 12;

pub(crate) struct Gpt {
    /// In the order in which it uses them.
    pub(crate) names: Vec<String>,
    pub(crate) params: Vec<Tensor>,
}

impl Gpt {
    pub(crate) fn new(rt: &Runtime, layers: usize, width: usize, context: usize) -> Result<Self> {
        let random = |shape: [usize; 2], spread| rt.random_normal(shape, 0.0, spread, DType::F32);
        let mut all = vec![
            ("bytes".to_owned(), random([BYTES, width], 0.02)?),
            ("places".to_owned(), random([context, width], 0.02)?),
        ];
        let mut add = |name: String, weight: Tensor| {
            let bias = rt.zeros([weight.dim(0)?], DType::F32)?;
            all.extend([(format!("{name}.weight"), weight), (format!("{name}.bias"), bias)]);
            Result::<()>::Ok(())
        };
        // Smaller where they add to the stream, so that it does not grow with the depth.
        let (ones, small) = (|| rt.ones([width], DType::F32), 0.02 / (2.0 * layers as f64).sqrt());
        for layer in 0..layers {
            add(format!("{layer}.attention_norm"), ones()?)?;
            add(format!("{layer}.attention_in"), random([3 * width, width], 0.02)?)?;
            add(format!("{layer}.attention_out"), random([width, width], small)?)?;
            add(format!("{layer}.mlp_norm"), ones()?)?;
            add(format!("{layer}.mlp_in"), random([4 * width, width], 0.02)?)?;
            add(format!("{layer}.mlp_out"), random([width, 4 * width], small)?)?;
        }
        add("norm".into(), ones()?)?;
        let (names, params) = all.into_iter().unzip();
        Ok(Self { names, params })
    }

    /// For each place of `[batch, tokens]` bytes, the scores of the next. It computes in `dtype`.
    pub(crate) fn scores(&self, bytes: &Tensor, dtype: DType) -> Result<Tensor> {
        let cast =
            |it: &Tensor| if it.dtype() == dtype { Ok(it.clone()) } else { it.astype(dtype) };
        let all = self.params.iter().map(cast).collect::<Result<Vec<_>>>()?;
        let ((table, places), (layers, last)) =
            ((&all[0], &all[1]), all[2..].as_chunks::<IN_A_LAYER>());
        let (batch, tokens, width) = (bytes.extent(0)?, bytes.extent(1)?, table.dim(1)?);
        let heads = if width.is_multiple_of(HEAD_WIDTH) { width / HEAD_WIDTH } else { 1 };
        let mut x = (table.take(bytes, 0)? + places.narrow(0, 0, &tokens)?)?;
        for layer in layers {
            let norm = |x: &Tensor, n: usize| x.layer_norm(&layer[n], &layer[n + 1], EPS);
            let linear = |x: Tensor, n: usize| x.linear(&layer[n], Some(&layer[n + 1]));
            let three =
                linear(norm(&x, 0)?, 2)?.reshape((&batch, &tokens, 3 * heads, width / heads))?;
            let part = |n: usize| three.narrow(2, n * heads, heads)?.transpose(1, 2);
            let mixed = part(0)?.attention(&part(1)?, &part(2)?, None, true, None)?;
            x = (linear(mixed.transpose(1, 2)?.reshape((&batch, &tokens, width))?, 4)? + x)?;
            x = (linear(linear(norm(&x, 6)?, 8)?.gelu()?, 10)? + x)?;
        }
        x.layer_norm(&last[0], &last[1], EPS)?.linear(table, None)
    }
}
