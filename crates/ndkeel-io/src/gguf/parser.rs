//! The numbers, texts and lists of a GGUF header. Every count is held against what is left of the
//! file, and against a limit, before anything is allocated for it.

use std::io::{BufReader, Read};

use ndkeel_core::{Result, ensure, error};
use serde_json::Value;

use crate::source::{Reader, io_error};

/// The largest vocabularies take a tenth of these.
const MAX_HEADER_BYTES: u64 = 1 << 28;
const MAX_ITEMS: u64 = 1 << 23;
const MAX_NESTING: usize = 8;

/// The fewest bytes of a value of each type, by its number.
const VALUE_BYTES: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];

pub(super) struct Parser {
    file: BufReader<Reader>,
    position: u64,
    len: u64,
    /// Of tensors, keys and lists together.
    items: u64,
}

impl Parser {
    pub(super) fn new(file: Reader) -> Self {
        Self {
            len: file.len(),
            file: BufReader::with_capacity(1 << 16, file),
            position: 0,
            items: 0,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.file.read_exact(bytes).map_err(io_error)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// The number of things that follow, each of at least `each` bytes.
    fn length(&mut self, what: &str, each: u64) -> Result<u64> {
        let count = self.u64()?;
        let (end, len) = (count.saturating_mul(each).saturating_add(self.position), self.len);
        ensure!(
            end <= len,
            Format,
            "the file is truncated or damaged: its header claims {count} {what}, and it has {len} bytes"
        );
        ensure!(
            end <= MAX_HEADER_BYTES,
            Format,
            "the header is over the limit of {MAX_HEADER_BYTES} bytes"
        );
        Ok(count)
    }

    /// [`length`](Self::length), for things that take more memory than their bytes.
    pub(super) fn count(&mut self, what: &str, each: u64) -> Result<u64> {
        let count = self.length(what, each)?;
        self.items += count;
        ensure!(
            self.items <= MAX_ITEMS,
            Format,
            "the header is over the limit of {MAX_ITEMS} items"
        );
        Ok(count)
    }

    /// Some vocabularies have tokens that are not UTF-8, which must not keep the file shut.
    pub(super) fn text(&mut self) -> Result<String> {
        let mut bytes = vec![0; self.length("bytes of text", 1)? as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()))
    }

    /// A type, and a value of it.
    pub(super) fn value(&mut self) -> Result<Value> {
        let kind = self.kind()?;
        self.value_of(kind, 0)
    }

    fn kind(&mut self) -> Result<usize> {
        let kind = self.u32()? as usize;
        (kind < VALUE_BYTES.len())
            .then_some(kind)
            .ok_or_else(|| error!(Format, "no value has the type {kind}"))
    }

    fn value_of(&mut self, kind: usize, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            9 => {
                ensure!(depth < MAX_NESTING, Format, "lists nest deeper than {MAX_NESTING}");
                let kind = self.kind()?;
                let items = 0..self.count("items", VALUE_BYTES[kind])?;
                items.map(|_| self.value_of(kind, depth + 1)).collect::<Result<_>>()?
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            _ => f64::from_le_bytes(self.bytes()?).into(),
        })
    }
}
