//! Decompositions of stacks of float64 matrices, on faer. `linalg.py` has the shapes and the dtypes.

use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef, Side};
use ndkeel::Tensor;
use ndkeel_core::{ensure, error};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Array, Given, arrays};
use crate::errors::Outcome;
use crate::values::ensure_readable;
use crate::work::work;

pyo3::create_exception!(
    ndkeel.linalg,
    LinAlgError,
    PyValueError,
    "A matrix is singular, or has no such decomposition."
);

type Matrix<'a> = MatRef<'a, f64>;
/// Why one matrix has no answer.
type Refusal = &'static str;

const NO_CONVERGENCE: Refusal = "the decomposition did not converge";

fn column(values: impl Iterator<Item = f64>) -> Mat<f64> {
    let values: Vec<_> = values.collect();
    Mat::from_fn(values.len(), 1, |row, _| values[row])
}

/// The matrix times a power of two that brings its largest element near one, and the inverse of that
/// power. The iterations square elements, which could otherwise overflow or vanish.
fn scaled(a: Matrix<'_>) -> (Mat<f64>, f64) {
    let most = a.norm_max();
    let scale =
        if most.is_normal() { 2f64.powi(most.log2().floor().min(1022.0) as i32) } else { 1.0 };
    (Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)] / scale), scale)
}

/// The sign of a permutation.
fn parity(order: &[usize]) -> f64 {
    let (mut order, mut sign) = (order.to_vec(), 1.0);
    for n in 0..order.len() {
        while order[n] != n {
            let target = order[n];
            order.swap(n, target);
            sign = -sign;
        }
    }
    sign
}

/// The results for one matrix, which has at least one element.
fn one(kind: &str, a: Matrix<'_>, b: Matrix<'_>) -> Result<Vec<Mat<f64>>, Refusal> {
    let finite = |a| match Matrix::is_all_finite(&a) {
        true => Ok(scaled(a)),
        false => Err("the matrix has an infinity or a NaN"),
    };
    let lower = || Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[(i.max(j), i.min(j))]);
    Ok(match kind {
        "cholesky" => {
            let factors = a.llt(Side::Lower).map_err(|_| "the matrix is not positive definite")?;
            vec![factors.L().to_owned()]
        }
        "pivots" => {
            let factors = a.partial_piv_lu();
            // After a pivot of zero, the later ones are NaN.
            let pivots =
                factors.U().diagonal().column_vector().iter().scan(false, |is_singular, &it| {
                    *is_singular |= it == 0.0;
                    Some(if *is_singular { 0.0 } else { it })
                });
            vec![column(pivots.chain([parity(factors.P().arrays().0)]))]
        }
        "solve" => {
            let factors = a.partial_piv_lu();
            if factors.U().diagonal().column_vector().iter().any(|&pivot| pivot == 0.0) {
                return Err("the matrix is singular");
            }
            vec![factors.solve(b)]
        }
        "qr" | "complete qr" => {
            let (a, scale) = scaled(a);
            let factors = a.qr();
            let (q, r) = match kind {
                "qr" => (factors.compute_thin_Q(), factors.thin_R()),
                _ => (factors.compute_Q(), factors.thin_R()),
            };
            let entry = |i, j| if i < r.nrows() { r[(i, j)] * scale } else { 0.0 };
            let r = Mat::from_fn(q.ncols(), a.ncols(), entry);
            vec![q, r]
        }
        "eigh" => {
            let symmetric = lower();
            let (a, scale) = finite(symmetric.as_ref())?;
            let it = a.self_adjoint_eigen(Side::Lower).map_err(|_| NO_CONVERGENCE)?;
            vec![column(it.S().column_vector().iter().map(|it| it * scale)), it.U().to_owned()]
        }
        "eigvalsh" => {
            let symmetric = lower();
            let (a, scale) = finite(symmetric.as_ref())?;
            let values = a.self_adjoint_eigenvalues(Side::Lower).map_err(|_| NO_CONVERGENCE)?;
            vec![column(values.into_iter().map(|it| it * scale))]
        }
        "svd" | "full svd" => {
            let (a, scale) = finite(a)?;
            let it =
                if kind == "svd" { a.thin_svd() } else { a.svd() }.map_err(|_| NO_CONVERGENCE)?;
            let values = column(it.S().column_vector().iter().map(|it| it * scale));
            vec![it.U().to_owned(), values, it.V().transpose().to_owned()]
        }
        "svdvals" => {
            let (a, scale) = finite(a)?;
            let values = a.singular_values().map_err(|_| NO_CONVERGENCE)?;
            vec![column(values.into_iter().map(|it| it * scale))]
        }
        _ => return Err("there is no such decomposition"),
    })
}

/// Decomposes each matrix of a CPU array `[count, rows, columns]`, with right-hand sides `b` for
/// "solve". Result `n` has `sizes[n]` elements for each, and is flat.
#[pyfunction]
pub(crate) fn decompose(
    py: Python<'_>,
    kind: &str,
    a: Given,
    b: Option<Given>,
    sizes: Vec<usize>,
) -> Outcome<Vec<Array>> {
    ensure_readable()?;
    let runtime = a.0.runtime();
    let stack = |x: &Tensor| match x.shape()[..] {
        [count, rows, columns] => Ok((x.to_vec::<f64>()?, count, rows, columns)),
        _ => Err(error!(Shape, "{x:?} is not a stack of matrices")),
    };
    let results = work(py, runtime, || {
        let (a, count, rows, columns) = stack(&a.0)?;
        let (b, _, b_rows, b_columns) = b.map_or(Ok((Vec::new(), 0, 0, 0)), |b| stack(&b.0))?;
        ensure!(b.len() == count * b_rows * b_columns, Shape, "the stacks differ in length");
        // faer would abort where this fails.
        let all = sizes.iter().fold(0, |all: usize, &size| all.saturating_add(size));
        runtime.context().block(all.saturating_mul(count + 2).saturating_mul(size_of::<f64>()))?;
        let mut results: Vec<_> =
            sizes.iter().map(|size| Vec::with_capacity(size * count)).collect();
        for n in 0..count {
            let part = |values, rows: usize, columns: usize| {
                let values: &[f64] = values;
                MatRef::from_row_major_slice(
                    &values[n * rows * columns..][..rows * columns],
                    rows,
                    columns,
                )
            };
            let found = match one(kind, part(&a, rows, columns), part(&b, b_rows, b_columns)) {
                Ok(found) => found,
                Err(refusal) => return Ok(Err(refusal)),
            };
            for (result, matrix) in results.iter_mut().zip(&found) {
                matrix.row_iter().for_each(|row| result.extend(row.iter().copied()));
            }
        }
        let flat = |(values, size): (Vec<f64>, &usize)| runtime.from_vec(values, [size * count]);
        results.into_iter().zip(&sizes).map(flat).collect::<ndkeel::Result<Vec<_>>>().map(Ok)
    })?;
    Ok(arrays(results.map_err(LinAlgError::new_err)?))
}
