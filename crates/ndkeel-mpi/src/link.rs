//! The thread that makes every call of MPI, so that bytes move while the others compute.
//!
//! Before each collective the ranks exchange what they are about to do. So a disagreement, or a rank
//! that has ended, is an error on all of them where MPI would hang or mix up its bytes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{collections::HashMap, thread, thread::JoinHandle, time::Duration};

use ndkeel::{DType, Error, Result};
use ndkeel_core::error;
use parking_lot::Mutex;

use crate::{collective::Collective, launcher::Launch, library::Mpi};

/// A hash of what a rank is about to do, and the start of that in words.
const HEADER: usize = 128;

const THE_END: &str = "the end of its program";

pub(crate) struct Request {
    pub collective: Collective,
    pub dtype: DType,
    /// The same on ranks that agree.
    pub operands: String,
    pub bytes: Vec<u8>,
}

type Reply = Result<Vec<u8>>;

pub(crate) struct Link {
    pub rank: usize,
    pub size: usize,
    /// `None` asks the thread to end.
    queue: Sender<Option<(Request, Sender<Reply>)>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The latest reply to each of the jobs that have started a collective.
    replies: Mutex<HashMap<i64, Receiver<Reply>>>,
}

impl Link {
    pub(crate) fn open(launch: Launch, patience: Duration) -> Result<Self> {
        let ((queue, requests), (tell, told)) = (channel(), channel());
        let thread = thread::Builder::new().name("ndkeel-mpi".into()).spawn(move || {
            let mpi = Mpi::start(&launch);
            let _ = tell.send(mpi.as_ref().map(|mpi| (mpi.rank, mpi.size)).map_err(Error::clone));
            if let Ok(mpi) = mpi {
                serve(
                    Server { mpi, patience, state: State::Open },
                    requests.iter().map_while(|it| it),
                );
            }
        });
        let thread = thread.map_err(|error| error!(Io, "cannot start a thread: {error}"))?;
        let (rank, size) = told.recv().map_err(|_| closed())??;
        Ok(Self { rank, size, queue, thread: Some(thread).into(), replies: Mutex::default() })
    }

    pub(crate) fn start(&self, job: i64, request: Request) -> Result<()> {
        let (reply, replied) = channel();
        self.replies.lock().insert(job, replied);
        self.queue.send(Some((request, reply))).map_err(|_| closed())
    }

    pub(crate) fn finish(&self, job: i64) -> Reply {
        let replied = self.replies.lock().remove(&job);
        replied.ok_or_else(closed)?.recv().map_err(|_| closed())?
    }

    /// Waits for the other ranks to end too, or to learn that this one has.
    pub(crate) fn close(&self) {
        let _ = self.queue.send(None);
        drop(self.thread.lock().take().map(JoinHandle::join));
    }
}

fn closed() -> Error {
    error!(Io, "the world of MPI has ended")
}

enum State {
    Open,
    /// Every rank knows that one has ended.
    Ended(Error),
    /// The ranks may no longer be in step.
    Broken(Error),
}

struct Server {
    mpi: Mpi,
    patience: Duration,
    state: State,
}

fn serve(mut server: Server, requests: impl Iterator<Item = (Request, Sender<Reply>)>) {
    for (Request { collective, dtype, operands, bytes }, reply) in requests {
        let agreed = server.agree(&format!("{collective:?} of {operands}"), server.patience);
        let _ = reply.send(agreed.and_then(|()| {
            let outcome = collective.run(&server.mpi, dtype, bytes);
            outcome.inspect_err(|error| server.state = State::Broken(error.clone()))
        }));
    }
    // Another rank may have any amount of its own work left.
    let _ = server.agree(THE_END, Duration::MAX);
    match server.state {
        State::Broken(error) => {
            eprintln!("error: rank {}: {error}", server.mpi.rank);
            server.mpi.abort();
        }
        _ => server.mpi.finalize(),
    }
}

impl Server {
    fn agree(&mut self, intent: &str, patience: Duration) -> Result<()> {
        if let State::Ended(error) | State::Broken(error) = &self.state {
            return Err(error.clone());
        }
        let (own, end) = (header(intent), header(THE_END));
        let all = self.mpi.meet(&own, patience);
        let all = all.inspect_err(|error| self.state = State::Broken(error.clone()))?;
        let headers = || all.chunks_exact(HEADER).enumerate();
        if let Some((rank, _)) = headers().find(|(_, theirs)| *theirs == end) {
            let error = error!(Io, "rank {rank} has ended, and cannot take part in {intent}");
            self.state = State::Ended(error.clone());
            return Err(error);
        }
        let Some((rank, theirs)) = headers().find(|(_, theirs)| *theirs != own) else {
            return Ok(());
        };
        let (theirs, this) = (String::from_utf8_lossy(&theirs[8..]), self.mpi.rank);
        let theirs = theirs.trim_end_matches('\0');
        Err(error!(Shape, "the ranks disagree: {this} is at {intent}, and {rank} at {theirs}"))
    }
}

fn header(intent: &str) -> [u8; HEADER] {
    let (mut hasher, mut header) = (DefaultHasher::new(), [0; HEADER]);
    intent.hash(&mut hasher);
    let bytes = hasher.finish().to_le_bytes().into_iter().chain(intent.bytes());
    header.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    header
}
