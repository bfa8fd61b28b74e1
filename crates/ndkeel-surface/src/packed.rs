//! The words of one job, read in place. `docs/surface.md` specifies the format.

use bytemuck::cast_slice;
use ndkeel_core::{DType, Result, View, error};
use ndkeel_memory::Block;
use ndkeel_ops::{Args, Lists};

use crate::Array;

/// A job starts with its op's code, the numbers of its outputs and inputs, and the lengths of its
/// four sections of arguments. Its arrays follow, and then those sections.
pub(crate) const JOB_HEADER: usize = 7;
/// An array starts with its block's slot, its dtype, its offset and its rank. Its extents and its
/// strides follow.
pub(crate) const ARRAY_HEADER: usize = 4;
pub(crate) const SLOT: usize = 0;
pub(crate) const OFFSET: usize = 2;
pub(crate) const RANK: usize = 3;

const CHECKED: &str = "a surface holds only checked jobs";

/// The words of one array. Equal words mean the same elements, since unused strides are zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packed<'a>(pub(crate) &'a [i64]);

impl<'a> Packed<'a> {
    /// The array at the start of `words`.
    #[inline]
    pub(crate) fn first(words: &'a [i64]) -> Self {
        Self(&words[..ARRAY_HEADER + 2 * words[RANK] as usize])
    }

    #[inline]
    pub(crate) fn write(words: &mut impl Extend<i64>, slot: usize, dtype: DType, view: View<'_>) {
        words.extend([slot as i64, dtype.code().into(), view.offset() as i64, view.rank() as i64]);
        words.extend(view.shape().iter().map(|&extent| extent as i64));
        let axes = view.shape().iter().zip(view.strides());
        words.extend(axes.map(|(&extent, &stride)| if extent > 1 { stride as i64 } else { 0 }));
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        self.0[SLOT] as usize
    }

    #[inline]
    pub(crate) fn dtype(self) -> DType {
        DType::from_code(self.0[1] as u64).expect(CHECKED)
    }

    #[inline]
    pub(crate) fn shape(self) -> &'a [usize] {
        cast_slice(&self.0[ARRAY_HEADER..][..self.0[RANK] as usize])
    }

    #[inline]
    fn view(self) -> Result<View<'a>> {
        let strides = cast_slice(&self.0[ARRAY_HEADER + self.shape().len()..]);
        View::new(self.shape(), strides, self.0[OFFSET] as usize)
    }

    /// Decodes words that were checked before.
    #[inline]
    pub(crate) fn array(self, blocks: &'a [Block]) -> Array<'a> {
        Array {
            block: &blocks[self.slot()],
            dtype: self.dtype(),
            view: self.view().expect(CHECKED),
        }
    }

    /// Decodes words that may hold anything.
    pub(crate) fn check(self, blocks: &'a [Block]) -> Result<Array<'a>> {
        let (slot, code, count) = (self.0[SLOT], self.0[1], blocks.len());
        let block = blocks.get(slot as usize);
        let block = block.ok_or_else(|| error!(Format, "block {slot} is not among the {count}"))?;
        let dtype = DType::from_code(code as u64);
        let dtype = dtype.ok_or_else(|| error!(DType, "no dtype has the code {code}"))?;
        Array::new(block, dtype, self.view()?)
    }
}

/// A checked job at the start of some words.
#[derive(Clone, Copy)]
pub(crate) struct PackedJob<'a>(pub(crate) &'a [i64]);

impl<'a> PackedJob<'a> {
    #[inline]
    pub(crate) fn outputs(self) -> usize {
        self.0[1] as usize
    }

    /// Each array, outputs first, with its position among the job's words.
    #[inline]
    pub(crate) fn positions(self) -> impl ExactSizeIterator<Item = (usize, Packed<'a>)> + Clone {
        let mut next = JOB_HEADER;
        (0..self.outputs() + self.0[2] as usize).map(move |_| {
            let (at, array) = (next, Packed::first(&self.0[next..]));
            next += array.0.len();
            (at, array)
        })
    }

    /// Each array, outputs first, with whether it is written.
    #[inline]
    pub(crate) fn uses(self) -> impl ExactSizeIterator<Item = (Packed<'a>, bool)> + Clone {
        self.positions().enumerate().map(move |(n, (_, array))| (array, n < self.outputs()))
    }

    #[inline]
    pub(crate) fn inputs(self) -> impl Iterator<Item = Packed<'a>> + Clone {
        self.uses().filter(|(_, written)| !written).map(|(array, _)| array)
    }

    #[inline]
    pub(crate) fn output(self) -> Packed<'a> {
        Packed::first(&self.0[JOB_HEADER..])
    }

    #[inline]
    pub(crate) fn args(self) -> Args<'a> {
        if self.0[3..JOB_HEADER] == [0; 4] {
            return Args::NONE;
        }
        sections(self.0, &self.0[self.arrays_end()..]).expect(CHECKED)
    }

    /// The job's words alone.
    pub(crate) fn words(self) -> &'a [i64] {
        &self.0[..self.arrays_end() + self.0[3..JOB_HEADER].iter().sum::<i64>() as usize]
    }

    fn arrays_end(self) -> usize {
        self.positions().last().map_or(JOB_HEADER, |(at, array)| at + array.0.len())
    }
}

/// The arguments at the start of `words`, by the lengths in a job's `header`.
pub(crate) fn sections<'a>(header: &[i64], mut words: &'a [i64]) -> Result<Args<'a>> {
    let mut next = |n: usize, name: &str| {
        let section = words.split_off(..header[3 + n] as usize);
        section.ok_or_else(|| error!(Format, "the {name} run past the end of the words"))
    };
    let shapes = Lists::new(next(0, "shapes")?).map_err(|error| error.context("shapes"))?;
    let (indices, reals) = (next(1, "index arguments")?, cast_slice(next(2, "reals")?));
    let lists = Lists::new(next(3, "integer arrays")?);
    Ok(Args::new(shapes, indices, reals, lists.map_err(|error| error.context("integer arrays"))?))
}
