//! Finds a CBLAS library, and wraps its functions so that they cannot leave their slices.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};

use ndkeel_core::{Result, ensure, error};

const VARIABLE: &str = "NDKEEL_BLAS";

/// The usual libraries. The generic name is last, since it may be the slow reference one.
const USUAL: &[&str] = if cfg!(target_os = "macos") {
    &["/System/Library/Frameworks/Accelerate.framework/Accelerate"]
} else if cfg!(windows) {
    &["mkl_rt.3.dll", "mkl_rt.2.dll", "openblas.dll", "libopenblas.dll"]
} else {
    &[
        "libmkl_rt.so.3",
        "libmkl_rt.so.2",
        "libopenblas.so.0",
        "libblis.so.4",
        "libcblas.so.3",
        "libblas.so.3",
    ]
};

const ROW_MAJOR: c_int = 101;
const NO_TRANSPOSE: c_int = 111;
const TRANSPOSE: c_int = 112;

/// The order, two transpositions, m, n and k; α, A, lda, B and ldb; β, C and ldc.
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int,
    T, *const T, c_int, *const T, c_int,
    T, *mut T, c_int,
);
type Dot<T> = unsafe extern "C" fn(c_int, *const T, c_int, *const T, c_int) -> T;

#[derive(Clone, Debug)]
pub(crate) struct Library {
    name: String,
    pub(crate) single: Functions<f32>,
    pub(crate) double: Functions<f64>,
}

/// The functions of one precision.
#[derive(Clone, Debug)]
pub(crate) struct Functions<T> {
    gemm: Gemm<T>,
    dot: Dot<T>,
}

impl Library {
    pub(crate) fn find() -> Result<Self> {
        let asked = std::env::var_os(VARIABLE).unwrap_or_default();
        if !["", "1", "auto"].iter().any(|any| asked == *any) {
            // SAFETY: whoever sets the environment chooses the process's libraries in any case.
            return unsafe { Self::open(&asked) }.map_err(|error| error.context(VARIABLE));
        }
        // SAFETY: these are the names under which systems install CBLAS with 32-bit integers.
        let found = USUAL.iter().find_map(|name| unsafe { Self::open(name.as_ref()) }.ok());
        found.ok_or_else(|| {
            error!(NotFound, "no BLAS library among {}; {VARIABLE} names one", USUAL.join(", "))
        })
    }

    /// # Safety
    ///
    /// As for [`Blas::open`](crate::Blas::open).
    pub(crate) unsafe fn open(path: &OsStr) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let failed = |why| error!(NotFound, "cannot load BLAS from {name}: {why}");
        // SAFETY: the caller vouches for the library, and the types are those of `cblas.h`.
        unsafe {
            // It is never unloaded: its threads may outlive any handle.
            let library =
                std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(failed)?);
            let config =
                library.get::<unsafe extern "C" fn() -> *const c_char>(b"openblas_get_config");
            let wide_openblas = config.is_ok_and(|config| {
                CStr::from_ptr(config()).to_string_lossy().contains("USE64BITINT")
            });
            let wide_mkl =
                library.get::<unsafe extern "C" fn()>(b"MKL_Set_Interface_Layer").is_ok()
                    && std::env::var("MKL_INTERFACE_LAYER")
                        .is_ok_and(|layer| layer.to_uppercase().contains("ILP64"));
            let wide = wide_openblas || wide_mkl;
            ensure!(!wide, Unsupported, "{name} takes 64-bit integers, not 32-bit ones");
            let single = Functions::new(&library, 's').map_err(failed)?;
            let double = Functions::new(&library, 'd').map_err(failed)?;
            Ok(Self { name, single, double })
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

/// A matrix that BLAS can address: lines of neighbours that start `pitch` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    rows: c_int,
    columns: c_int,
    pitch: c_int,
    /// Whether the lines are columns.
    by_columns: bool,
}

impl Matrix {
    /// A matrix with these extents and strides, if BLAS has a way to say it.
    pub(crate) fn new(extents: [usize; 2], strides: [isize; 2]) -> Result<Self, &'static str> {
        let lines_along = |axis: usize| {
            let (len, other) = (extents[axis] as isize, 1 - axis);
            let pitch = if extents[other] == 1 { len } else { strides[other] };
            ((len == 1 || strides[axis] == 1) && pitch >= len).then_some((pitch, axis == 0))
        };
        let (pitch, by_columns) = lines_along(1)
            .or_else(|| lines_along(0))
            .ok_or("an operand has neither contiguous rows nor contiguous columns, in order")?;
        let narrow = |size: usize| match c_int::try_from(size) {
            Ok(0) => Err("an operand is empty"),
            size => size.map_err(|_| "a size or a stride does not fit 32 bits"),
        };
        let [rows, columns] = [narrow(extents[0])?, narrow(extents[1])?];
        Ok(Self { rows, columns, pitch: narrow(pitch as usize)?, by_columns })
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, by_columns: !self.by_columns, ..self }
    }

    /// The elements from the first to the last.
    fn span(self) -> usize {
        let Self { rows, columns, pitch, .. } =
            if self.by_columns { self.transposed() } else { self };
        (rows as usize - 1).saturating_mul(pitch as usize).saturating_add(columns as usize)
    }

    fn flag(self) -> c_int {
        if self.by_columns { TRANSPOSE } else { NO_TRANSPOSE }
    }
}

impl<T: From<u8>> Functions<T> {
    unsafe fn new(library: &libloading::Library, letter: char) -> Result<Self, libloading::Error> {
        let [gemm, dot] = ["gemm", "dot"].map(|name| format!("cblas_{letter}{name}"));
        // SAFETY: the caller gives the letter that goes with `T`.
        unsafe {
            Ok(Self { gemm: *library.get(gemm.as_bytes())?, dot: *library.get(dot.as_bytes())? })
        }
    }

    /// `output = left · right`, plus what `output` held if `add`.
    pub(crate) fn multiply(
        &self,
        [a, b, c]: [Matrix; 3],
        [left, right]: [&[T]; 2],
        output: &mut [T],
        add: bool,
    ) {
        if c.by_columns {
            return self.multiply([b, a, c].map(Matrix::transposed), [right, left], output, add);
        }
        assert!((a.rows, a.columns, b.columns) == (c.rows, b.rows, c.columns));
        let (left, right) = (left[..a.span()].as_ptr(), right[..b.span()].as_ptr());
        let (output, beta) = (output[..c.span()].as_mut_ptr(), T::from(add.into()));
        let (m, n, k) = (c.rows, c.columns, a.columns);
        // SAFETY: the sizes agree, each pitch is at least its line, and each slice holds its matrix.
        unsafe {
            (self.gemm)(
                ROW_MAJOR,
                a.flag(),
                b.flag(),
                m,
                n,
                k,
                1.into(),
                left,
                a.pitch,
                right,
                b.pitch,
                beta,
                output,
                c.pitch,
            );
        }
    }

    /// The dot product of a row and a column.
    pub(crate) fn dot(&self, [a, b]: [Matrix; 2], [left, right]: [&[T]; 2]) -> T {
        assert!((a.rows, a.columns, b.columns) == (1, b.rows, 1));
        let steps = [a, b.transposed()].map(|row| if row.by_columns { row.pitch } else { 1 });
        let (left, right) = (left[..a.span()].as_ptr(), right[..b.span()].as_ptr());
        // SAFETY: each slice holds its vector.
        unsafe { (self.dot)(a.columns, left, steps[0], right, steps[1]) }
    }
}
