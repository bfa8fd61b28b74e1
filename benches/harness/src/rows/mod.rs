//! What is measured. A row has a name, targets, and a way to make its sides:
//!
//! - [`Rows::add`] takes the work as ops by name, and the peers named in the targets run it too. An
//!   op that is new to a peer needs a line in `python/spellings.py` or `peers/src/candle.rs`.
//! - [`Rows::custom`] takes the sides themselves: functions ([`Side::function`]) or whole programs
//!   ([`crate::program::side`], with commands from [`crate::peers`]).

mod batches;
#[cfg(feature = "gpu")]
pub(crate) mod first_op;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod imported;
mod kernels;
mod language;
pub(crate) mod networks;
mod overheads;
pub(crate) mod planning;
mod small_ops;
mod sweep;
mod training;
pub(crate) mod workloads;

use anyhow::Result;

use crate::race::Side;
use crate::session::Session;
use crate::work::{Mode, Work};

/// How the names of the sweep's rows start.
pub(crate) const SWEEP: &str = "sweep";

/// torch.compile. It takes minutes over thousands of ops, so the longest rows have a short form for it.
const COMPILED: &str = "pytorch-compile";

/// Each peer, and the least that its time over ours should be. Zero is no target.
pub(crate) type Targets = &'static [(&'static str, f64)];

type Sides = Box<dyn for<'a> Fn(&'a Session, &Row) -> Result<Vec<Side<'a>>>>;

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) targets: Targets,
    /// The same for peak memory, where the sides are programs.
    pub(crate) memory_targets: Targets,
    /// Whether it runs only with the greatest thread count asked for.
    pub(crate) all_threads_only: bool,
    pub(crate) sides: Sides,
}

#[derive(Default)]
pub(crate) struct Rows(Vec<Row>);

impl Rows {
    /// A row whose work ndkeel and each peer of `targets` run. The target for "copy" is an
    /// alternative: the row holds if it meets that one alone.
    fn add(
        &mut self,
        name: impl ToString,
        mode: Mode,
        targets: Targets,
        write: impl Fn(&mut Work) + 'static,
    ) -> &mut Row {
        self.custom(name, targets, move |session, row| {
            let peers: Vec<_> = row.targets.iter().map(|target| target.0).collect();
            session.sides(Work::new(mode, &write), &peers)
        })
    }

    /// A row that makes its own sides, one of them named [`crate::session::OURS`].
    fn custom(
        &mut self,
        name: impl ToString,
        targets: Targets,
        sides: impl for<'a> Fn(&'a Session, &Row) -> Result<Vec<Side<'a>>> + 'static,
    ) -> &mut Row {
        let (name, sides) = (name.to_string(), Box::new(sides));
        self.0.push(Row { name, targets, memory_targets: &[], all_threads_only: false, sides });
        self.0.last_mut().expect("it was just added")
    }
}

/// Every row for a device, in the order of the table.
pub(crate) fn all(device: &str, quick: bool) -> Vec<Row> {
    let mut rows = Rows::default();
    if device != "cpu" {
        #[cfg(feature = "gpu")]
        gpu::add(&mut rows, quick);
        return rows.0;
    }
    training::add(&mut rows);
    small_ops::add(&mut rows);
    overheads::add(&mut rows);
    batches::add(&mut rows);
    planning::add(&mut rows);
    kernels::add(&mut rows);
    workloads::add(&mut rows);
    language::add(&mut rows);
    imported::add(&mut rows);
    networks::add(&mut rows);
    sweep::add(&mut rows, quick);
    rows.0
}

/// A count as it appears in a row's name.
fn short(count: usize) -> String {
    match count.trailing_zeros() {
        20.. => format!("{}M", count >> 20),
        10.. => format!("{}k", count >> 10),
        _ => count.to_string(),
    }
}
