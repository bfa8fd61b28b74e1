//! A long-lived process that runs peers.

use std::fs;
use std::io::BufReader;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bench_protocol::{Reply, Request, receive, send};

/// Longer than any peer's idle threads spin.
const LONGEST_SPIN: Duration = Duration::from_millis(250);

pub(crate) struct Worker {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let pipes =
            child.stdin.take().zip(child.stdout.take()).context("the worker has no pipes")?;
        Ok(Self { child, requests: pipes.0, replies: BufReader::new(pipes.1) })
    }

    /// Returns the reply and its payload, once the worker has left the cores to the next side.
    pub(crate) fn ask(&mut self, request: &Request, payload: &[u8]) -> Result<(Reply, Vec<u8>)> {
        send(&mut self.requests, request, payload).context("the worker has died")?;
        let (reply, payload) = receive::<Reply>(&mut self.replies)?.context("the worker died")?;
        let start = Instant::now();
        while self.may_be_spinning() && start.elapsed() < LONGEST_SPIN {
            sleep(Duration::from_micros(200));
        }
        match reply.error {
            Some(error) => bail!(error),
            None => Ok((reply, payload)),
        }
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// OpenMP's and OpenBLAS's threads spin for a while after their work. Only Linux tells.
    fn may_be_spinning(&self) -> bool {
        let Ok(threads) = fs::read_dir(format!("/proc/{}/task", self.child.id())) else {
            return true;
        };
        let mut states =
            threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("stat")));
        states.any(|state| state.contains(") R "))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It fails only if the worker has ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
