//! Describing operands and convolutions, which is all that differs between oneDNN 2 and 3.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use ndkeel_core::Result;

use crate::convolution::{Convolution, Tensor};
use crate::library::{Desc, Descriptors, Library, MemoryDesc, Owned};

// From `dnnl_types.h`.
const F32: c_int = 3;
const ANY_FORMAT: c_int = 1;
const FORWARD_INFERENCE: c_int = 96;
const DIRECT: c_int = 1;

/// A memory descriptor of our own.
pub(crate) enum Operand {
    Struct(Box<MemoryDesc>),
    Handle(Owned),
}

impl Operand {
    /// It is valid for as long as `self` lives.
    pub(crate) fn desc(&self) -> Desc {
        match self {
            Self::Struct(desc) => desc.as_ptr().cast(),
            Self::Handle(handle) => handle.0,
        }
    }
}

impl Library {
    /// Describes a tensor as it lies, or leaves its layout to the primitive.
    pub(crate) fn describe(&self, tensor: &Tensor, any: bool) -> Result<Operand> {
        let (step, rank) = ("describe an operand", tensor.rank as c_int);
        let Tensor { extents, strides, .. } = tensor;
        // SAFETY: each is given a place for its descriptor, and the rank is within that of `Dims`.
        unsafe {
            match self.descriptors {
                Descriptors::Version2(api) => {
                    let (by_tag, by_strides) =
                        (api.memory_desc_init_by_tag, api.memory_desc_init_by_strides);
                    let mut desc = Box::new([0; _]);
                    let status = match any {
                        true => by_tag(&mut desc, rank, extents, F32, ANY_FORMAT),
                        false => by_strides(&mut desc, rank, extents, F32, strides),
                    };
                    self.check(step, status).map(|()| Operand::Struct(desc))
                }
                Descriptors::Version3(api) => {
                    let (by_tag, by_strides) =
                        (api.memory_desc_create_with_tag, api.memory_desc_create_with_strides);
                    let create = |out| match any {
                        true => by_tag(out, rank, extents, F32, ANY_FORMAT),
                        false => by_strides(out, rank, extents, F32, strides),
                    };
                    self.create(step, api.memory_desc_destroy, create).map(Operand::Handle)
                }
            }
        }
    }

    /// The primitive descriptor, in which oneDNN has chosen a kernel and its layouts.
    #[rustfmt::skip]
    pub(crate) fn plan(&self, engine: &Owned, convolution: &Convolution) -> Result<Owned> {
        let Convolution { inputs, output, stride, gaps, padding } = convolution;
        let inputs = inputs.iter().map(|input| self.describe(input, true));
        let (inputs, output) = (inputs.collect::<Result<Vec<_>>>()?, self.describe(output, true)?);
        let [image, weight, bias] = [0, 1, 2].map(|n| inputs.get(n).map_or(null(), Operand::desc));
        // SAFETY: the engine and the descriptors are live, and `desc` has room. The bias, the
        // attributes and the hint may be null.
        self.create("plan the convolution", self.api.primitive_desc_destroy, |out| unsafe {
            match self.descriptors {
                Descriptors::Version2(api) => {
                    let mut desc = [0; _];
                    match (api.dilated_convolution_forward_desc_init)(
                        &mut desc, FORWARD_INFERENCE, DIRECT,
                        image, weight, bias, output.desc(), stride, gaps, padding, padding,
                    ) {
                        0 => (api.primitive_desc_create)(out, &desc, null_mut(), engine.0, null_mut()),
                        failure => failure,
                    }
                }
                Descriptors::Version3(api) => (api.convolution_forward_primitive_desc_create)(
                    out, engine.0, FORWARD_INFERENCE, DIRECT,
                    image, weight, bias, output.desc(), stride, gaps, padding, padding, null_mut(),
                ),
            }
        })
    }
}
