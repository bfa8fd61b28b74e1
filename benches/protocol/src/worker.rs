//! The worker's end of the protocol.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::{Reply, Request, Work, receive, send};

/// One implementation of a row's work.
pub trait Peer {
    /// Does the work once.
    fn call(&mut self) -> Result<()>;

    /// Does it once, and gives the samples of the results.
    fn checked_call(&mut self) -> Result<Vec<f64>>;

    /// Waits for a device to finish the calls so far.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn version(&self) -> String {
        String::new()
    }
}

/// The work with its inputs' bytes.
#[derive(Default)]
pub struct Row {
    pub work: Work,
    payload: Vec<u8>,
}

impl Row {
    pub fn bytes(&self, node: usize) -> Result<&[u8]> {
        let (start, end) = self.work.nodes[node].data.context("the node has no data")?;
        Ok(&self.payload[start..end])
    }

    pub fn values<T: bytemuck::Pod>(&self, node: usize) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(self.bytes(node)?))
    }

    /// The node that owns the memory of a view. Rows use only views that start where it starts.
    pub fn base(&self, node: usize) -> usize {
        let view = &self.work.nodes[node];
        view.operand(0).filter(|_| view.setup).map_or(node, |viewed| self.base(viewed))
    }
}

/// The version of a dependency, from the lock file. Of several, the newest is the peers' own.
pub fn locked(name: &str) -> String {
    let entry = format!("name = \"{name}\"");
    let found = include_str!("../../Cargo.lock").rsplit_once(&entry);
    found.and_then(|(_, rest)| rest.split('"').nth(1)).unwrap_or_default().into()
}

/// Answers the harness until it goes. `prepare` sets up the peer of a name.
pub fn serve(prepare: impl Fn(&str, &Row) -> Result<Box<dyn Peer>>) -> Result<()> {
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
                let outcome = (0..calls).try_for_each(|_| peer.call()).and_then(|()| peer.finish());
                reply.seconds = start.elapsed().as_secs_f64();
                outcome
            }
        };
        reply.error = outcome.err().map(|error| format!("{error:#}"));
        send(&mut io::stdout().lock(), &reply, bytemuck::cast_slice(&samples))?;
    }
    Ok(())
}
