//! A job's arguments other than its arrays: shapes, index arguments, reals and integer arrays.

use bytemuck::Pod;
use ndkeel_core::{Dim, Extent, Point, Result, Shape, Whole, ensure, error};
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

/// The place of an argument among the words of its section.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Shapes(usize),
    Indices(usize),
    Reals(usize),
    IntArrays(usize),
}

/// The borrowed arguments of one job. One that follows parameters reads as its value at some point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Args<'a> {
    shapes: Lists<'a>,
    indices: &'a [i64],
    reals: &'a [f64],
    int_arrays: Lists<'a>,
    free: &'a [(Place, Dim)],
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
        Self { shapes, indices, reals, int_arrays, free: &[] }
    }

    /// The arguments that follow parameters.
    #[inline]
    pub fn dims(self) -> impl ExactSizeIterator<Item = &'a Dim> {
        self.free.iter().map(|free| &free.1)
    }

    #[inline]
    fn whole<N: Whole>(self, place: Place, word: i64) -> N {
        N::of_argument(word, self.free.iter().find(|free| free.0 == place).map(|free| &free.1))
    }

    /// Whether the `n`-th index argument follows parameters.
    pub(crate) fn is_free_index(self, n: usize) -> bool {
        self.free.iter().any(|free| free.0 == Place::Indices(n))
    }

    /// The `n`-th index argument, which may follow parameters.
    pub(crate) fn size<N: Whole>(self, n: usize) -> Result<N> {
        Ok(self.whole(Place::Indices(n), self.index(n)?))
    }

    /// The first integer array, which may follow parameters.
    #[doc(hidden)]
    pub fn sizes<N: Whole>(self) -> Result<SmallVec<[N; 6]>> {
        let words = self.int_array(0)?.iter().zip(1..);
        Ok(words.map(|(&word, at)| self.whole(Place::IntArrays(at), word)).collect())
    }

    /// The first shape, which may follow parameters.
    pub(crate) fn extents<E: Extent>(self) -> Result<Shape<E>> {
        let words = present(self.shapes.iter().next(), "shape", 0)?;
        let extents = words.iter().zip(1..).map(|(&word, at)| {
            let extent: E::Signed = self.whole(Place::Shapes(at), word);
            ensure!(extent.most() >= 0, Shape, "{words:?} has a negative extent");
            Ok(E::unsigned(extent))
        });
        extents.collect()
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
    free: Vec<(Place, Dim)>,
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

    /// Appends a shape that may follow parameters.
    #[must_use]
    pub fn dim_shape(mut self, extents: &[Dim]) -> Self {
        self.shapes.push(extents.len() as i64);
        for extent in extents {
            let word = self.word(Place::Shapes(self.shapes.len()), extent);
            self.shapes.push(word);
        }
        self
    }

    /// Appends an index argument that may follow parameters.
    #[must_use]
    pub fn dim_index(mut self, value: &Dim) -> Self {
        let word = self.word(Place::Indices(self.indices.len()), value);
        self.index(word)
    }

    /// Appends a real that may follow parameters.
    #[must_use]
    pub fn dim_real(mut self, value: &Dim) -> Self {
        let word = self.word(Place::Reals(self.reals.len()), value);
        self.real(word as f64)
    }

    /// Appends an integer array that may follow parameters.
    #[must_use]
    pub fn dim_array(mut self, values: &[Dim]) -> Self {
        self.int_arrays.push(values.len() as i64);
        for value in values {
            let word = self.word(Place::IntArrays(self.int_arrays.len()), value);
            self.int_arrays.push(word);
        }
        self
    }

    #[inline]
    fn word(&mut self, place: Place, dim: &Dim) -> i64 {
        if dim.fixed().is_none() {
            self.free.push((place, dim.clone()));
        }
        dim.at(Point::CURRENT)
    }

    /// Gives the arguments that follow parameters their values at a point.
    pub fn evaluate(&mut self, point: &Point) {
        for (place, dim) in &self.free {
            match (*place, dim.at(point)) {
                (Place::Shapes(at), word) => self.shapes[at] = word,
                (Place::Indices(at), word) => self.indices[at] = word,
                (Place::Reals(at), word) => self.reals[at] = word as f64,
                (Place::IntArrays(at), word) => self.int_arrays[at] = word,
            }
        }
    }

    /// Borrows the arguments.
    #[inline]
    pub fn args(&self) -> Args<'_> {
        let Self { shapes, indices, reals, int_arrays, free } = self;
        Args { shapes: Lists(shapes), indices, reals, int_arrays: Lists(int_arrays), free }
    }
}

impl From<Args<'_>> for ArgsBuf {
    fn from(Args { shapes, indices, reals, int_arrays, free }: Args<'_>) -> Self {
        Self {
            shapes: SmallVec::from_slice(shapes.0),
            indices: SmallVec::from_slice(indices),
            reals: SmallVec::from_slice(reals),
            int_arrays: SmallVec::from_slice(int_arrays.0),
            free: free.to_vec(),
        }
    }
}

fn append<const N: usize>(words: &mut SmallVec<[i64; N]>, list: &[impl Pod]) {
    words.push(list.len() as i64);
    words.extend_from_slice(bytemuck::cast_slice(list));
}
