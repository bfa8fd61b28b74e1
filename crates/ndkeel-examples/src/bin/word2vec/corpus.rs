//! A text file as a stream of words, in memory that does not grow with the file or its lines.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The bytes of a word. Anything longer is not language, and is left out.
const LONGEST_WORD: usize = 1000;
const BUFFER: usize = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) enum Token<'a> {
    Word(&'a [u8]),
    EndOfLine,
}

pub(crate) struct Corpus(PathBuf);

impl Corpus {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let kind = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(kind.is_file(), "{} must be a file, since each epoch reads it", path.display());
        Ok(Self(path.into()))
    }

    /// Reads the file once. The last token is always the end of a line.
    pub(crate) fn scan(&self, mut visit: impl FnMut(Token<'_>) -> Result<()>) -> Result<()> {
        let cannot_read = || format!("cannot read {}", self.0.display());
        let mut file =
            BufReader::with_capacity(BUFFER, File::open(&self.0).with_context(cannot_read)?);
        if file.fill_buf().with_context(cannot_read)?.starts_with(BYTE_ORDER_MARK) {
            file.consume(BYTE_ORDER_MARK.len());
        }
        // The start of a word that the end of the buffer cut in two.
        let mut held = Vec::new();
        loop {
            let buffer = file.fill_buf().with_context(cannot_read)?;
            let len = buffer.len();
            let mut rest = if len == 0 { b"\n" } else { buffer };
            while let Some(end) = rest.iter().position(u8::is_ascii_whitespace) {
                let mut word = &rest[..end];
                if !held.is_empty() {
                    held.extend_from_slice(word);
                    word = &held;
                }
                if (1..=LONGEST_WORD).contains(&word.len()) {
                    visit(Token::Word(word))?;
                }
                if rest[end] == b'\n' {
                    visit(Token::EndOfLine)?;
                }
                held.clear();
                rest = &rest[end + 1..];
            }
            if len == 0 {
                return Ok(());
            }
            held.extend_from_slice(rest);
            held.truncate(LONGEST_WORD + 1);
            file.consume(len);
        }
    }
}
