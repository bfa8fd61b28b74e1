//! What a careful programmer would write for many small ops with no library: one thread,
//! preallocated slices, and loops that the compiler vectorises, the exponential included.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Neg, Sub};

use anyhow::{Context, Result, bail};
use bench_protocol::{INPUT, sample};

use crate::{Peer, Row};

/// Independent partial results, so that a reduction vectorises.
const LANES: usize = 8;

/// A kernel takes its two operands, its output, and the columns of the first operand.
type Kernel<T> = fn(&[T], &[T], &mut [T], usize);

/// A matrix in an arena.
#[derive(Clone, Copy, Default)]
struct Place {
    start: usize,
    shape: [usize; 2],
    strides: [usize; 2],
}

struct Job<T> {
    kernel: Kernel<T>,
    operands: [Place; 2],
    out: Place,
}

/// The values and jobs of one dtype, which depend on no other's.
#[derive(Default)]
struct Arena<T> {
    values: Vec<T>,
    jobs: Vec<Job<T>>,
    gathered: [Vec<T>; 2],
}

#[derive(Default)]
struct Loop {
    arenas: (Arena<f32>, Arena<f64>, Arena<i32>),
    results: Vec<(String, Place)>,
}

pub(crate) fn prepare(row: &Row) -> Result<Box<dyn Peer>> {
    let (mut peer, mut places) = (Loop::default(), Vec::new());
    for (n, node) in row.work.nodes.iter().enumerate() {
        let (arenas, op) = (&mut peer.arenas, &*node.op);
        places.push(match &*node.dtype {
            "float32" => arenas.0.add(row, n, &places, float_kernel(op))?,
            "float64" => arenas.1.add(row, n, &places, float_kernel(op))?,
            // Sums of int32 are the only int64s, and the row keeps them small.
            "int32" | "int64" => arenas.2.add(row, n, &places, kernel(op))?,
            other => bail!("the loop has no {other}"),
        });
    }
    let result = |&n: &usize| (row.work.nodes[n].dtype.clone(), places[n]);
    peer.results = row.work.results.iter().map(result).collect();
    Ok(Box::new(peer))
}

impl Place {
    fn len(self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Its elements in a row, through `spare` if they are strided.
    fn read<'a, T: Copy>(self, values: &'a [T], spare: &'a mut [T]) -> &'a [T] {
        let (values, [down, across]) = (&values[self.start..], self.strides);
        if self.strides == [self.shape[1], 1] {
            return &values[..self.len()];
        }
        for (row, to) in spare[..self.len()].chunks_exact_mut(self.shape[1]).enumerate() {
            let from = &values[row * down..];
            to.iter_mut().enumerate().for_each(|(column, to)| *to = from[column * across]);
        }
        &spare[..self.len()]
    }
}

impl<T: Number> Arena<T> {
    fn add(
        &mut self,
        row: &Row,
        n: usize,
        places: &[Place],
        kernel: Option<Kernel<T>>,
    ) -> Result<Place> {
        let (node, start) = (&row.work.nodes[n], self.values.len());
        let mut place = match (&node.shape[..], &node.strides[..]) {
            (&[rows, columns], &[down, across]) => {
                Place { start, shape: [rows, columns], strides: [down as usize, across as usize] }
            }
            _ => Place { start, shape: [1, node.elements()], strides: [node.elements(), 1] },
        };
        if node.op == INPUT {
            self.values.extend(row.values::<T>(n)?);
        } else if node.setup {
            place.start = places[row.base(n)].start;
        } else {
            let kernel = kernel.with_context(|| format!("the loop has no {}", node.op))?;
            let empty = Place { strides: [0, 1], ..Place::default() };
            let operands = [0, 1].map(|n| node.operand(n).map_or(empty, |value| places[value]));
            self.values.resize(start + place.len(), T::default());
            self.jobs.push(Job { kernel, operands, out: place });
        }
        for spare in &mut self.gathered {
            spare.resize(spare.len().max(place.len()), T::default());
        }
        Ok(place)
    }

    fn run(&mut self) {
        let [first, second] = &mut self.gathered;
        for Job { kernel, operands: [a, b], out } in &self.jobs {
            let (earlier, rest) = self.values.split_at_mut(out.start);
            let (x, y) = (a.read(earlier, first), b.read(earlier, second));
            kernel(x, y, &mut rest[..out.len()], a.shape[1]);
        }
    }

    fn samples(&self, place: Place) -> Vec<f64> {
        sample(&self.values[place.start..][..place.len()]).collect()
    }
}

impl Peer for Loop {
    fn call(&mut self) -> Result<()> {
        self.arenas.0.run();
        self.arenas.1.run();
        self.arenas.2.run();
        Ok(())
    }

    fn checked_call(&mut self) -> Result<Vec<f64>> {
        self.call()?;
        let samples = self.results.iter().flat_map(|(dtype, place)| match &**dtype {
            "float32" => self.arenas.0.samples(*place),
            "float64" => self.arenas.1.samples(*place),
            _ => self.arenas.2.samples(*place),
        });
        Ok(samples.collect())
    }
}

fn kernel<T: Number>(op: &str) -> Option<Kernel<T>> {
    Some(match op {
        "add" => |a, b, out, _| zip(a, b, out, |a, b| a + b),
        "subtract" => |a, b, out, _| zip(a, b, out, |a, b| a - b),
        "multiply" => |a, b, out, _| zip(a, b, out, |a, b| a * b),
        "divide" => |a, b, out, _| zip(a, b, out, |a, b| a / b),
        "maximum" => |a, b, out, _| zip(a, b, out, greater),
        "minimum" => |a, b, out, _| zip(a, b, out, lesser),
        "negative" => |a, _, out, _| map(a, out, |x| -x),
        "abs" => |a, _, out, _| map(a, out, |x| greater(x, -x)),
        "square" => |a, _, out, _| map(a, out, |x| x * x),
        "relu" => |a, _, out, _| map(a, out, |x| greater(x, T::default())),
        "sum" => |a, _, out, _| out[0] = fold(a, T::default(), |a, b| a + b),
        "max" => |a, _, out, _| out[0] = fold(a, a[0], greater),
        "min" => |a, _, out, _| out[0] = fold(a, a[0], lesser),
        _ => return None,
    })
}

fn float_kernel<T: Float>(op: &str) -> Option<Kernel<T>> {
    Some(match op {
        "sqrt" => |a, _, out, _| map(a, out, T::sqrt),
        "floor" => |a, _, out, _| map(a, out, T::floor),
        "ceil" => |a, _, out, _| map(a, out, |x| -(-x).floor()),
        "exp" => |a, _, out, _| map(a, out, exp),
        "sigmoid" => |a, _, out, _| map(a, out, sigmoid),
        "tanh" => |a, _, out, _| map(a, out, |x| T::of(2.0) * sigmoid(x + x) - T::of(1.0)),
        "mean" => |a, _, out, _| out[0] = fold(a, T::of(0.0), |a, b| a + b) / T::of(a.len() as f64),
        "matmul" => matmul,
        _ => return kernel(op),
    })
}

fn greater<T: Number>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

fn lesser<T: Number>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

fn map<T: Copy>(a: &[T], out: &mut [T], f: impl Fn(T) -> T) {
    out.iter_mut().zip(a).for_each(|(out, &a)| *out = f(a));
}

fn zip<T: Copy>(a: &[T], b: &[T], out: &mut [T], f: impl Fn(T, T) -> T) {
    out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = f(a, b));
}

fn fold<T: Copy>(a: &[T], start: T, f: impl Fn(T, T) -> T) -> T {
    let (groups, rest) = a.as_chunks::<LANES>();
    let lanes = groups.iter().fold([start; LANES], |all, group| from_fn(|n| f(all[n], group[n])));
    lanes.iter().chain(rest).fold(start, |total, &x| f(total, x))
}

fn matmul<T: Float>(a: &[T], b: &[T], out: &mut [T], inner: usize) {
    let columns = b.len() / inner;
    for (a, out) in a.chunks_exact(inner).zip(out.chunks_exact_mut(columns)) {
        match columns {
            16.. => row_product::<T, 16>(a, b, out),
            8.. => row_product::<T, 8>(a, b, out),
            4.. => row_product::<T, 4>(a, b, out),
            _ => row_product::<T, 1>(a, b, out),
        }
    }
}

/// One row of a product, `N` columns at a time in registers. The last group overlaps.
fn row_product<T: Float, const N: usize>(a: &[T], b: &[T], out: &mut [T]) {
    let columns = out.len();
    for start in (0..columns).step_by(N).map(|start| start.min(columns - N)) {
        let mut sums = [T::default(); N];
        for (k, &a) in a.iter().enumerate() {
            let b = &b[k * columns + start..][..N];
            sums = from_fn(|n| a.mul_add(b[n], sums[n]));
        }
        out[start..][..N].copy_from_slice(&sums);
    }
}

#[inline(always)]
fn sigmoid<T: Float>(x: T) -> T {
    T::of(1.0) / (T::of(1.0) + exp(-x))
}

/// A power of two times a Taylor series. It saturates at e^±80 and ignores NaN.
#[inline(always)]
fn exp<T: Float>(x: T) -> T {
    use std::f64::consts::{LN_2, LOG2_E};
    let x = greater(lesser(x, T::of(80.0)), T::of(-80.0));
    let whole = x.mul_add(T::of(LOG2_E), T::of(0.5)).floor();
    let rest = whole.mul_add(T::of(-LN_2), x);
    let coefficient = |n: usize| T::of(INVERSE_FACTORIALS[n]);
    let terms = (0..T::DEGREE).rev().map(coefficient);
    terms.fold(coefficient(T::DEGREE), |sum, term| sum.mul_add(rest, term)) * whole.two_to_the()
}

const INVERSE_FACTORIALS: [f64; 13] = {
    let (mut all, mut n) = ([1.0; 13], 1);
    while n < all.len() {
        all[n] = all[n - 1] / n as f64;
        n += 1;
    }
    all
};

trait Number:
    bytemuck::Pod
    + Default
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
}

impl Number for i32 {}

trait Float: Number {
    /// The degree at which the exponential's series is exact to the last place or so.
    const DEGREE: usize;
    fn of(value: f64) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Two to the power of this whole number.
    fn two_to_the(self) -> Self;
}

macro_rules! float {
    ($type:ident, $degree:literal) => {
        impl Number for $type {}

        impl Float for $type {
            const DEGREE: usize = $degree;

            fn of(value: f64) -> Self {
                value as Self
            }

            fn sqrt(self) -> Self {
                self.sqrt()
            }

            fn floor(self) -> Self {
                self.floor()
            }

            fn mul_add(self, factor: Self, term: Self) -> Self {
                self.mul_add(factor, term)
            }

            fn two_to_the(self) -> Self {
                // Adding 2^fraction leaves the biased exponent in the lowest bits.
                let fraction = Self::MANTISSA_DIGITS - 1;
                let biased = self + ((1u64 << fraction) + Self::MAX_EXP as u64 - 1) as Self;
                Self::from_bits(biased.to_bits() << fraction)
            }
        }
    };
}

float!(f32, 6);
float!(f64, 12);
