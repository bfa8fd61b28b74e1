//! A transformer's layers over rows of float64, one a token.

use super::Model;

pub(crate) type Rows = Vec<Vec<f64>>;

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(crate) fn add(a: &Rows, b: &Rows) -> Rows {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a + b).collect()).collect()
}

pub(crate) fn map(x: &Rows, function: fn(f64) -> f64) -> Rows {
    x.iter().map(|row| row.iter().copied().map(function).collect()).collect()
}

pub(crate) fn attention(
    [query, key, value]: [Rows; 3],
    heads: usize,
    scale: f64,
    causal: bool,
) -> Rows {
    let width = query[0].len() / heads;
    let element = |i: usize, column: usize| {
        let head = column / width * width..(column / width + 1) * width;
        let score = |key: &Vec<f64>| dot(&query[i][head.clone()], &key[head.clone()]);
        let seen = &key[..if causal { i + 1 } else { key.len() }];
        let weights = seen.iter().map(|key| (score(key) * scale).exp());
        weights.clone().zip(&value).map(|(w, row)| w * row[column]).sum::<f64>()
            / weights.sum::<f64>()
    };
    (0..query.len())
        .map(|i| (0..heads * width).map(|column| element(i, column)).collect())
        .collect()
}

impl Model {
    pub(crate) fn rows(&self, table: &str, width: usize, ids: impl Iterator<Item = usize>) -> Rows {
        ids.map(|id| self.weights[table][id * width..][..width].to_vec()).collect()
    }

    fn module(&self, name: &str) -> [&[f64]; 2] {
        ["weight", "bias"].map(|part| &self.weights[&format!("{name}.{part}")][..])
    }

    /// The weight is `[out, in]`, or `[in, out]` if `transposed`.
    pub(crate) fn linear(&self, name: &str, x: &Rows, transposed: bool) -> Rows {
        let ([weight, bias], inputs) = (self.module(name), x[0].len());
        let at = |o: usize, i: usize| {
            weight[if transposed { i * bias.len() + o } else { o * inputs + i }]
        };
        let output =
            |row: &[f64], o: usize| (0..inputs).fold(bias[o], |sum, i| sum + row[i] * at(o, i));
        x.iter().map(|row| (0..bias.len()).map(|o| output(row, o)).collect()).collect()
    }

    pub(crate) fn layer_norm(&self, name: &str, x: &Rows, eps: f64) -> Rows {
        let ([weight, bias], n) = (self.module(name), x[0].len() as f64);
        let normalise = |row: &Vec<f64>| {
            let mean = row.iter().sum::<f64>() / n;
            let spread = (dot(row, row) / n - mean * mean + eps).sqrt();
            (0..row.len()).map(|k| (row[k] - mean) / spread * weight[k] + bias[k]).collect()
        };
        x.iter().map(normalise).collect()
    }
}
