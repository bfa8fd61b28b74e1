//! The checks that `cargo xtask ranks` runs under a launcher: `ranks CHECK [ARGUMENTS]`.

use std::{path::Path, process, time::Duration};

use ndkeel::DType::{self, F32, I32};
use ndkeel::{ErrorKind, Result, Runtime, Tensor};
use ndkeel_grad::{AdamW, Optimizer, checkpoint, cross_entropy, grad};
use ndkeel_mpi::{Compression, DataParallel, Reduction, World};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let patience = Duration::from_secs(if arguments == ["stall"] { 1 } else { 60 });
    let world = World::join_with_timeout(patience)?;
    let (cpu, is_last) = (Runtime::builder().threads(1), world.rank() + 1 == world.size());
    let rt = cpu.device(if arguments.ends_with(&["gpu"]) { "gpu" } else { "cpu" }).build()?;
    match arguments[..] {
        ["collectives", _] => collectives(&rt, &world),
        ["training", _] => training(&rt, &world),
        ["disagree"] => disagree(&rt, &world),
        ["leave"] if is_last => Ok(()),
        ["stall"] if is_last => loop {
            std::thread::park();
        },
        ["leave" | "stall"] => world.all_gather(&rt.ones([1], F32)?).map(drop),
        ["resume", file] => resume(&rt, &world, Path::new(file), None),
        ["resume", file, "killed"] => {
            resume(&rt, &world, Path::new(file), Some(7).filter(|_| is_last))
        }
        _ => panic!("there is no check {arguments:?}"),
    }
}

fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.astype(F32)?.to_vec()
}

fn collectives(rt: &Runtime, world: &World) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for dtype in [F32, DType::BF16, DType::F16, I32, DType::I64, DType::U8] {
        // Rank `r` has `r + i` as its element `i`, behind a view that is not contiguous.
        let own = (rt.arange(0, 12, 1, dtype)? + rank)?.reshape([4, 3])?.t()?.copy()?.t()?;
        let all = || {
            Ok([
                world.all_reduce(&own, Reduction::Sum)?,
                world.all_reduce(&own.at((0, 0))?, Reduction::Max)?,
                world.all_reduce(&own.at(..0)?, Reduction::Min)?,
                world.reduce_scatter(&own, Reduction::Sum)?,
                world.all_gather(&own)?,
                world.broadcast(&own, size - 1)?,
            ])
        };
        let sums: Vec<_> = (0..12).map(|i| size * i + size * (size - 1) / 2).collect();
        let want = [
            sums.clone(),
            vec![size - 1],
            Vec::new(),
            sums[rank * 12 / size..][..12 / size].to_vec(),
            (0..size * 12).map(|n| n / 12 + n % 12).collect(),
            (0..12).map(|i| i + size - 1).collect(),
        ];
        let (plan, recorded) = rt.record(all)?;
        (0..2).try_for_each(|_| plan.launch())?;
        for (got, want) in all()?.iter().chain(&recorded).zip(want.iter().cycle()) {
            assert_eq!(values(got)?, Vec::from_iter(want.iter().map(|&it| it as f32)), "{dtype}");
        }
    }
    // One rank alone wants the result, and the others' plans must still take part.
    let one = rt.ones([], F32)?;
    let kept = |count| Some(count).filter(|_| rank == 0);
    let (plan, count) = rt.record(|| world.all_reduce(&one, Reduction::Sum).map(kept))?;
    plan.launch()?;
    count.iter().try_for_each(|count| values(count).map(|got| assert_eq!(got, [size as f32])))
}

fn disagree(rt: &Runtime, world: &World) -> Result<()> {
    let x = rt.ones(if world.rank() == 0 { [2, 3] } else { [3, 2] }, F32)?;
    let error = world.all_reduce(&x, Reduction::Sum).unwrap_err().to_string();
    assert!(error.contains("[2, 3]") && error.contains("[3, 2]"), "{error}");
    assert_eq!(world.broadcast(&x, world.size()).unwrap_err().kind(), ErrorKind::Argument);
    // The ranks are still in step.
    collectives(rt, world)
}

/// A classifier of random points, large enough for several buckets.
struct Trainer {
    rt: Runtime,
    optimizer: Optimizer,
}

const BATCH: usize = 16;

impl Trainer {
    fn new(rt: &Runtime, seed: u64) -> Result<Self> {
        rt.seed(seed);
        let shapes = [[1024, 8], [1100, 1024], [2, 1100]];
        let params = shapes.iter().map(|&shape| rt.random_normal(shape, 0.0, 0.03, F32));
        let optimizer = Optimizer::adamw(&params.collect::<Result<Vec<_>>>()?, AdamW::new(1e-3))?;
        rt.seed(1);
        Ok(Self { rt: rt.clone(), optimizer })
    }

    /// On one of `parts` parts of the next batch.
    fn gradients(&self, [part, parts]: [usize; 2]) -> Result<Vec<Tensor>> {
        let batch = self.rt.random_normal([BATCH, 8], 0.0, 1.0, F32)?;
        let (x, w) =
            (batch.narrow(0, part * BATCH / parts, BATCH / parts)?, self.optimizer.params());
        let classes = x.sum(1)?.greater(0)?.astype(I32)?;
        let hidden = || w[..2].iter().try_fold(x.clone(), |x, w| x.linear(w, None)?.tanh());
        grad(w, || cross_entropy(&hidden()?.linear(&w[2], None)?, &classes))
    }
}

fn training(rt: &Runtime, world: &World) -> Result<()> {
    let (part, whole) = ([world.rank(), world.size()], Trainer::new(rt, 0)?.gradients([0, 1])?);
    // bfloat16 rounds each rank's part and then the mean, to 8 bits each.
    let forms = [
        (Compression::None, 1e-5),
        (Compression::Float16, 4e-3),
        (Compression::Bfloat16, 3e-2),
        (Compression::Sparse(0.01), 1e-5),
    ];
    for (compression, tolerance) in forms {
        // Each rank starts with other weights, and is given those of rank 0.
        let trainer = Trainer::new(rt, world.rank() as u64)?;
        let parallel = DataParallel::new(world, trainer.optimizer.params(), compression)?;
        let (plan, means) = rt.record(|| {
            let means = parallel.average(&trainer.gradients(part)?)?;
            trainer.optimizer.step(&means).map(|()| means)
        })?;
        plan.launch()?;
        let flat = |all: &mut dyn Iterator<Item = &Tensor>| {
            Tensor::concat(&all.map(|it| it.reshape([-1])).collect::<Result<Vec<_>>>()?, 0)
        };
        let (mut got, want) = (flat(&mut means.iter())?, flat(&mut whole.iter())?);
        // What was sent and what was kept make up the gradient.
        if let kept @ [_, ..] = &parallel.remainders().collect::<Vec<_>>()[..] {
            assert!(got.count_nonzero(..)?.item::<u64>()? as usize <= got.len() / 20);
            got = (got
                + world.all_reduce(&flat(&mut kept.iter().rev().copied())?, Reduction::Mean)?)?;
        }
        let error = ((got - &want)?.abs()?.max(..)? / want.abs()?.max(..)?)?.item::<f64>()?;
        assert!(error <= tolerance, "{compression:?} is {error} from one rank on the whole batch");
        (0..3).try_for_each(|_| plan.launch())?;
        for param in trainer.optimizer.params() {
            assert!(param.to_bytes()? == world.broadcast(param, 0)?.to_bytes()?, "{compression:?}");
        }
    }
    Ok(())
}

/// Trains up to ten steps from any checkpoint, and dies without a word at the step `fatal`.
fn resume(rt: &Runtime, world: &World, file: &Path, fatal: Option<u64>) -> Result<()> {
    let (trainer, part) = (Trainer::new(rt, 0)?, [world.rank(), world.size()]);
    let optimizer = &trainer.optimizer;
    let named: Vec<_> = ["first", "second", "third"].into_iter().zip(optimizer.params()).collect();
    if file.exists() {
        checkpoint::restore(file, &named, optimizer)?;
        println!("resumed at {}", optimizer.steps()?);
    }
    let parallel = DataParallel::new(world, optimizer.params(), Compression::None)?;
    let (plan, ()) = rt.record(|| optimizer.step(&parallel.average(&trainer.gradients(part)?)?))?;
    for step in optimizer.steps()? + 1..=10 {
        if fatal == Some(step) {
            let kill = format!("kill -KILL {}", process::id());
            panic!("{:?}", process::Command::new("sh").args(["-c", &kill]).status());
        }
        plan.launch()?;
        if step % 5 == 0 && world.rank() == 0 {
            checkpoint::save(file, &named, optimizer)?;
        }
    }
    Ok(())
}

#[test]
fn a_process_that_was_started_alone_needs_no_mpi() -> Result<()> {
    let (rt, world) = (Runtime::cpu()?, World::join()?);
    collectives(&rt, &world).and_then(|()| training(&rt, &world))
}
