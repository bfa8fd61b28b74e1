//! Writing a row's work: seeded inputs, and ops by name with positional arguments.

use std::ops::Range;

use bench_protocol::{Arg, INPUT, Node};
use ndkeel::{DType, bf16, f16};

/// How ndkeel runs the work.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    /// Op by op. Every side allocates its results on each call.
    #[default]
    Eager,
    /// Recorded beforehand, and launched. Every side that can reuses its outputs.
    Replay,
    /// Recorded, planned and launched within each call. Every side allocates.
    Once,
}

/// An input or the result of an op.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value(pub(crate) usize);

/// A program and its inputs, as every side of a row gets them.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) program: bench_protocol::Work,
    pub(crate) payload: Vec<u8>,
    pub(crate) mode: Mode,
    /// The inputs that ndkeel takes as constants.
    pub(crate) frozen: Vec<usize>,
    /// An absolute difference that a result of one element may have, beyond the usual relative one.
    /// If it is infinite, no values are compared.
    pub(crate) slack: f64,
    draws: u64,
}

/// The arguments of an op: values, numbers, dtypes, lists of those, and `()` for `None`.
macro_rules! args {
    ($($arg:expr),*) => { vec![$($crate::work::ToArg::to_arg(&$arg)),*] };
}
pub(crate) use args;

impl Work {
    pub(crate) fn new(mode: Mode, write: impl FnOnce(&mut Self)) -> Self {
        let mut work = Self { mode, ..Self::default() };
        write(&mut work);
        work
    }

    /// A float32 input between −1 and 1.
    pub(crate) fn floats(&mut self, shape: impl AsRef<[usize]>) -> Value {
        self.input(DType::F32, shape, -1.0..1.0)
    }

    /// An input spread evenly over `range` in no order. Over `0.0..1.0`, its first 2²⁴ values
    /// differ, so that no sort has ties.
    pub(crate) fn input(
        &mut self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        range: Range<f64>,
    ) -> Value {
        let (shape, seed) = (shape.as_ref().to_vec(), self.program.nodes.len() as u32);
        let len: usize = shape.iter().product();
        let values =
            (0..len as u32).map(|n| range.start + (range.end - range.start) * unit(n, seed));
        let (start, bytes) = (self.payload.len(), &mut self.payload);
        bytes.reserve(len * dtype.size());
        match dtype {
            DType::F64 => values.for_each(|x| bytes.extend(x.to_ne_bytes())),
            DType::F32 => values.for_each(|x| bytes.extend((x as f32).to_ne_bytes())),
            DType::F16 => values.for_each(|x| bytes.extend(f16::from_f64(x).to_ne_bytes())),
            DType::BF16 => values.for_each(|x| bytes.extend(bf16::from_f64(x).to_ne_bytes())),
            DType::Bool => bytes.extend(values.map(|x| u8::from(x >= 1.0))),
            _ => {
                values.for_each(|x| bytes.extend(&(x.floor() as i64).to_le_bytes()[..dtype.size()]))
            }
        }
        let (op, dtype, data) = (INPUT.into(), dtype.name().into(), Some((start, bytes.len())));
        self.push(Node { op, setup: true, dtype, shape, data, ..Node::default() })
    }

    /// Makes an input a constant for ndkeel, as a model's weights are.
    pub(crate) fn freeze(&mut self, input: Value) -> Value {
        self.frozen.push(input.0);
        input
    }

    /// A view of an input, made before the clock starts.
    pub(crate) fn view(&mut self, op: &str, args: Vec<Arg>) -> Value {
        self.push(Node { op: op.into(), args, setup: true, ..Node::default() })
    }

    /// An op whose result is an intermediate.
    pub(crate) fn op(&mut self, op: &str, args: Vec<Arg>) -> Value {
        self.push(Node { op: op.into(), args, ..Node::default() })
    }

    /// An op whose result is kept and compared.
    pub(crate) fn keep(&mut self, op: &str, args: Vec<Arg>) -> Value {
        let value = self.op(op, args);
        self.compare(value);
        value
    }

    /// `y += alpha · x`, in place.
    pub(crate) fn axpy(&mut self, alpha: f64, x: Value, y: Value) {
        let args = args![alpha, x, y];
        self.push(Node { op: "axpy".into(), args, into: Some(y.0), ..Node::default() });
    }

    /// Adds a value to those that are compared after one call.
    pub(crate) fn compare(&mut self, value: Value) {
        self.program.results.push(value.0);
    }

    /// A seeded number below `bound`, for a row's own choices.
    pub(crate) fn draw(&mut self, bound: usize) -> usize {
        // SplitMix64.
        self.draws = self.draws.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.draws ^ (self.draws >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    /// A seeded size from `low` to `high`, whose logarithm is uniform.
    pub(crate) fn draw_size(&mut self, low: usize, high: usize) -> usize {
        const STEPS: usize = 1 << 20;
        let share = self.draw(STEPS) as f64 / STEPS as f64;
        (low as f64 * (high as f64 / low as f64).powf(share)).round() as usize
    }

    fn push(&mut self, node: Node) -> Value {
        self.program.nodes.push(node);
        Value(self.program.nodes.len() - 1)
    }
}

/// Scrambles `n` into [0, 1). Each step is a bijection on 24 bits.
fn unit(n: u32, seed: u32) -> f64 {
    const MASK: u32 = (1 << 24) - 1;
    let mut x = n.wrapping_add((seed + 1).wrapping_mul(0x9e_3779)) & MASK;
    for odd in [0x6b_43a9, 0xd3_5a2d, 0x2c_1b3d] {
        x = (x ^ (x >> 11)).wrapping_mul(odd) & MASK;
    }
    f64::from(x ^ (x >> 12)) / f64::from(MASK + 1)
}

/// What [`args!`] takes.
pub(crate) trait ToArg {
    fn to_arg(&self) -> Arg;
}

macro_rules! conversions {
    ($($type:ty => $convert:expr;)*) => {$(
        impl ToArg for $type {
            fn to_arg(&self) -> Arg {
                $convert(*self)
            }
        }
    )*};
}

conversions! {
    () => |()| Arg::None;
    bool => Arg::Bool;
    i32 => |number: i32| Arg::Int(number.into());
    usize => |number| Arg::Int(number as i64);
    f64 => Arg::Float;
    DType => |dtype: DType| Arg::DType(dtype.name().into());
    Value => |Value(value)| Arg::Value { value };
}

impl<T: ToArg, const N: usize> ToArg for [T; N] {
    fn to_arg(&self) -> Arg {
        Arg::List(self.iter().map(T::to_arg).collect())
    }
}
