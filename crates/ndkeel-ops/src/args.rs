//! A job's arguments other than its arrays: shapes, index arguments, reals and integer arrays.

use bytemuck::Pod;
use ndkeel_core::{Result, ensure, error};
use smallvec::SmallVec;

/// Lists of varying length, one after another, each led by its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lists<'a>(&'a [i64]);

impl<'a> Lists<'a> {
    /// Checks that `words` is a whole number of lists.
    #[inline]
    pub fn new(words: &'a [i64]) -> Result<Self> {
        let mut rest = words;
        while let [len, tail @ ..] = rest {
            ensure!(*len as usize <= tail.len(), Format, "a list of {len} runs past its section");
            rest = &tail[*len as usize..];
        }
        Ok(Self(words))
    }

    /// The lengths and entries, as they are packed.
    #[inline]
    pub fn words(self) -> &'a [i64] {
        self.0
    }

    /// The number of lists.
    #[inline]
    pub fn len(self) -> usize {
        self.iter().count()
    }

    /// Whether there are no lists.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Each list in turn.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = &'a [i64]> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (len, tail) = rest.split_first()?;
            let list;
            (list, rest) = tail.split_at(*len as usize);
            Some(list)
        })
    }
}

/// The borrowed arguments of one job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Args<'a> {
    shapes: Lists<'a>,
    indices: &'a [i64],
    reals: &'a [f64],
    int_arrays: Lists<'a>,
}

impl<'a> Args<'a> {
    /// No arguments.
    pub const NONE: Args<'static> = Args::new(Lists(&[]), &[], &[], Lists(&[]));

    /// Arguments from their four sections.
    #[inline]
    pub const fn new(
        shapes: Lists<'a>,
        indices: &'a [i64],
        reals: &'a [f64],
        int_arrays: Lists<'a>,
    ) -> Self {
        Self { shapes, indices, reals, int_arrays }
    }

    /// Whether there are none of any kind.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.shapes.0.len() | self.indices.len() | self.reals.len() | self.int_arrays.0.len() == 0
    }

    /// All the shapes.
    #[inline]
    pub fn shapes(self) -> Lists<'a> {
        self.shapes
    }

    /// All the index arguments.
    #[inline]
    pub fn indices(self) -> &'a [i64] {
        self.indices
    }

    /// All the reals.
    #[inline]
    pub fn reals(self) -> &'a [f64] {
        self.reals
    }

    /// All the integer arrays.
    #[inline]
    pub fn int_arrays(self) -> Lists<'a> {
        self.int_arrays
    }

    /// The `n`-th shape.
    pub fn shape(self, n: usize) -> Result<&'a [usize]> {
        let shape = present(self.shapes.iter().nth(n), "shape", n)?;
        ensure!(shape.iter().all(|&extent| extent >= 0), Shape, "{shape:?} has a negative extent");
        Ok(bytemuck::cast_slice(shape))
    }

    /// The `n`-th index argument.
    pub fn index(self, n: usize) -> Result<i64> {
        present(self.indices.get(n).copied(), "index argument", n)
    }

    /// The `n`-th real.
    pub fn real(self, n: usize) -> Result<f64> {
        present(self.reals.get(n).copied(), "real", n)
    }

    /// The `n`-th integer array.
    pub fn int_array(self, n: usize) -> Result<&'a [i64]> {
        present(self.int_arrays.iter().nth(n), "integer array", n)
    }
}

fn present<T>(found: Option<T>, kind: &str, n: usize) -> Result<T> {
    found.ok_or_else(|| error!(Argument, "{kind} {n} is missing"))
}

/// The owned form of [`Args`]. Each method appends one argument.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgsBuf {
    shapes: SmallVec<[i64; 5]>,
    indices: SmallVec<[i64; 4]>,
    reals: SmallVec<[f64; 2]>,
    int_arrays: SmallVec<[i64; 6]>,
}

impl ArgsBuf {
    /// No arguments yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a shape.
    #[must_use]
    pub fn shape(mut self, extents: &[usize]) -> Self {
        append(&mut self.shapes, extents);
        self
    }

    /// Appends an index argument.
    #[must_use]
    pub fn index(mut self, value: impl Into<i64>) -> Self {
        self.indices.push(value.into());
        self
    }

    /// Appends a real.
    #[must_use]
    pub fn real(mut self, value: f64) -> Self {
        self.reals.push(value);
        self
    }

    /// Appends an integer array.
    #[must_use]
    pub fn int_array(mut self, values: &[i64]) -> Self {
        append(&mut self.int_arrays, values);
        self
    }

    /// Borrows the arguments.
    #[inline]
    pub fn args(&self) -> Args<'_> {
        Args::new(Lists(&self.shapes), &self.indices, &self.reals, Lists(&self.int_arrays))
    }
}

fn append<const N: usize>(words: &mut SmallVec<[i64; N]>, list: &[impl Pod]) {
    words.push(list.len() as i64);
    words.extend_from_slice(bytemuck::cast_slice(list));
}
