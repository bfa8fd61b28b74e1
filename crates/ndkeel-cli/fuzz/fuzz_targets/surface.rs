//! Surfaces as a C caller might pack them. Random words almost never make a job, so the input draws
//! valid jobs over any views, and then spoils a few words. What still loads is planned and launched,
//! and must give the bits that its jobs give one by one.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Error, Result, Unstructured};
use ndkeel::memory::Block;
use ndkeel::ops::{ArgsBuf, Kind};
use ndkeel::surface::{Array, Call, Surface};
use ndkeel::{DType, Layout, Op, Runtime, Scalar};
use ndkeel_core::View;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Runtime::builder().device("cpu").threads(1).memory_limit(1 << 26).build().unwrap()
});
static OPS: LazyLock<Vec<Op>> = LazyLock::new(|| Op::all().collect());

const BLOCK_ELEMENTS: usize = 256;
/// A spoilt extent over a zero stride is valid, and any amount of work.
const MOST_ELEMENTS: usize = 1 << 12;
const EXTREMES: [i64; 6] = [i64::MIN, i64::MAX, i64::MAX / 8, 1 << 32, 1 << 31, -(1 << 32)];

type Dtypes = [DType; 4];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((dtypes, words)) = words(&mut Unstructured::new(bytes)) else { return };
    let [batched, eager] = [(); 2].map(|()| blocks(dtypes));
    let load = |blocks| Surface::from_words(RUNTIME.context(), &words, blocks);
    let (Ok(surface), Ok(mut twin)) = (load(&batched), load(&eager)) else { return };
    let small =
        |array: Array| array.shape().iter().map(|&n| n.max(1)).product::<usize>() <= MOST_ELEMENTS;
    let Ok(mut batch) = RUNTIME.executor().plan(surface, &[]) else { return };
    if !twin.jobs().unwrap().all(|job| job.arrays().all(small)) {
        return;
    }
    RUNTIME.seed(0);
    let launched = batch.launch();
    RUNTIME.seed(0);
    let ran = twin.jobs().unwrap().try_for_each(|job| RUNTIME.executor().run(&job));
    if launched.is_ok() && ran.is_ok() {
        for (n, dtype) in dtypes.into_iter().enumerate() {
            let (a, b) = (batched[n].to_vec().unwrap(), eager[n].to_vec().unwrap());
            let is_nan = |bytes| Scalar::decode(dtype, bytes).all(|value| value.to_f64().is_nan());
            let mut pairs = a.chunks(dtype.size()).zip(b.chunks(dtype.size()));
            let differs = pairs.position(|(a, b)| a != b && !(is_nan(a) && is_nan(b)));
            assert_eq!(differs, None, "block {n} after\n{}\n{words:?}", batch.explain());
        }
    }
});

fn blocks(dtypes: Dtypes) -> [Block; 4] {
    dtypes.map(|dtype| {
        let element = |n: usize| Scalar::Int(n as i64 % 5 - 1).to_bits(dtype).to_le_bytes();
        let bytes = (0..BLOCK_ELEMENTS).flat_map(|n| element(n).into_iter().take(dtype.size()));
        RUNTIME.context().block_from_bytes(&bytes.collect::<Vec<_>>()).unwrap()
    })
}

fn words(input: &mut Unstructured) -> Result<(Dtypes, Vec<i64>)> {
    let common = dtype(input)?;
    let dtypes = [common, common, common, dtype(input)?];
    let (blocks, mut surface) = (blocks(dtypes), Surface::new(RUNTIME.context()));
    for _ in 0..input.int_in_range(1..=8)? {
        // A draw that makes no valid job is left out.
        let _ = push_job(input, &mut surface, &blocks, dtypes);
    }
    // The surface numbers the blocks in the order in which it met them.
    let mut order: Vec<_> = (0..4).collect();
    order.sort_by_key(|&n| surface.blocks().iter().position(|it| *it == blocks[n]).unwrap_or(4));
    let mut words = surface.to_words().unwrap();
    for _ in 0..input.int_in_range(0..=3)? {
        let at = input.choose_index(words.len())?;
        match input.ratio(1, 16)? {
            true => words.truncate(at + 1),
            false => words[at] = integer(input)?,
        }
    }
    Ok((std::array::from_fn(|n| dtypes[order[n]]), words))
}

fn push_job(
    input: &mut Unstructured,
    surface: &mut Surface,
    blocks: &[Block],
    dtypes: Dtypes,
) -> Result<()> {
    let op = *input.choose(&OPS)?;
    let (mut operands, mut args, mut extents) = (Vec::new(), ArgsBuf::new(), shape(input)?);
    for param in op.params() {
        match param.kind() {
            Kind::Shape => args = args.shape(&extents),
            Kind::Int | Kind::Flag => args = args.index(integer(input)?),
            Kind::DType => args = args.index(input.choose(&dtypes)?.code()),
            Kind::Real => args = args.real(integer(input)? as f64 / 2.0),
            Kind::Number => args = integer(input).map(|n| args.real(n as f64).index(n))?,
            Kind::Ints | Kind::Bound => {
                let list = (0..input.int_in_range(0..=4)?).map(|_| integer(input));
                args = args.int_array(&list.collect::<Result<Vec<_>>>()?);
            }
            kind => {
                for _ in 0..if kind == Kind::Tensors { input.int_in_range(1..=3)? } else { 1 } {
                    let extents = if kind == Kind::Fixed { &[][..] } else { &extents };
                    operands.push((input.choose_index(4)?, layout(input, extents)?));
                }
                if input.arbitrary()? {
                    extents = shape(input)?;
                }
            }
        }
    }
    let array = |n: usize, dtype, view| Array::new(&blocks[n], dtype, view).map_err(invalid);
    let inputs = operands.iter().map(|(n, layout)| array(*n, dtypes[*n], layout.view()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let call = Call::new(op, &inputs, args.args(), None).map_err(invalid)?;
    let (n, layout) = (input.choose_index(4)?, layout(input, call.result().shape())?);
    let output = [array(n, call.result().dtype(), layout.view())?];
    let outputs = if op.updates() > 0 { &inputs[..op.updates()] } else { &output };
    surface.push(&call.job(outputs).map_err(invalid)?).map_err(invalid)
}

fn invalid(_: ndkeel::Error) -> Error {
    Error::IncorrectFormat
}

fn dtype(input: &mut Unstructured) -> Result<DType> {
    Ok(DType::from_code(input.int_in_range(0..=20)?).unwrap_or(DType::F32))
}

fn integer(input: &mut Unstructured) -> Result<i64> {
    Ok(match input.arbitrary::<u8>()? {
        byte @ 0..200 => i64::from(byte % 8) - 2,
        200..230 => input.arbitrary::<i16>()?.into(),
        230..250 => *input.choose(&EXTREMES)?,
        _ => input.arbitrary()?,
    })
}

fn shape(input: &mut Unstructured) -> Result<Vec<usize>> {
    (0..input.int_in_range(0..=4)?)
        .map(|_| input.choose(&[1, 2, 2, 3, 4, 0, 17, 40]).copied())
        .collect()
}

/// Row-major or with any small strides, anywhere in a block.
fn layout(input: &mut Unstructured, shape: &[usize]) -> Result<Layout> {
    let mut strides = Layout::contiguous(shape).map_err(invalid)?.view().strides().to_vec();
    if input.ratio(1, 3)? {
        strides = shape.iter().map(|_| input.int_in_range(-9..=9)).collect::<Result<_>>()?;
    }
    let offset = *input.choose(&[0, 0, 0, 1, 4, 40, 128])?;
    Ok(View::new(shape, &strides, offset).map_err(invalid)?.into())
}
