//! Numbers that can change between the launches of a plan.

use std::ops::{Add, Mul, RangeInclusive, Sub};
use std::{fmt, sync::Arc};

use ndkeel_core::{DType, Result, Scalar, ensure};
use ndkeel_memory::Block;
use parking_lot::Mutex;

use crate::Runtime;

/// A parameter's value, and a 0-d block of it for each dtype in which an op has used it.
#[allow(unreachable_pub, missing_debug_implementations)]
pub struct Cell {
    runtime: Runtime,
    /// `None` for a real.
    bounds: Option<(i64, i64)>,
    state: Mutex<(Scalar, Vec<(DType, Block)>)>,
}

impl Cell {
    fn new(runtime: &Runtime, bounds: Option<(i64, i64)>, value: Scalar) -> Arc<Self> {
        Arc::new(Self { runtime: runtime.clone(), bounds, state: Mutex::new((value, Vec::new())) })
    }

    pub(crate) fn block(&self, dtype: DType) -> Result<Block> {
        let (value, blocks) = &mut *self.state.lock();
        if let Some((_, block)) = blocks.iter().find(|known| known.0 == dtype) {
            return Ok(block.clone());
        }
        match self.bounds {
            Some((min, max)) => [min, max]
                .iter()
                .try_for_each(|&bound| Scalar::from(bound).to_bits_checked(dtype).map(drop))?,
            None => ensure!(dtype.is_float(), DType, "a real parameter cannot be {dtype}"),
        }
        let bytes = value.to_bits(dtype).to_le_bytes();
        let block = self.runtime.context().block_from_bytes(&bytes[..dtype.size()])?;
        blocks.push((dtype, block.clone()));
        Ok(block)
    }

    fn set(&self, new: Scalar) -> Result<()> {
        self.runtime.recordings().forbid("setting a parameter")?;
        let (value, blocks) = &mut *self.state.lock();
        for (dtype, block) in blocks {
            block.copy_from_host(0, &new.to_bits(*dtype).to_le_bytes()[..dtype.size()])?;
        }
        *value = new;
        Ok(())
    }
}

/// A real number, such as a learning rate, that ops read when they run. Clones are one parameter.
#[derive(Clone)]
pub struct Real(pub(crate) Arc<Cell>);

/// A bounded integer, such as a position. It can be an operand, and can set where a view starts and
/// how long it is: see [`Tensor::narrow`](crate::Tensor::narrow). Clones are one parameter.
#[derive(Clone)]
pub struct Integer(pub(crate) Arc<Cell>);

impl Runtime {
    /// A real parameter.
    pub fn real(&self, value: f64) -> Real {
        Real(Cell::new(self, None, value.into()))
    }

    /// An integer parameter, which starts at its least value. A plan takes memory for the greatest,
    /// and time for the current one.
    pub fn integer(&self, bounds: RangeInclusive<usize>) -> Result<Integer> {
        let (min, max) = (*bounds.start() as i64, *bounds.end() as i64);
        ensure!(0 <= min && min <= max, Argument, "{bounds:?} cannot bound a parameter");
        Ok(Integer(Cell::new(self, Some((min, max)), min.into())))
    }
}

impl Real {
    /// The current value.
    pub fn get(&self) -> f64 {
        self.0.state.lock().0.to_f64()
    }

    /// Changes the value for every later op and launch.
    pub fn set(&self, value: f64) -> Result<()> {
        self.0.set(value.into())
    }
}

impl Integer {
    /// The current value.
    pub fn get(&self) -> usize {
        self.0.state.lock().0.to_bits(DType::U64) as usize
    }

    /// Changes the value, within its bounds, for every later op and launch.
    pub fn set(&self, value: usize) -> Result<()> {
        let (min, max) = self.bounds();
        let inside = (min..=max).contains(&(value as i64));
        ensure!(inside, Argument, "{value} is outside the parameter's bounds, {min} to {max}");
        self.0.set((value as i64).into())
    }

    pub(crate) fn bounds(&self) -> (i64, i64) {
        self.0.bounds.unwrap_or_default()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Real({})", self.get())
    }
}

impl fmt::Debug for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (min, max) = self.bounds();
        write!(f, "Integer({} in {min}..={max})", self.get())
    }
}

/// A constant plus multiples of [`Integer`]s, such as `&position + 1` or `&batch * 64`.
#[derive(Clone, Debug, Default)]
pub struct Affine {
    pub(crate) constant: i128,
    pub(crate) terms: Vec<(Integer, i128)>,
}

impl Affine {
    /// Its value where each parameter has the given one. A result too large to be valid saturates.
    pub(crate) fn at(&self, point: &dyn Fn(&Integer) -> i64) -> i64 {
        let terms = self.terms.iter().map(|(it, factor)| factor.saturating_mul(point(it).into()));
        terms.fold(self.constant, i128::saturating_add).clamp(i64::MIN.into(), i64::MAX.into())
            as i64
    }

    /// Its greatest value, given that no parameter appears twice.
    pub(crate) fn greatest(&self) -> i64 {
        let rises = |it: &Integer| self.terms.iter().any(|term| term.0.is(it) && term.1 > 0);
        self.at(&|it| if rises(it) { it.bounds().1 } else { it.bounds().0 })
    }

    fn scaled(mut self, by: i128) -> Self {
        self.constant = self.constant.saturating_mul(by);
        self.terms.iter_mut().for_each(|term| term.1 = term.1.saturating_mul(by));
        self
    }
}

impl From<usize> for Affine {
    #[inline]
    fn from(constant: usize) -> Self {
        Self { constant: constant as i128, terms: Vec::new() }
    }
}

impl From<&Integer> for Affine {
    fn from(parameter: &Integer) -> Self {
        Self { constant: 0, terms: vec![(parameter.clone(), 1)] }
    }
}

impl From<&Affine> for Affine {
    fn from(affine: &Affine) -> Self {
        affine.clone()
    }
}

macro_rules! arithmetic {
    ($($left:ty),*) => {$(
        impl<R: Into<Affine>> Add<R> for $left {
            type Output = Affine;

            fn add(self, right: R) -> Affine {
                let (mut sum, right): (Affine, Affine) = (self.into(), right.into());
                sum.constant = sum.constant.saturating_add(right.constant);
                sum.terms.extend(right.terms);
                sum
            }
        }

        impl<R: Into<Affine>> Sub<R> for $left {
            type Output = Affine;

            fn sub(self, right: R) -> Affine {
                self.add(right.into().scaled(-1))
            }
        }

        impl Mul<usize> for $left {
            type Output = Affine;

            fn mul(self, factor: usize) -> Affine {
                Into::<Affine>::into(self).scaled(factor as i128)
            }
        }
    )*};
}

arithmetic!(Affine, &Integer);
