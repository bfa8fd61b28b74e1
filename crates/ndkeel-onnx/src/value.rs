//! What a node takes and gives. The more that is known of a value, the less a launch has to do.

use std::sync::{Arc, OnceLock};

use ndkeel::{DType, Dim, Dims, Element, Runtime, Scalar, Shape, Tensor};
use ndkeel_core::{Result, ensure, error};

/// The most integers that are treated as a shape.
pub(crate) const MOST_SIZES: usize = 64;

#[derive(Clone)]
pub(crate) enum Value {
    Known(Arc<Known>),
    Sizes(Arc<Sizes>),
    /// Elements on the device, which in a recording have no values yet.
    Tensor(Tensor),
    Sequence(Arc<Vec<Value>>),
    /// An input that was left out, or an empty optional.
    Absent,
}

/// A frozen tensor on the host, and its copy on any other device once a job has needed that.
pub(crate) struct Known {
    pub host: Tensor,
    device: OnceLock<Tensor>,
}

/// A few integers that follow the free axes, such as a shape.
#[derive(Clone)]
pub(crate) struct Sizes {
    pub dtype: DType,
    pub shape: Shape,
    pub dims: Vec<Dim>,
}

impl Value {
    pub(crate) fn known(host: Tensor) -> Result<Self> {
        let host = host.runtime().clone().unrecorded(|| host.freeze())?;
        Ok(Self::Known(Arc::new(Known { host, device: OnceLock::new() })))
    }

    pub(crate) fn of_sizes(host: &Runtime, sizes: Sizes) -> Result<Self> {
        match sizes.dims.iter().map(|it| it.fixed().map(Scalar::from)).collect::<Option<Vec<_>>>() {
            Some(values) => Self::known(constant(host, sizes.dtype, &sizes.shape, values)?),
            None => Ok(Self::Sizes(sizes.into())),
        }
    }

    pub(crate) fn dtype(&self) -> Result<DType> {
        match self {
            Self::Sizes(sizes) => Ok(sizes.dtype),
            _ => self.anywhere().map(Tensor::dtype),
        }
    }

    pub(crate) fn extents(&self) -> Result<Dims> {
        match self {
            Self::Sizes(sizes) => Ok(ndkeel::Sizes::into_dims(&sizes.shape)),
            _ => self.anywhere().map(Tensor::extents),
        }
    }

    /// Its tensor, on whichever runtime that is.
    pub(crate) fn anywhere(&self) -> Result<&Tensor> {
        match self {
            Self::Known(known) => Ok(&known.host),
            Self::Tensor(tensor) => Ok(tensor),
            Self::Absent => Err(error!(Argument, "an input is missing")),
            _ => Err(error!(DType, "expected a tensor, not a sequence")),
        }
    }

    /// It as a tensor of `rt`.
    pub(crate) fn tensor(&self, rt: &Runtime) -> Result<Tensor> {
        match self {
            Self::Known(known) if known.host.runtime() != rt => {
                if known.device.get().is_none() {
                    let _ = known.device.set(rt.unrecorded(|| upload(&known.host, rt))?);
                }
                Ok(known.device.get().expect("it has been set").clone())
            }
            Self::Sizes(sizes) => {
                let numbers = sizes.dims.iter().map(|dim| rt.full([], dim, sizes.dtype));
                Tensor::stack(&numbers.collect::<Result<Vec<_>>>()?, 0)?.reshape(&sizes.shape)
            }
            _ => self.anywhere().cloned(),
        }
    }

    /// It as a few integers, if it is known that far.
    pub(crate) fn sizes(&self) -> Option<Sizes> {
        match self {
            Self::Sizes(sizes) => Some(Sizes::clone(sizes)),
            Self::Known(known) if is_shape_like(&known.host) => {
                let dims = scalars(&known.host)
                    .ok()?
                    .into_iter()
                    .map(|it| i64::from_scalar(it).into())
                    .collect();
                Some(Sizes { dtype: known.host.dtype(), shape: known.host.shape(), dims })
            }
            _ => None,
        }
    }
}

pub(crate) fn is_shape_like(x: &Tensor) -> bool {
    matches!(x.dtype(), DType::I32 | DType::I64 | DType::Bool) && x.len() <= MOST_SIZES
}

/// A copy on a device, in which what repeats still takes no memory.
fn upload(host: &Tensor, rt: &Runtime) -> Result<Tensor> {
    let layout = host.layout();
    let mut repeated =
        (0..).zip(layout.view().strides()).filter(|it| *it.1 == 0 && !host.is_empty());
    let distinct = repeated.try_fold(host.clone(), |x, (axis, _)| x.narrow(axis, 0, 1))?;
    let copy = distinct.to(rt)?.freeze()?.broadcast_to(host.shape());
    host.block().release_pages(0..host.block().len());
    copy
}

/// The elements of a tensor that has values, even during a recording.
pub(crate) fn scalars(x: &Tensor) -> Result<Vec<Scalar>> {
    /// Each takes sixteen bytes here, and a view can repeat one any number of times.
    const MOST: usize = 1 << 27;
    ensure!(x.len() <= MOST, Unsupported, "{x:?} has more than {MOST} elements to read");
    Ok(Scalar::decode(x.dtype(), &x.runtime().unrecorded(|| x.to_bytes())?).collect())
}

/// A frozen tensor of some numbers, even during a recording.
pub(crate) fn constant(
    rt: &Runtime,
    dtype: DType,
    shape: &[usize],
    values: impl IntoIterator<Item = impl Into<Scalar>>,
) -> Result<Tensor> {
    let bytes = values
        .into_iter()
        .flat_map(|it| it.into().to_bits(dtype).to_le_bytes().into_iter().take(dtype.size()));
    rt.unrecorded(|| rt.from_bytes(dtype, shape, &bytes.collect::<Vec<_>>())?.freeze())
}
