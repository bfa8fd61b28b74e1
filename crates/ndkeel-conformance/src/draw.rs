//! The making of one case. Each method draws an argument, notes it for the call, and gives its value
//! to the code that works out the answer.

use std::ops::{Deref, DerefMut};

use ndkeel::DType;

use crate::compare::Precision;
use crate::dice::Dice;
use crate::operand::{Arg, Args, Operand};
use crate::reference::{Array, Num, Real, Stream, limits, round};

/// Extents on both sides of every vector width.
const SHORT: [usize; 12] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33];
/// Extents on both sides of the sizes of tiles and workgroups.
const LONG: [usize; 12] = [63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 1025, 4099];
/// Enough elements for a backend to split the work among threads or dispatches.
const HUGE: usize = 40_001;

const SPECIALS: [f64; 15] = {
    use std::f64;
    let inf = f64::INFINITY;
    [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 30.0, -30.0, 100.0, -100.0, inf, -inf, f64::NAN]
};

/// How to fill a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fill {
    /// Evenly between two bounds, as far as the dtype reaches.
    Between(f64, f64),
    /// Small numbers, among which may be zeros, ties, infinities, NaN and any integer.
    Special,
    /// As `Special`, or floats of any size up to two to this power and down to its inverse.
    Wide(f64),
}

pub(crate) const SMALL: Fill = Fill::Between(-4.0, 4.0);

#[derive(Debug)]
pub(crate) struct Draw {
    dice: Dice,
    /// The dtype under test.
    pub(crate) dtype: DType,
    pub(crate) precision: Precision,
    /// The stream that the device's generator gives next.
    pub(crate) stream: Stream,
    pub(crate) args: Args,
    /// For an op that changes several operands, what the second and later ones become.
    pub(crate) also: Vec<Array>,
    /// Whether operands are views. A helper for contiguous operands needs cases without.
    hides: bool,
}

impl Draw {
    pub(crate) fn new(mut dice: Dice, dtype: DType, precision: Precision, hides: bool) -> Self {
        let stream = Stream { seed: dice.word(), number: dice.word() >> dice.below(64) };
        Self { dice, dtype, precision, stream, args: Vec::new(), also: Vec::new(), hides }
    }

    /// A number that is exact now, and from here on is computed as `dtype` is.
    pub(crate) fn exact(&self, value: f64, dtype: DType) -> Real {
        Real::exact(value, self.precision.unit(dtype))
    }

    pub(crate) fn extent(&mut self) -> usize {
        self.pick(&SHORT)
    }

    pub(crate) fn long_extent(&mut self) -> usize {
        self.pick(&LONG)
    }

    /// A shape of at least `rank` axes, none of them empty.
    pub(crate) fn full_shape(&mut self, rank: usize) -> Vec<usize> {
        let rank = self.count(rank..=4);
        let (long, most) = match self.below(100) {
            0 => (Some(HUGE), if rank > 2 { 1 } else { 2 }),
            1..=25 => (Some(self.long_extent()), if rank > 2 { 2 } else { 3 }),
            _ => (None, [33, 33, 33, 9, 5][rank]),
        };
        let mut shape: Vec<_> = (0..rank).map(|_| self.extent().min(most)).collect();
        if let Some(long) = long.filter(|_| rank > 0) {
            shape[self.below(rank)] = long;
        }
        shape
    }

    /// A shape of at least `rank` axes, now and then empty.
    pub(crate) fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape = self.full_shape(rank);
        if !shape.is_empty() && self.chance(0.08) {
            let axis = self.below(shape.len());
            shape[axis] = 0;
        }
        shape
    }

    /// Up to two small leading axes.
    pub(crate) fn batch(&mut self) -> Vec<usize> {
        (0..self.below(3)).map(|_| self.count(1..=3)).collect()
    }

    /// A shape that broadcasts to `shape`.
    pub(crate) fn narrower(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.flip() {
            return shape.to_vec();
        }
        let kept = &shape[self.count(0..=shape.len())..];
        kept.iter().map(|&extent| if self.chance(0.3) { 1 } else { extent }).collect()
    }

    pub(crate) fn arg<T: Into<Arg> + Copy>(&mut self, name: &'static str, value: T) -> T {
        self.args.push((name, value.into()));
        value
    }

    /// One of `choices`. The first is the parameter's default, so the call leaves it out.
    pub(crate) fn option<T: Into<Arg> + Copy>(&mut self, name: &'static str, choices: &[T]) -> T {
        match self.below(choices.len()) {
            0 => choices[0],
            n => self.arg(name, choices[n]),
        }
    }

    /// An axis as a caller may write it: from the front or from the back.
    pub(crate) fn spell(&mut self, axis: usize, rank: usize) -> i64 {
        axis as i64 - if self.flip() { rank as i64 } else { 0 }
    }

    /// The argument `axis`.
    pub(crate) fn axis(&mut self, rank: usize) -> usize {
        let axis = self.below(rank);
        let spelled = self.spell(axis, rank);
        self.arg("axis", spelled);
        axis
    }

    /// The argument `axis`, whose default is the last.
    pub(crate) fn axis_or_last(&mut self, rank: usize) -> usize {
        if self.chance(0.3) { rank - 1 } else { self.axis(rank) }
    }

    /// The argument `axis` as none, one or a list. The axes come back in order.
    pub(crate) fn axes(&mut self, rank: usize) -> Vec<usize> {
        match self.below(4) {
            1 | 2 if rank > 0 => vec![self.axis(rank)],
            3 => {
                let mut axes = self.permutation(rank);
                axes.truncate(self.count(0..=rank));
                let spelled: Vec<_> = axes.iter().map(|&axis| self.spell(axis, rank)).collect();
                self.arg("axis", &spelled[..]);
                axes.sort_unstable();
                axes
            }
            _ => (0..rank).collect(),
        }
    }

    pub(crate) fn values(&mut self, dtype: DType, shape: &[usize], fill: Fill) -> Array {
        let (odd, reach) = (self.chance(0.6), self.pick(&[1.0, 4.0, 10.0]));
        let (wide, truth) = (self.chance(0.3), self.pick(&[0.05, 0.5, 0.95]));
        Array::build(dtype, shape, |_| {
            let value = match fill {
                _ if dtype == DType::Bool => return self.chance(truth).into(),
                Fill::Between(low, high) if dtype.is_integer() => {
                    let low = if dtype.is_signed() { low } else { low.max(0.0) };
                    return Num::Int(self.int(low as i64..=high as i64).into());
                }
                _ if dtype.is_integer() => {
                    let (small, any) =
                        (self.int(-4..=4).into(), (self.word() >> self.below(8)).into());
                    let (least, most) = limits(dtype);
                    let choices = [small, small, any, any, any, least, most];
                    return Num::Int(if odd { self.pick(&choices) } else { small });
                }
                Fill::Between(low, high) => self.real(low, high),
                _ if odd && self.chance(0.2) => self.pick(&SPECIALS),
                Fill::Wide(power) if wide => {
                    self.real(-power, power).exp2() * self.pick(&[1.0, -1.0])
                }
                _ => self.real(-reach, reach),
            };
            self.exact(self.precision.flush(round(value, dtype), dtype), dtype).into()
        })
    }

    /// An operand that is not yet an argument.
    pub(crate) fn hide(&mut self, values: &Array, may_repeat: bool) -> Operand {
        let depth = if self.hides { self.pick(&[0, 1, 1, 2]) } else { 0 };
        Operand::hide(values, &mut self.dice, depth, may_repeat)
    }

    /// An argument with exactly these values, which an op may write to.
    pub(crate) fn given(&mut self, name: &'static str, values: Array) -> Array {
        let operand = self.hide(&values, false);
        self.args.push((name, Arg::Tensor(operand)));
        values
    }

    pub(crate) fn typed(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        fill: Fill,
    ) -> Array {
        let values = self.values(dtype, shape, fill);
        let operand = self.hide(&values, true);
        let values = operand.values();
        self.args.push((name, Arg::Tensor(operand)));
        values
    }

    /// A tensor of the dtype under test.
    pub(crate) fn tensor(&mut self, name: &'static str, shape: &[usize], fill: Fill) -> Array {
        self.typed(name, self.dtype, shape, fill)
    }

    /// A tensor of the dtype under test that the op writes to.
    pub(crate) fn updated(&mut self, name: &'static str, shape: &[usize], fill: Fill) -> Array {
        let values = self.values(self.dtype, shape, fill);
        self.given(name, values)
    }

    /// A plain number that the dtype holds, as a 0-d array.
    pub(crate) fn number(&mut self, name: &'static str, dtype: DType) -> Array {
        let fill = if dtype.is_float() { SMALL } else { Fill::Between(-3.0, 9.0) };
        let values = self.values(dtype, &[], fill);
        self.args.push((name, plain(values.data[0], dtype)));
        values
    }

    /// A tensor that broadcasts to `shape`, or now and then a plain number.
    pub(crate) fn operand(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        fill: Fill,
    ) -> Array {
        if self.chance(0.2) {
            return self.number(name, dtype);
        }
        let shape = self.narrower(shape);
        self.typed(name, dtype, &shape, fill)
    }

    /// The argument `indices` into an axis of `len`. They come back counted from the front.
    pub(crate) fn indices(&mut self, shape: &[usize], len: usize) -> Array {
        let (dtype, len) = (self.pick(&[DType::I32, DType::U32, DType::I64]), len as i128);
        let signed =
            self.typed("indices", dtype, shape, Fill::Between(-len as f64, (len - 1) as f64));
        Array::build(dtype, shape, |index| signed.at(index).int().rem_euclid(len))
    }
}

/// An element as the number that a caller would write.
pub(crate) fn plain(x: Num, dtype: DType) -> Arg {
    match x {
        _ if dtype == DType::Bool => Arg::Bool(x.is_true()),
        Num::Int(value) => Arg::Int(value as i64),
        Num::Real(real) => Arg::Real(real.value),
    }
}

impl Deref for Draw {
    type Target = Dice;

    fn deref(&self) -> &Dice {
        &self.dice
    }
}

impl DerefMut for Draw {
    fn deref_mut(&mut self) -> &mut Dice {
        &mut self.dice
    }
}
