//! Single large ops: those that memory bounds, and products.

use anyhow::{Context, Result, ensure};
use ndkeel::DType::{F16, F32};
use ndkeel::gpu::wgpu;
use ndkeel::{BlockFormat, Runtime, Tensor};

use crate::race::{Side, timed};
use crate::rows::{Rows, Targets};
use crate::session::{OURS, Session};
use crate::work::Mode::Replay;
use crate::work::{Work, args};

/// The driver's copy of a buffer, which like `cuda-copy` moves as many bytes as the op must.
const COPY: &str = "wgpu-copy";

const ELEMENTWISE: Targets = &[(COPY, 0.8), ("cuda-copy", 0.8), ("cuda", 0.0), ("burn", 1.0)];
const REDUCTION: Targets = &[(COPY, 0.85), ("cuda-copy", 0.85), ("cuda", 0.0), ("burn", 1.0)];
const SOFTMAX: Targets =
    &[(COPY, 0.85), ("cuda-copy", 0.85), ("cuda", 0.0), ("burn", 1.0), ("burn-fused", 1.0)];
const NORM: Targets = &[(COPY, 0.85), ("cuda-copy", 0.85), ("cuda", 0.0)];

/// How far a quantised product may lie from the CPU's, as a share of its length. Both round `x`.
const ROUNDING: f32 = 0.02;

/// `scale` divides the sides.
pub(super) fn add(rows: &mut Rows, scale: usize) {
    // 256 MiB, which no GPU's cache holds.
    let shape @ [side, _] = [8192 / scale; 2];
    let (name, bytes) = (|op: &str| format!("{op}/{side}x{side}"), 4 * side * side);
    streaming(rows, name("add"), ELEMENTWISE, 3 * bytes, move |w| {
        let (a, b) = (w.floats(shape), w.floats(shape));
        w.keep("add", args![a, b]);
    });
    let unary = [
        ("exp", ELEMENTWISE, 2),
        ("tanh", ELEMENTWISE, 2),
        ("sum", REDUCTION, 1),
        ("max", REDUCTION, 1),
    ];
    for (op, targets, arrays) in unary {
        streaming(rows, name(op), targets, arrays * bytes, move |w| {
            let x = w.input(F32, shape, 0.0..1.0);
            w.keep(op, args![x]);
        });
    }
    for axis in 0..2 {
        streaming(rows, name(&format!("sum/axis{axis}")), REDUCTION, bytes, move |w| {
            let x = w.input(F32, shape, 0.0..1.0);
            w.keep("sum", args![x, axis]);
        });
    }
    for shape @ [height, width] in [[65_536 / scale / scale, 768], [1024 / scale / scale, 50_257]] {
        for (op, targets) in [("softmax", SOFTMAX), ("layer_norm", NORM), ("rms_norm", NORM)] {
            streaming(
                rows,
                format!("{op}/{height}x{width}"),
                targets,
                8 * height * width,
                move |w| {
                    let x = w.input(F32, shape, -4.0..4.0);
                    let arguments = match op {
                        "softmax" => args![x],
                        "layer_norm" => args![x, w.floats([width]), w.floats([width]), 1e-5],
                        _ => args![x, w.floats([width]), 1e-5],
                    };
                    w.keep(op, arguments);
                },
            );
        }
    }

    let matmuls: [(_, _, _, Targets); 3] = [
        ("", F32, 1024, &[("cuda", 0.0), ("burn", 1.0)]),
        ("", F32, 4096, &[("cuda", 0.75), ("burn", 1.0)]),
        ("/float16", F16, 4096, &[("cuda", 0.5)]),
    ];
    for (suffix, dtype, side, targets) in matmuls {
        let side = side / scale;
        rows.add(format_args!("matmul/{side}{suffix}"), Replay, targets, move |w| {
            let [a, b] = [(); 2].map(|()| w.input(dtype, [side; 2], -1.0..1.0));
            w.keep("matmul", args![a, b]);
        });
    }
    let shape @ [height, width] = [8192 / scale, 28_672 / scale];
    for format in [BlockFormat::Q4_0, BlockFormat::Q8_0, BlockFormat::Q4_K, BlockFormat::Q6_K] {
        let name = format!("matvec/{format}/{height}x{width}");
        rows.custom(name, &[(COPY, 0.75)], move |session, _| matvec(session, format, shape));
    }
}

/// A row beside a copy that reads and writes `moved` bytes in all. That is its first target.
fn streaming(
    rows: &mut Rows,
    name: String,
    targets: Targets,
    moved: usize,
    write: impl Fn(&mut Work) + 'static,
) {
    rows.custom(name, targets, move |session, row| {
        let peers: Vec<_> = row.targets[1..].iter().map(|target| target.0).collect();
        let mut sides = session.sides(Work::new(Replay, &write), &peers)?;
        sides.extend(copy(session, moved)?);
        Ok(sides)
    });
}

fn copy(session: &Session, moved: usize) -> Result<Option<Side<'_>>> {
    if !session.wants(COPY) {
        return Ok(None);
    }
    let rt = &session.rt;
    let (gpu, size) = (rt.gpu_backend().context("the device is no GPU")?, (moved / 8 * 4) as u64);
    let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    let [from, to] = [(); 2].map(|()| gpu.device().create_buffer(&descriptor));
    // A card may compress zeros, and then moves far fewer bytes.
    let noise = Runtime::cpu()?.random_uniform([size as usize / 4], 0.0, 1.0, F32)?;
    gpu.queue().write_buffer(&from, 0, &noise.to_bytes()?);
    Ok(Some(Side::new(COPY, move |calls| {
        timed(|| {
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            (0..calls).for_each(|_| encoder.copy_buffer_to_buffer(&from, 0, &to, 0, size));
            gpu.queue().submit([encoder.finish()]);
            Ok(gpu.device().poll(wgpu::PollType::wait_indefinitely()).map(drop)?)
        })
    })))
}

/// Rows of seeded blocks whose weights are of a moderate size.
fn random_blocks(format: BlockFormat, [height, width]: [usize; 2]) -> Vec<u8> {
    /// A prime, so that rows differ.
    const KINDS: usize = 251;
    let (mut dice, mut weights, mut kinds) =
        (Work::default(), vec![0.0f32; format.elements()], Vec::new());
    while kinds.len() < KINDS * format.bytes() {
        let block: Vec<_> = (0..format.bytes()).map(|_| dice.draw(256) as u8).collect();
        format.decode(&block, &mut weights);
        if weights.iter().all(|it| it.abs() < 4.0) && weights.iter().any(|it| it.abs() > 0.05) {
            kinds.extend(block);
        }
    }
    let count = height * width / format.elements();
    let mut blocks = kinds.repeat(count.div_ceil(KINDS));
    blocks.truncate(count * format.bytes());
    blocks
}

fn matvec(
    session: &Session,
    format: BlockFormat,
    shape @ [height, width]: [usize; 2],
) -> Result<Vec<Side<'_>>> {
    let (rt, cpu, bytes) = (&session.rt, Runtime::cpu()?, random_blocks(format, shape));
    let x = cpu.random_normal([1, width], 0.0, 1.0, F32)?.to_vec::<f32>()?;
    let operands = |rt: &Runtime| -> Result<_> {
        Ok([rt.tensor(&x, [1, width])?, rt.tensor(&bytes, [height, bytes.len() / height])?])
    };
    let product = |[x, blocks]: &[Tensor; 2]| {
        let arguments = [x.into(), blocks.into(), format.to_string().as_str().into()];
        x.runtime().call("quantized_linear", &arguments, &[])
    };
    let (own, wanted) = (operands(rt)?, product(&operands(&cpu)?)?);
    let (plan, result) = rt.record(|| product(&own))?;
    plan.launch()?;
    let found = cpu.tensor(&result.to_vec::<f32>()?, wanted.shape())?;
    let share =
        ((found - &wanted)?.square()?.sum(..)? / wanted.square()?.sum(..)?)?.item::<f32>()?.sqrt();
    ensure!(share <= ROUNDING, "the result differs from the CPU's by {share} of its length");
    let ours = move |calls| {
        let _kept = &result;
        timed(|| Ok((0..calls).try_for_each(|_| plan.launch()).and_then(|()| rt.synchronize())?))
    };
    Ok([Side::new(OURS, ours)].into_iter().chain(copy(session, bytes.len())?).collect())
}
