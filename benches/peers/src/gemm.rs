//! Matrix products by the gemm crate and by OpenBLAS. One product gets all the threads; many are
//! split across them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use bench_protocol::{Node, sample};
use libloading::Library;
use rayon::prelude::*;

use crate::{Peer, Row};

/// The harness puts the path of the library from the `scipy-openblas32` wheel here.
const LIBRARY_VARIABLE: &str = "NDKEEL_BENCH_OPENBLAS";

// The values of CBLAS's enums.
const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);
#[rustfmt::skip]
type Gemv<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

trait Real: bytemuck::Pod + From<f32> + Into<f64> + Send + Sync {}
impl Real for f32 {}
impl Real for f64 {}

/// A dense matrix, stored by rows or by columns.
struct Matrix<T> {
    values: Vec<T>,
    rows: usize,
    columns: usize,
    transposed: bool,
}

struct Product<T> {
    a: Matrix<T>,
    b: Matrix<T>,
    out: Vec<T>,
}

struct Products<T> {
    products: Vec<Product<T>>,
    openblas: Option<OpenBlas<T>>,
}

struct OpenBlas<T> {
    gemm: Gemm<T>,
    gemv: Gemv<T>,
    version: String,
}

pub(crate) fn prepare(name: &str, row: &Row) -> Result<Box<dyn Peer>> {
    match &*row.work.nodes[0].dtype {
        "float32" => prepare_as::<f32>(name, row, 's'),
        "float64" => prepare_as::<f64>(name, row, 'd'),
        other => bail!("{name} does not multiply {other}"),
    }
}

fn prepare_as<T: Real>(name: &str, row: &Row, letter: char) -> Result<Box<dyn Peer>> {
    let steps = row.work.nodes.iter().filter(|node| !node.setup);
    let products = steps.map(|node| Product::<T>::new(row, node)).collect::<Result<Vec<_>>>()?;
    let threads = if products.len() == 1 { rayon::current_num_threads() } else { 1 };
    let openblas = (name == "openblas").then(|| OpenBlas::load(letter, threads)).transpose()?;
    Ok(Box::new(Products { products, openblas }))
}

impl<T: Real> Matrix<T> {
    fn new(row: &Row, node: Option<usize>, flipped: bool) -> Result<Self> {
        let n = node.context("an operand is not a tensor")?;
        let (node, values) = (&row.work.nodes[n], row.values::<T>(row.base(n))?);
        let [rows, columns] = node.shape[..] else { bail!("an operand is not a matrix") };
        ensure!(values.len() == rows * columns, "an operand is not dense");
        ensure!(c_int::try_from(values.len()).is_ok(), "an operand is too large");
        let (rows, columns) = if flipped { (columns, rows) } else { (rows, columns) };
        Ok(Self { values, rows, columns, transposed: (node.strides[1] > 1) != flipped })
    }

    /// The distances between columns and between rows.
    fn strides(&self) -> (isize, isize) {
        if self.transposed { (self.rows as isize, 1) } else { (1, self.columns as isize) }
    }

    /// CBLAS's transposition flag and leading dimension.
    fn cblas(&self) -> (c_int, c_int) {
        let (flag, pitch) =
            if self.transposed { (TRANSPOSED, self.rows) } else { (PLAIN, self.columns) };
        (flag, pitch as c_int)
    }
}

impl<T: Real> Product<T> {
    fn new(row: &Row, node: &Node) -> Result<Self> {
        let product = matches!(&*node.op, "matmul" | "linear") && node.args.len() == 2;
        ensure!(product, "{} is not a plain matrix product", node.op);
        let a = Matrix::new(row, node.operand(0), false)?;
        let b = Matrix::new(row, node.operand(1), node.op == "linear")?;
        ensure!(a.columns == b.rows, "the inner sizes differ");
        Ok(Self { out: vec![T::zeroed(); a.rows * b.columns], a, b })
    }

    #[rustfmt::skip]
    fn by_gemm(&mut self, parallelism: ::gemm::Parallelism) {
        let (Self { a, b, out }, zero, one) = (self, 0.0.into(), 1.0.into());
        let ((a_column, a_row), (b_column, b_row)) = (a.strides(), b.strides());
        // SAFETY: `new` checked that the three vectors hold dense matrices of these sizes.
        unsafe {
            ::gemm::gemm::<T>(
                a.rows, b.columns, a.columns,
                out.as_mut_ptr(), 1, b.columns as isize, false,
                a.values.as_ptr(), a_column, a_row,
                b.values.as_ptr(), b_column, b_row,
                zero, one, false, false, false, parallelism,
            );
        }
    }

    #[rustfmt::skip]
    fn by_openblas(&mut self, blas: &OpenBlas<T>) {
        let (Self { a, b, out }, zero, one) = (self, 0.0.into(), 1.0.into());
        let [m, n, k] = [a.rows, b.columns, a.columns].map(|size| size as c_int);
        let ((a_flag, a_pitch), (b_flag, b_pitch)) = (a.cblas(), b.cblas());
        let (x, y, out) = (a.values.as_ptr(), b.values.as_ptr(), out.as_mut_ptr());
        // SAFETY: `new` checked that the three vectors hold dense matrices of these sizes.
        unsafe {
            if m == 1 && b.transposed {
                (blas.gemv)(ROW_MAJOR, PLAIN, n, k, one, y, k, x, 1, zero, out, 1);
            } else {
                (blas.gemm)(
                    ROW_MAJOR, a_flag, b_flag, m, n, k, one, x, a_pitch, y, b_pitch, zero, out, n,
                );
            }
        }
    }
}

impl<T> OpenBlas<T> {
    /// `letter` is BLAS's name for `T`.
    fn load(letter: char, threads: usize) -> Result<Self> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        let path = std::env::var(LIBRARY_VARIABLE).context(LIBRARY_VARIABLE)?;
        // SAFETY: the library is OpenBLAS with 32-bit integers, these are its functions' types, and
        // it is never unloaded.
        unsafe {
            let opened = Library::new(path)?;
            let library = LIBRARY.get_or_init(|| opened);
            let set_threads = "scipy_openblas_set_num_threads";
            library.get::<unsafe extern "C" fn(c_int)>(set_threads)?(threads as c_int);
            let config = "scipy_openblas_get_config";
            let config = library.get::<unsafe extern "C" fn() -> *const c_char>(config)?();
            let config = CStr::from_ptr(config).to_string_lossy();
            Ok(Self {
                gemm: *library.get(format!("scipy_cblas_{letter}gemm").as_str())?,
                gemv: *library.get(format!("scipy_cblas_{letter}gemv").as_str())?,
                version: config.split(' ').nth(1).unwrap_or_default().into(),
            })
        }
    }
}

impl<T: Real> Peer for Products<T> {
    fn call(&mut self) -> Result<()> {
        let parallelism = match (self.products.len(), rayon::current_num_threads()) {
            (1, threads @ 2..) => ::gemm::Parallelism::Rayon(threads),
            _ => ::gemm::Parallelism::None,
        };
        self.products.par_iter_mut().for_each(|product| match &self.openblas {
            Some(blas) => product.by_openblas(blas),
            None => product.by_gemm(parallelism),
        });
        Ok(())
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        self.call()?;
        Ok(self.products.iter().flat_map(|product| sample(&product.out)).collect())
    }

    fn version(&self) -> String {
        self.openblas.as_ref().map_or_else(|| crate::locked("gemm"), |blas| blas.version.clone())
    }
}
