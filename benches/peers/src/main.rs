//! The worker that runs the Rust peers and OpenBLAS. The harness builds it for the native CPU, and
//! sets its thread count in the environment.

mod arrays;
mod candle;
mod gemm;
mod small_loop;
mod stream;

use anyhow::{Result, bail};
use bench_protocol::{Peer, Row, locked, serve};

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

fn main() -> Result<()> {
    // This is a rayon pool. Inside it, the peers' parallel calls skip the cost of entering one.
    candle_core::utils::with_threadpool(|| serve(prepare))
}
