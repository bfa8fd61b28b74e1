//! What a model declares of its inputs and outputs.

use std::fmt;

use ndkeel::{DType, Tensor};
use ndkeel_core::{Result, ensure, error};

/// An input or an output of a model. It prints as `pixels: float32[batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub(crate) name: String,
    pub(crate) dtype: Option<DType>,
    pub(crate) axes: Option<Vec<Axis>>,
    /// Why a caller could not give or take it.
    pub(crate) refusal: Option<String>,
}

/// One axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Axis {
    /// It has this extent.
    Fixed(usize),
    /// It may have any extent. Its name may be empty.
    Free(String),
}

impl Port {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its dtype, if the model states one that ndkeel has.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// Its axes, if the model states them.
    pub fn axes(&self) -> Option<&[Axis]> {
        self.axes.as_deref()
    }

    pub(crate) fn check(&self, x: &Tensor) -> Result<()> {
        let (dtype, shape) = (x.dtype(), x.shape());
        ensure!(
            self.dtype.is_none_or(|it| it == dtype),
            DType,
            "the input {self} was given {dtype}{shape}"
        );
        let fits = |(axis, &extent): (&Axis, &usize)| {
            matches!(axis, Axis::Free(_)) || *axis == Axis::Fixed(extent)
        };
        let fits = self
            .axes()
            .is_none_or(|it| it.len() == shape.len() && it.iter().zip(&*shape).all(fits));
        ensure!(fits, Shape, "the input {self} was given {dtype}{shape}");
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |axis: &Axis| match axis {
            Axis::Fixed(extent) => extent.to_string(),
            Axis::Free(name) if name.is_empty() => "?".into(),
            Axis::Free(name) => name.clone(),
        };
        let axes = self
            .axes()
            .map_or("...".into(), |it| it.iter().map(axis).collect::<Vec<_>>().join(", "));
        write!(f, "{}: {}[{axes}]", self.name, self.dtype.map_or("?", DType::name))
    }
}

/// The dtype of one of ONNX's codes.
pub(crate) fn dtype(code: i64) -> Result<DType> {
    const NAMES: &str = "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 \
        uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz \
        uint4 int4 float4e2m1 float8e8m0 uint2 int2";
    let name = usize::try_from(code).ok().and_then(|code| NAMES.split(' ').nth(code));
    let name = name.ok_or_else(|| error!(Unsupported, "the dtype number {code}"))?;
    name.parse().map_err(|_| error!(Unsupported, "the dtype {name}"))
}
