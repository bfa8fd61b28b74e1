//! A dense array whose every operation is a loop over indices.

use std::fmt;

use ndkeel::DType;

use super::Num;

#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// In row-major order.
    pub(crate) data: Vec<Num>,
}

/// Visits every index of a shape in row-major order.
pub(crate) fn indices(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (i, extent) in index.iter_mut().zip(shape).rev() {
            *i = if *i + 1 == *extent { 0 } else { *i + 1 };
            if *i != 0 {
                break;
            }
        }
    }
}

/// The shape that compatible shapes broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let (mut long, short) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    let pairs = long.iter_mut().rev().zip(short.iter().rev());
    pairs.filter(|pair| *pair.0 == 1).for_each(|(extent, other)| *extent = *other);
    long
}

/// A shape or an index with `entries` in the place of `axis`.
pub(crate) fn with(list: &[usize], axis: usize, entries: &[usize]) -> Vec<usize> {
    [&list[..axis], entries, &list[axis + 1..]].concat()
}

impl Array {
    /// The elements that `element` gives for each index, [cast](Num::cast) to `dtype`.
    pub(crate) fn build<T: Into<Num>>(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> T,
    ) -> Self {
        let mut data = Vec::with_capacity(shape.iter().product());
        indices(shape, |index| data.push(element(index).into().cast(dtype)));
        Self { dtype, shape: shape.to_vec(), data }
    }

    pub(crate) fn list<T: Into<Num> + Copy>(dtype: DType, values: &[T]) -> Self {
        Self::build(dtype, &[values.len()], |i| values[i[0]])
    }

    pub(crate) fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let data = bytes.chunks(dtype.size()).map(|it| Num::from_bits(word(it), dtype)).collect();
        Self { dtype, shape: shape.to_vec(), data }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.data.len() * self.dtype.size());
        for x in &self.data {
            bytes.extend_from_slice(&x.to_bits(self.dtype).to_le_bytes()[..self.dtype.size()]);
        }
        bytes
    }

    fn position(&self, index: &[usize]) -> usize {
        let pairs = self.shape.iter().zip(&index[index.len() - self.shape.len()..]);
        pairs.fold(0, |position, (&extent, &i)| position * extent + if extent == 1 { 0 } else { i })
    }

    /// The element at an index of any shape that the array broadcasts to.
    pub(crate) fn at(&self, index: &[usize]) -> Num {
        self.data[self.position(index)]
    }

    pub(crate) fn set(&mut self, index: &[usize], value: impl Into<Num>) {
        let position = self.position(index);
        self.data[position] = value.into().cast(self.dtype);
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Self {
        Self::build(self.dtype, shape, |index| self.at(index))
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Self {
        let (shape, mut source): (Vec<_>, _) =
            (axes.iter().map(|&axis| self.shape[axis]).collect(), vec![0; axes.len()]);
        Self::build(self.dtype, &shape, |index| {
            axes.iter().zip(index).for_each(|(&axis, &i)| source[axis] = i);
            self.at(&source)
        })
    }

    /// The slices at `places` along an axis.
    pub(crate) fn pick(&self, axis: usize, places: &[usize]) -> Self {
        let mut source = self.shape.clone();
        Self::build(self.dtype, &with(&self.shape, axis, &[places.len()]), |index| {
            source.copy_from_slice(index);
            source[axis] = places[index[axis]];
            self.at(&source)
        })
    }

    /// For each index of the other axes, the elements along `axes`, and the shape of those others.
    pub(crate) fn lanes(&self, axes: &[usize]) -> (Vec<Vec<Num>>, Vec<usize>) {
        let others: Vec<_> = (0..self.shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let moved = self.permute(&[&others, axes].concat());
        let (outer, inner) = moved.shape.split_at(others.len());
        let len: usize = inner.iter().product();
        let lane = |n: usize| moved.data[n * len..][..len].to_vec();
        ((0..outer.iter().product()).map(lane).collect(), outer.to_vec())
    }

    /// Replaces each lane along an axis by the `len` elements that `f` makes of it.
    pub(crate) fn along(
        &self,
        axis: usize,
        dtype: DType,
        len: usize,
        f: impl Fn(&[Num]) -> Vec<Num>,
    ) -> Self {
        let (lanes, mut shape) = self.lanes(&[axis]);
        let data = lanes.iter().flat_map(|lane| f(lane)).map(|x| x.cast(dtype)).collect();
        let mut axes: Vec<_> = (0..shape.len()).collect();
        axes.insert(axis, shape.len());
        shape.push(len);
        Self { dtype, shape, data }.permute(&axes)
    }
}

/// Prints as `float32[2, 3]`.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
