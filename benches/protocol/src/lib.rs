//! What the harness and its workers say to each other.
//!
//! Peers run in processes of their own, so that they can be built for the native CPU while ndkeel
//! stays a default release build. A row's work travels as data, a list of ndkeel's ops by name, so
//! every side does the same thing to the same bytes. `python/worker.py` speaks this too.

mod worker;

use std::io::{BufRead, Write};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crate::worker::{Peer, Row, locked, serve};

/// The op of a node whose value is given.
pub const INPUT: &str = "input";

/// How many elements of one result are compared, at most.
const SAMPLES: usize = 65_521;

/// A straight-line program. A node's position is the name of its value.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Work {
    pub nodes: Vec<Node>,
    /// The values that are kept and compared.
    pub results: Vec<usize>,
    /// Whether outputs are allocated once, by everyone who can, or on each call, by everyone.
    pub reuse: bool,
}

/// An input, or an op with positional arguments.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub op: String,
    pub args: Vec<Arg>,
    /// The value that it overwrites, if it makes none of its own.
    pub into: Option<usize>,
    /// Whether it is an input or a view of one, made before the clock starts.
    pub setup: bool,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<isize>,
    /// Where its bytes start and end in the payload. A random op has what ndkeel drew, which a
    /// peer uses in place of its own draw in the one call that is compared.
    pub data: Option<(usize, usize)>,
}

/// An argument of an op.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Arg {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    DType(String),
    List(Vec<Arg>),
    Value { value: usize },
}

/// What the harness asks.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    /// Forget the last row and take this one. The payload has the nodes' data.
    Load(Work),
    /// Set this peer up and call it once. The reply's payload has the results' [`sample`]s.
    Prepare(String),
    /// Call this peer so many times.
    Time(String, u64),
}

/// What a worker answers.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub error: Option<String>,
    pub version: String,
    pub seconds: f64,
}

impl Node {
    /// The value that argument `n` names, if it names one.
    pub fn operand(&self, n: usize) -> Option<usize> {
        match self.args.get(n)? {
            Arg::Value { value } => Some(*value),
            _ => None,
        }
    }

    /// Argument `n`, if it is a number.
    pub fn number(&self, n: usize) -> Option<f64> {
        match *self.args.get(n)? {
            Arg::Int(number) => Some(number as f64),
            Arg::Float(number) => Some(number),
            _ => None,
        }
    }

    /// How many elements its value has.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// The distance between the compared elements of a result. It is odd, so that it visits every
/// SIMD lane.
pub fn sample_step(len: usize) -> usize {
    len.div_ceil(SAMPLES) | 1
}

/// The elements of a row-major result that are compared.
pub fn sample<T: Copy + Into<f64>>(values: &[T]) -> impl Iterator<Item = f64> {
    values.iter().step_by(sample_step(values.len())).map(|&value| value.into())
}

/// Sends a line of JSON, the payload's length as eight little-endian bytes, and the payload.
pub fn send(to: &mut impl Write, message: &impl Serialize, payload: &[u8]) -> Result<()> {
    let mut head = serde_json::to_vec(message)?;
    head.push(b'\n');
    head.extend((payload.len() as u64).to_le_bytes());
    to.write_all(&head)?;
    to.write_all(payload)?;
    Ok(to.flush()?)
}

/// Receives what [`send`] sent, or nothing if the other side has gone.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<Option<(T, Vec<u8>)>> {
    let (mut line, mut len) = (String::new(), [0; 8]);
    if from.read_line(&mut line)? == 0 {
        return Ok(None);
    }
    let message = serde_json::from_str(&line)?;
    from.read_exact(&mut len)?;
    let mut payload = vec![0; usize::try_from(u64::from_le_bytes(len))?];
    from.read_exact(&mut payload)?;
    Ok(Some((message, payload)))
}
