//! Whole training steps of ResNet-18 and a GPT, beside `python/training.py`.
//!
//! The harness saves the weights, a batch and ndkeel's gradients, and a peer compares its own with
//! those before it is timed. Each side is a process, so that its memory is its own.

#[allow(dead_code, reason = "only a checkpoint needs its names")]
#[path = "../../../../crates/ndkeel-examples/src/bin/train/gpt.rs"]
pub(super) mod gpt;

use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use ndkeel::DType::{F32, I64};
use ndkeel::{Conv, Runtime, Tensor};
use ndkeel_grad::{AdamW, Optimizer, RunningStats, batch_norm, cross_entropy, grad};
use ndkeel_mpi::{Compression, DataParallel, World};

use self::gpt::Gpt;
use super::{COMPILED, Row, Rows, Targets};
use crate::race::{Side, timed};
use crate::session::{OURS, Session};
use crate::{peers, program, root};

/// Names MPI's launcher.
const MPIRUN_VARIABLE: &str = "NDKEEL_BENCH_MPIRUN";

/// ndkeel on one of the two batches. Twice its rate is the best that two ranks could do.
const ONE_RANK: &str = "one rank";

pub(super) fn add(rows: &mut Rows) {
    const PEERS: Targets = &[("pytorch-fused", 1.2), (COMPILED, 1.2)];
    for model in ["resnet18", "gpt"] {
        let row = rows.custom(format!("training/{model}"), PEERS, move |session, row| {
            sides(session, row, model, ours(None, model, session.threads)?)
        });
        row.memory_targets = &[("pytorch-fused", 1.0), (COMPILED, 1.0)];
        row.all_threads_only = true;
    }
    let targets = &[("pytorch-ddp", 1.2), (ONE_RANK, 0.9)];
    let row = rows.custom("training/two_ranks", targets, |session, row| {
        let mut mpirun = Command::new(env::var_os(MPIRUN_VARIABLE).unwrap_or("mpirun".into()));
        mpirun.args(["-n", "2"]);
        sides(session, row, "gpt", ours(Some(mpirun), "gpt", 1)?)
    });
    row.all_threads_only = true;
}

fn ours(launcher: Option<Command>, model: &str, threads: usize) -> Result<Command> {
    let program = env::current_exe()?;
    let mut command = launcher.map_or(Command::new(&program), |mut launcher| {
        launcher.arg(&program);
        launcher
    });
    command.args(["--train", model, "--threads", &threads.to_string()]);
    Ok(command)
}

fn sides<'a>(session: &Session, row: &Row, model: &str, own: Command) -> Result<Vec<Side<'a>>> {
    let (folder, mut sides) = (root().join("target/bench"), vec![program::stepper(OURS, own)?]);
    let file = folder.join(format!("{model}.npz"));
    for &(peer, _) in row.targets.iter().filter(|target| session.wants(target.0)) {
        if peer == ONE_RANK {
            sides.push(program::stepper(peer, ours(None, model, 1)?)?);
            continue;
        }
        if sides.len() == 1 {
            fs::create_dir_all(&folder)?;
            let network = Network::new(&session.rt, model)?;
            let (gradients, params) = (network.gradients()?, network.params());
            let all = [&network.batch[..], params, &gradients].concat();
            let names: Vec<_> = (0..all.len()).map(|n| n.to_string()).collect();
            ndkeel_io::save_all(
                &file,
                &Vec::from_iter(names.iter().map(String::as_str).zip(&all)),
            )?;
        }
        let threads = if peer == "pytorch-ddp" { 1 } else { session.threads };
        let mut command = peers::python_at_its_best("training.py", threads)?;
        command.args([peer, model]).arg(&file);
        sides.push(program::stepper(peer, command)?);
    }
    Ok(sides)
}

/// The child process: a step for each line of its input, as [`program::stepper`] asks.
pub(crate) fn train(model: &str, threads: usize) -> Result<()> {
    let (world, rt) = (World::join()?, Runtime::builder().threads(threads).build()?);
    let memory = || program::peak_memory(std::process::id()).unwrap_or(0);
    let (before, network) = (memory(), Network::new(&rt, model)?);
    let optimizer = Optimizer::adamw(network.params(), AdamW::new(1e-3))?;
    let parallel = DataParallel::new(&world, network.params(), Compression::None)?;
    let (step, ()) = rt.record(|| optimizer.step(&parallel.average(&network.gradients()?)?))?;
    loop {
        let seconds = timed(|| Ok(step.launch()?))?;
        let mut goes_on = false;
        if world.rank() == 0 {
            println!("{seconds} {}", memory() - before);
            goes_on = io::stdin().read_line(&mut String::new())? > 0;
        }
        if !world.broadcast(&rt.tensor(&[goes_on], [])?, 0)?.item::<bool>()? {
            return Ok(());
        }
    }
}

struct Network {
    model: Model,
    /// The inputs and their classes.
    batch: [Tensor; 2],
}

enum Model {
    Gpt(Gpt),
    ResNet(ResNet),
}

impl Network {
    fn new(rt: &Runtime, model: &str) -> Result<Self> {
        rt.seed(1);
        let bytes = || rt.random_integers([4, 256], 0, 256, I64);
        let images = || rt.random_normal([64, 3, 32, 32], 0.0, 1.0, F32);
        let (model, batch) = match model {
            "gpt" => Some((Model::Gpt(Gpt::new(rt, 6, 384, 256)?), [bytes()?, bytes()?])),
            "resnet18" => {
                let classes = rt.random_integers([64], 0, 10, I64)?;
                Some((Model::ResNet(ResNet::new(rt)?), [images()?, classes]))
            }
            _ => None,
        }
        .context("there is no such model")?;
        Ok(Self { model, batch })
    }

    fn params(&self) -> &[Tensor] {
        match &self.model {
            Model::Gpt(Gpt { params, .. }) | Model::ResNet(ResNet { params, .. }) => params,
        }
    }

    fn gradients(&self) -> ndkeel::Result<Vec<Tensor>> {
        let scores = || match &self.model {
            Model::Gpt(gpt) => gpt.scores(&self.batch[0], F32),
            Model::ResNet(resnet) => resnet.scores(&self.batch[0]),
        };
        grad(self.params(), || cross_entropy(&scores()?, &self.batch[1]))
    }
}

/// The form for small images: its first filters are 3 × 3, and no pool follows them.
struct ResNet {
    /// Each convolution's filters with its norm's weight and bias, and then the head's weight and bias.
    params: Vec<Tensor>,
    running: Vec<RunningStats>,
}

/// The channels that each block takes and gives. One that widens also halves the image.
const BLOCKS: [[usize; 2]; 8] =
    [[64, 64], [64, 64], [64, 128], [128, 128], [128, 256], [256, 256], [256, 512], [512, 512]];

impl ResNet {
    fn new(rt: &Runtime) -> ndkeel::Result<Self> {
        let blocks = BLOCKS.into_iter().flat_map(|[from, to]| {
            [[to, from, 3], [to, to, 3]].into_iter().chain((from != to).then_some([to, from, 1]))
        });
        let (mut params, mut running) = (Vec::new(), Vec::new());
        for [to, from, side] in [[64, 3, 3]].into_iter().chain(blocks) {
            let spread = (2.0 / (from * side * side) as f64).sqrt();
            params.push(rt.random_normal([to, from, side, side], 0.0, spread, F32)?);
            params.extend([rt.ones([to], F32)?, rt.zeros([to], F32)?]);
            running.push(RunningStats::new(&params[params.len() - 1])?);
        }
        params.extend([rt.random_normal([10, 512], 0.0, 0.04, F32)?, rt.zeros([10], F32)?]);
        Ok(Self { params, running })
    }

    fn scores(&self, images: &Tensor) -> ndkeel::Result<Tensor> {
        let (layers, head) = self.params.as_chunks::<3>();
        let mut layers = layers.iter().zip(&self.running);
        let mut layer = |x: &Tensor, stride: usize| {
            let ([filters, weight, bias], running) = layers.next().expect("each has parameters");
            let conv = Conv::new().stride(stride).padding(filters.dim(2)? / 2);
            batch_norm(&x.conv2d(filters, None, conv)?, weight, bias, Some(running), 1e-5)
        };
        let mut x = layer(images, 1)?.relu()?;
        for [from, to] in BLOCKS {
            let inner = layer(&x, to / from)?.relu()?;
            x = (layer(&inner, 1)? + if from == to { x } else { layer(&x, 2)? })?.relu()?;
        }
        x.mean([2, 3])?.linear(&head[0], Some(&head[1]))
    }
}
