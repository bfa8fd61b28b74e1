//! Runs ops of ever-changing shapes and constants from many threads under a memory limit, and
//! compares the process's resident memory at the end with what it was a tenth of the way in. Large
//! tensors come and go, so one reading can be a tenth off; each figure is the median of the latest.
//!
//! `soak DEVICE OPS`. It reads `/proc`, so it needs Linux. `cargo xtask soak` runs it on each device.

use std::{error::Error, fs, thread, time::Instant};

use ndkeel::{DType::F32, ErrorKind, Layout, Result, Runtime, Tensor, constants::Descriptor};

const THREADS: u64 = 8;
const LIMIT: usize = 256 << 20;

/// The run is cut into this many parts, each with a line in the report.
const STAGES: u64 = 10;

/// One step in this many swaps a worker's large tensor for another of up to `LARGE` elements.
const STEPS_PER_LARGE: usize = 32;

/// Eight of these do not fit in the limit, so it is reached again and again.
const LARGE: usize = 12 << 20;

/// The ops in [`Worker::forward`].
const FORWARD_OPS: u64 = 7;

#[derive(Default)]
struct Worker {
    random: u64,
    ops: u64,
    refusals: u64,
    large: Option<Tensor>,
    /// Readings of the process's resident MiB.
    resident: Vec<f64>,
}

impl Worker {
    /// From 1 to `most`, by Knuth's linear congruential generator.
    fn pick(&mut self, most: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) as usize % most + 1
    }

    /// The last quarter of those since the last call.
    fn latest_readings(&mut self) -> Vec<f64> {
        let mut readings = std::mem::take(&mut self.resident);
        readings.split_off(readings.len() * 3 / 4)
    }

    fn run_until(&mut self, rt: &Runtime, ops: u64) -> Result<()> {
        while self.ops < ops {
            match self.step(rt) {
                Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory { .. }) => {
                    (self.large, self.refusals) = (None, self.refusals + 1);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// A small layer with new shapes, scalars, constants and frozen weights, eager or as a plan.
    fn step(&mut self, rt: &Runtime) -> Result<()> {
        let [rows, inner, columns] = [(); 3].map(|()| self.pick(48));
        let [scale, shift] = [(); 2].map(|()| self.pick(1 << 20) as f64 / f64::from(1 << 20));
        let bias = rt.constants().get(Descriptor::reals(&vec![shift; columns]), F32)?;
        let bias = rt.from_block(bias, F32, Layout::contiguous([columns])?)?;
        let weight = rt.full([inner, columns], scale, F32)?.freeze()?;
        let forward = || Self::forward(rt, rows, &weight, &bias, shift);
        let result = if self.pick(16) == 1 {
            let (plan, result) = rt.record(forward)?;
            plan.launch()?;
            result
        } else {
            forward()?
        };
        self.ops += 1 + FORWARD_OPS;

        // A read makes a GPU wait, and most steps should leave it a queue.
        if self.pick(16) == 1 {
            let expected = (inner as f64 * scale * shift + shift) / 2.0;
            let found = f64::from(result.item::<f32>()?);
            assert!((found - expected).abs() <= 1e-4 * expected, "{found} should be {expected}");
        }
        if self.pick(STEPS_PER_LARGE) == 1 {
            self.large = Some(rt.full([self.pick(LARGE)], scale, F32)?);
            self.ops += 1;
            self.resident.extend(resident_mib());
        }
        Ok(())
    }

    fn forward(rt: &Runtime, rows: usize, w: &Tensor, bias: &Tensor, x: f64) -> Result<Tensor> {
        let x = rt.ones([rows, w.dim(0)?], F32)?.multiply(x)?;
        x.matmul(w)?.add(bias)?.relu()?.multiply(0.5)?.mean(..)
    }
}

fn resident_mib() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// What the runtime holds once it has given back all that it can.
fn residue(rt: &Runtime) -> Result<usize> {
    rt.synchronize()?;
    rt.context().set_limit(0);
    rt.context().set_limit(LIMIT);
    Ok(rt.context().stats().reserved)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [device, ops] = arguments.as_slice() else { return Err("usage: soak DEVICE OPS".into()) };
    let ops: u64 = ops.parse()?;
    resident_mib().ok_or("this system does not report resident memory in /proc")?;
    let rt = Runtime::builder().device(device).memory_limit(LIMIT).build()?;
    let standing = residue(&rt)?;
    println!("{}: {}", rt.device(), rt.description());
    println!("      ops  seconds  resident MiB  highest MiB  constants  evictions  refusals");

    let mut workers: Vec<_> =
        (0..THREADS).map(|random| Worker { random, ..Worker::default() }).collect();
    let (start, mut resident) = (Instant::now(), Vec::new());
    for stage in 1..=STAGES {
        let (rt, until) = (&rt, ops / THREADS * stage / STAGES);
        thread::scope(|scope| {
            let spawn = workers.iter_mut().map(|it| scope.spawn(move || it.run_until(rt, until)));
            spawn
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|it| it.join().expect("a worker failed"))
        })?;
        rt.synchronize()?;
        let mut readings: Vec<_> = workers.iter_mut().flat_map(Worker::latest_readings).collect();
        readings.sort_by(f64::total_cmp);
        resident.push(*readings.get(readings.len() / 2).ok_or("too few ops for a reading")?);
        let (memory, constants) = (rt.context().stats(), rt.constants().stats());
        assert!(memory.peak <= LIMIT, "the limit was passed: {memory:?}");
        println!(
            "{:9} {:8.1} {:13.1} {:12.1} {:10} {:10} {:9}",
            workers.iter().map(|it| it.ops).sum::<u64>(),
            start.elapsed().as_secs_f64(),
            resident[resident.len() - 1],
            readings[readings.len() - 1],
            constants.entries,
            constants.evictions,
            workers.iter().map(|it| it.refusals).sum::<u64>(),
        );
    }
    // A leak of blocks would hide under the limit, so it is looked for apart.
    drop(workers);
    assert_eq!(residue(&rt)?, standing, "blocks were leaked");
    println!("growth: {:.3}", resident[resident.len() - 1] / resident[0]);
    Ok(())
}
