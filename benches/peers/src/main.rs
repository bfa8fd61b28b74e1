//! The worker that runs the Rust peers and OpenBLAS. The harness builds it for the native CPU, and
//! sets its thread count in the environment.

mod arrays;
mod candle;
mod gemm;
mod small_loop;
mod stream;

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bench_protocol::{Reply, Request, Work, receive, send};

/// One implementation of a row's work.
trait Peer {
    /// Does the work once.
    fn call(&mut self) -> Result<()>;

    /// Does it once, and gives the samples of the results.
    fn checked_call(&mut self) -> Result<Vec<f64>>;

    fn version(&self) -> String {
        String::new()
    }
}

/// The work with its inputs' bytes.
#[derive(Default)]
struct Row {
    work: Work,
    payload: Vec<u8>,
}

impl Row {
    fn bytes(&self, node: usize) -> Result<&[u8]> {
        let (start, end) = self.work.nodes[node].data.context("the node has no data")?;
        Ok(&self.payload[start..end])
    }

    fn values<T: bytemuck::Pod>(&self, node: usize) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(self.bytes(node)?))
    }

    /// The node that owns the memory of a view. Rows use only views that start where it starts.
    fn base(&self, node: usize) -> usize {
        let view = &self.work.nodes[node];
        view.operand(0).filter(|_| view.setup).map_or(node, |viewed| self.base(viewed))
    }
}

/// The version of a dependency, from the lock file.
fn locked(name: &str) -> String {
    let entry = format!("name = \"{name}\"");
    let mut lines = include_str!("../../Cargo.lock").lines().skip_while(|line| *line != entry);
    lines.nth(1).and_then(|line| line.split('"').nth(1)).unwrap_or_default().into()
}

fn prepare(name: &str, row: &Row) -> Result<Box<dyn Peer>> {
    match name {
        "candle" => candle::prepare(row),
        "ndarray" => arrays::prepare(row),
        "gemm" | "openblas" => gemm::prepare(name, row),
        "loop" => small_loop::prepare(row),
        "stream" | "stream-nt" | "copy" => stream::prepare(name, row),
        _ => bail!("there is no peer named {name}"),
    }
}

fn serve() -> Result<()> {
    let (mut row, mut peers) = (Row::default(), HashMap::<String, Box<dyn Peer>>::new());
    while let Some((request, payload)) = receive(&mut io::stdin().lock())? {
        let (mut reply, mut samples) = (Reply::default(), Vec::new());
        let outcome = match request {
            Request::Load(work) => {
                peers.clear();
                row = Row { work, payload };
                Ok(())
            }
            Request::Prepare(name) => prepare(&name, &row).and_then(|mut peer| {
                (samples, reply.version) = (peer.checked_call()?, peer.version());
                peers.insert(name, peer);
                Ok(())
            }),
            Request::Time(name, calls) => {
                let (peer, start) = (peers.get_mut(&name).context("not prepared")?, Instant::now());
                let outcome = (0..calls).try_for_each(|_| peer.call());
                reply.seconds = start.elapsed().as_secs_f64();
                outcome
            }
        };
        reply.error = outcome.err().map(|error| format!("{error:#}"));
        send(&mut io::stdout().lock(), &reply, bytemuck::cast_slice(&samples))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    // This is a rayon pool. Inside it, the peers' parallel calls skip the cost of entering one.
    candle_core::utils::with_threadpool(serve)
}
