//! Numbers that can change between the launches of a plan.

use std::ops::{Add, Div, Mul, RangeInclusive, Sub};
use std::{fmt, sync::Arc};

use ndkeel_core::{DType, Dim, Result, Scalar, Symbol, ensure};
use ndkeel_memory::{Block, Context};
use parking_lot::Mutex;

use crate::{Runtime, recording};

/// A real number, such as a learning rate, that ops read when they run. Clones are one parameter.
#[derive(Clone)]
pub struct Real(Arc<(Context, Mutex<State>)>);

/// The value, and a 0-d block of it for each dtype in which an op has used it.
type State = (f64, Vec<(DType, Block)>);

/// A bounded integer, such as a position or a batch size. With `+ - * /` it makes [`Dim`]s, which
/// can be operands and sizes, and can set where a [view](crate::Tensor::narrow) starts and how long
/// it is. Clones are one parameter.
#[derive(Clone)]
pub struct Integer(Symbol, pub(crate) Dim);

impl Runtime {
    /// A real parameter.
    pub fn real(&self, value: f64) -> Real {
        Real(Arc::new((self.context().clone(), Mutex::new((value, Vec::new())))))
    }

    /// An integer parameter, which starts at its least value. A plan takes memory for the greatest,
    /// and time for the current one.
    pub fn integer(&self, bounds: RangeInclusive<usize>) -> Result<Integer> {
        Symbol::new(bounds).map(|symbol| Integer(symbol.clone(), Dim::from(&symbol)))
    }
}

impl Real {
    /// The current value. A plan would keep it for ever, so asking while recording fails that.
    pub fn get(&self) -> f64 {
        recording::spoil("reading a parameter", "use the parameter itself as an operand");
        self.0.1.lock().0
    }

    /// Changes the value for every later op and launch.
    pub fn set(&self, new: f64) -> Result<()> {
        recording::forbid("setting a parameter")?;
        let (value, blocks) = &mut *self.0.1.lock();
        for (dtype, block) in blocks {
            block.copy_from_host(
                0,
                &Scalar::from(new).to_bits(*dtype).to_le_bytes()[..dtype.size()],
            )?;
        }
        *value = new;
        Ok(())
    }

    pub(crate) fn block(&self, dtype: DType) -> Result<Block> {
        let (value, blocks) = &mut *self.0.1.lock();
        if let Some((_, block)) = blocks.iter().find(|known| known.0 == dtype) {
            return Ok(block.clone());
        }
        ensure!(dtype.is_float(), DType, "a real parameter cannot be {dtype}");
        let bytes = Scalar::from(*value).to_bits(dtype).to_le_bytes();
        let block = self.0.0.block_from_bytes(&bytes[..dtype.size()])?;
        blocks.push((dtype, block.clone()));
        Ok(block)
    }
}

impl Integer {
    /// The current value. A plan would keep it for ever, so asking while recording fails that.
    pub fn get(&self) -> usize {
        recording::spoil("reading a parameter", "use the parameter itself as an operand or a size");
        self.0.get() as usize
    }

    /// Changes the value, within its bounds, for every later op and launch.
    pub fn set(&self, value: usize) -> Result<()> {
        recording::forbid("setting a parameter")?;
        self.0.set(value)
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Real({})", self.0.1.lock().0)
    }
}

impl fmt::Debug for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (symbol, (min, max)) = (&self.0, self.0.bounds());
        write!(f, "Integer({symbol:?} = {} in {min}..={max})", symbol.get())
    }
}

impl From<&Integer> for Dim {
    fn from(parameter: &Integer) -> Self {
        parameter.1.clone()
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<R: Into<Dim>> $trait<R> for &Integer {
            type Output = Dim;

            fn $method(self, right: R) -> Dim {
                (&self.1).$method(right)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
