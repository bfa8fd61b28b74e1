//! A collective as two custom ops: one hands its inputs to the link, and the other waits for the reply.
//!
//! Every start writes a token, which every finish reads. So a plan keeps the collectives in their
//! order on all ranks, drops none, and may run other jobs between a start and its finish.

use std::sync::{Arc, atomic::AtomicI64, atomic::Ordering::Relaxed};

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use ndkeel::platform::{CustomOp, Invocation};
use ndkeel::{DType, Element, Result, Runtime, Shape, Tensor, Value, bf16, f16};
use ndkeel_core::{ensure, error};

use crate::collective::Collective;
use crate::link::{Link, Request};

const START: &str = "mpi_start";
const FINISH: &str = "mpi_finish";

/// Calls a function that is generic over the elements of a dtype.
macro_rules! typed {
    ($dtype:expr, $function:ident $arguments:tt) => {
        typed!(@ $dtype, $function $arguments, F16 f16, BF16 bf16, F32 f32, F64 f64, I8 i8, I16 i16,
            I32 i32, I64 i64, U16 u16, U32 u32, U64 u64)
    };
    (@ $dtype:expr, $function:ident $arguments:tt, $($name:ident $type:ty),*) => {
        match $dtype {
            $(DType::$name => $function::<$type> $arguments,)*
            _ => $function::<u8> $arguments,
        }
    };
}

/// The ops of one runtime.
#[derive(Clone)]
pub(crate) struct Jobs {
    pub token: Tensor,
}

/// A collective that has been started.
pub(crate) struct Started {
    token: Tensor,
    number: i64,
    dtype: DType,
}

impl Jobs {
    pub(crate) fn define(rt: &Runtime, link: &Arc<Link>) -> Result<Self> {
        let (starter, finisher) = (link.clone(), link.clone());
        let start = CustomOp::new(START, |_, _| Ok((DType::I32, Shape::default())));
        rt.helpers().define(start.cpu(move |call| start_job(&starter, call)))?;
        let finish = CustomOp::new(FINISH, |_, args| {
            let dtype = DType::from_code(args.index(1)? as u64);
            let dtype = dtype.ok_or_else(|| error!(Argument, "there is no such dtype"))?;
            Ok((dtype, [args.index(2)? as usize].into()))
        });
        rt.helpers().define(finish.cpu(move |call| {
            let bytes = finisher.finish(call.job().args().index(0)?)?;
            typed!(call.job().output().dtype(), write(call, &bytes))
        }))?;
        // Made as a block, so that it is no result of a recording that is under way.
        let block = rt.context().block_from_bytes(&[0; 4])?;
        Ok(Self { token: rt.from_block(block, DType::I32, ndkeel::Layout::contiguous([])?)? })
    }

    /// Over the elements of some tensors of one dtype, end to end.
    pub(crate) fn start(&self, collective: Collective, inputs: &[Tensor]) -> Result<Started> {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let (number, [kind, setting]) = (NEXT.fetch_add(1, Relaxed), collective.pack());
        let tensors = inputs.iter().cloned().map(Value::from);
        let arguments: Vec<_> = tensors.chain([number, kind, setting].map(Value::from)).collect();
        self.token.runtime().call_into(&self.token, START, &arguments, &[])?;
        Ok(Started { token: self.token.clone(), number, dtype: inputs[0].dtype() })
    }
}

impl Started {
    /// Its result, which has `len` elements.
    pub(crate) fn finish(self, len: usize) -> Result<Tensor> {
        let numbers = [self.number, self.dtype.code().into(), len as i64].map(Value::from);
        let arguments = [&[self.token.clone().into()], &numbers[..]].concat();
        self.token.runtime().call(FINISH, &arguments, &[])
    }
}

fn start_job(link: &Link, call: &mut Invocation<'_>) -> Result<()> {
    let (args, inputs) = (call.job().args(), call.job().inputs());
    let collective = Collective::unpack([args.index(1)?, args.index(2)?]);
    let collective = collective.ok_or_else(|| error!(Argument, "there is no such collective"))?;
    let (dtype, len) = (call.job().input(0)?.dtype(), inputs.iter().map(|it| it.view().len()));
    let mut bytes = Vec::with_capacity((len.sum::<usize>() + link.size) * dtype.size());
    (0..inputs.len()).try_for_each(|n| typed!(dtype, read(call, n, &mut bytes)))?;
    let operands: Vec<_> = inputs.iter().map(|it| format!("{dtype}{:?}", it.shape())).collect();
    link.start(
        args.index(0)?,
        Request { collective, dtype, operands: operands.join(", "), bytes },
    )?;
    call.output::<i32>(0).map(|mut token| token.fill([0]))
}

fn read<T: Element + Pod>(call: &Invocation<'_>, n: usize, bytes: &mut Vec<u8>) -> Result<()> {
    let input = call.input::<T>(n)?;
    match input.as_slice() {
        Some(elements) => bytes.extend_from_slice(cast_slice(elements)),
        None => input.iter().for_each(|element| bytes.extend_from_slice(cast_slice(&[element]))),
    }
    Ok(())
}

fn write<T: Element + Pod>(call: &mut Invocation<'_>, bytes: &[u8]) -> Result<()> {
    let mut output = call.output::<T>(0)?;
    ensure!(
        output.view().len() * size_of::<T>() == bytes.len(),
        Shape,
        "the reply has another size"
    );
    output.fill(bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned));
    Ok(())
}
