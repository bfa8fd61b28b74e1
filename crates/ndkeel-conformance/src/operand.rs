//! A case's arguments, and the views behind which its tensors hide.

use std::fmt;

use ndkeel::{BlockFormat, DType, Op};

use crate::dice::Dice;
use crate::reference::{Array, Num, limits, with};

/// One argument of a call by name.
#[derive(Clone, Debug)]
pub(crate) enum Arg {
    Bool(bool),
    Int(i64),
    Real(f64),
    DType(DType),
    Format(BlockFormat),
    List(Vec<Arg>),
    Tensor(Operand),
}

/// Arguments by keyword.
pub(crate) type Args = Vec<(&'static str, Arg)>;

/// A tensor as a device gets it: a view of a larger one, with rubbish between its elements.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub(crate) base: Array,
    /// The view ops that lead from the base to the operand.
    pub(crate) views: Vec<(Op, Args)>,
    /// For each element, its position in the base.
    pub(crate) places: Array,
}

/// What a view op does to an array.
type Effect = Box<dyn Fn(&Array) -> Array>;

impl Operand {
    /// Hides `values` behind up to `depth` random views. If it `may_repeat` elements, one may be a
    /// broadcast, which changes the [values](Self::values).
    pub(crate) fn hide(values: &Array, dice: &mut Dice, depth: usize, may_repeat: bool) -> Self {
        let (mut shape, mut views, mut effects) = (values.shape.clone(), vec![], vec![]);
        for _ in 0..depth {
            let (source, op, args, effect) = view_that_gives(shape, dice, may_repeat);
            shape = source;
            views.insert(0, (op, args));
            effects.insert(0, effect);
        }
        let mut count = 0..;
        let places = Array::build(DType::I64, &shape, |_| Num::Int(count.next().unwrap_or(0)));
        let places = effects.iter().fold(places, |places, effect| effect(&places));
        // A kernel that reads it gives NaN, a huge number or an index out of range.
        let rubbish = match values.dtype {
            dtype if dtype.is_float() => f64::NAN.into(),
            dtype => Num::Int(limits(dtype).1 - limits(dtype).1 / 3),
        };
        let mut operand =
            Self { base: Array::build(values.dtype, &shape, |_| rubbish), views, places };
        operand.base = operand.base_with(values);
        operand
    }

    pub(crate) fn values(&self) -> Array {
        let data = self.places.data.iter().map(|place| self.base.data[place.int() as usize]);
        Array { dtype: self.base.dtype, shape: self.places.shape.clone(), data: data.collect() }
    }

    /// The base after `values` were written through the views.
    pub(crate) fn base_with(&self, values: &Array) -> Array {
        let mut base = self.base.clone();
        for (place, &value) in self.places.data.iter().zip(&values.data) {
            base.data[place.int() as usize] = value;
        }
        base
    }

    pub(crate) fn repeats(&self) -> bool {
        self.views.iter().any(|view| view.0 == Op::BROADCAST_TO)
    }
}

/// A random view whose result has `shape`, and the shape that it needs to start from.
fn view_that_gives(
    shape: Vec<usize>,
    dice: &mut Dice,
    may_repeat: bool,
) -> (Vec<usize>, Op, Args, Effect) {
    if shape.is_empty() {
        let effect = Box::new(|x: &Array| x.clone().reshape(&[]));
        return (vec![1], Op::SQUEEZE, vec![("axis", Arg::Int(0))], effect);
    }
    let axis = dice.below(shape.len());
    let (len, along) = (shape[axis], ("axis", axis.into()));
    let pick = |places: Vec<usize>| Box::new(move |x: &Array| x.pick(axis, &places));
    match dice.below(5) {
        0 | 1 if shape.len() > 1 => {
            let (axes, mut source) = (dice.permutation(shape.len()), shape.clone());
            axes.iter().zip(shape).for_each(|(&axis, extent)| source[axis] = extent);
            let args = vec![("axes", axes[..].into())];
            (source, Op::PERMUTE_DIMS, args, Box::new(move |x| x.permute(&axes)))
        }
        1 | 2 => (shape, Op::FLIP, vec![along], pick((0..len).rev().collect())),
        3 if may_repeat => {
            let (source, args) = (with(&shape, axis, &[1]), vec![("shape", shape[..].into())]);
            (source, Op::BROADCAST_TO, args, Box::new(move |x| x.broadcast_to(&shape)))
        }
        _ => {
            let (start, step) = (dice.count(0..=3), dice.pick(&[1, 1, 2, 3]));
            let stop = start + len * step;
            let bounds = [("start", start), ("stop", stop), ("step", step)];
            let args = [along].into_iter().chain(bounds.map(|(name, n)| (name, n.into())));
            let source = with(&shape, axis, &[stop + dice.below(2)]);
            (source, Op::SLICE, args.collect(), pick((start..stop).step_by(step).collect()))
        }
    }
}

impl From<bool> for Arg {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i64> for Arg {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<usize> for Arg {
    fn from(value: usize) -> Self {
        Self::Int(value as i64)
    }
}

impl From<f64> for Arg {
    fn from(value: f64) -> Self {
        Self::Real(value)
    }
}

impl From<DType> for Arg {
    fn from(dtype: DType) -> Self {
        Self::DType(dtype)
    }
}

impl From<BlockFormat> for Arg {
    fn from(format: BlockFormat) -> Self {
        Self::Format(format)
    }
}

impl<T: Into<Self> + Clone> From<&[T]> for Arg {
    fn from(values: &[T]) -> Self {
        Self::List(values.iter().cloned().map(T::into).collect())
    }
}

/// Writes `name=value, ...`.
pub(crate) fn keywords(args: &Args) -> String {
    args.iter().map(|(name, arg)| format!("{name}={arg}")).collect::<Vec<_>>().join(", ")
}

/// Prints as Python, with a tensor's type in the place of its values.
impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
            Self::DType(dtype) => write!(f, "'{dtype}'"),
            Self::Format(format) => write!(f, "'{format}'"),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Tensor(operand) => operand.fmt(f),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wrap = |text, (op, args): &(Op, Args)| format!("{op}({text}, {})", keywords(args));
        f.write_str(&self.views.iter().fold(self.base.to_string(), wrap))
    }
}
