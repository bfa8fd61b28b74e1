//! A text file as a stream of words, in memory that does not grow with the file or its lines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ndkeel_examples::read_lines;

/// The bytes of a word. Anything longer is not language, and is left out.
const LONGEST_WORD: usize = 1000;

pub(crate) enum Token<'a> {
    Word(&'a str),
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
        // The start of a word that the end of a piece cut in two.
        let mut held = String::new();
        read_lines(&self.0, |piece, ends_line| {
            let mut words = piece.split(is_space);
            let unfinished = if ends_line { None } else { words.next_back() };
            for mut word in words {
                if !held.is_empty() {
                    held.push_str(word);
                    word = &held;
                }
                if (1..=LONGEST_WORD).contains(&word.len()) {
                    visit(Token::Word(word))?;
                }
                held.clear();
            }
            if held.len() <= LONGEST_WORD {
                held.push_str(unfinished.unwrap_or_default());
            }
            if ends_line { visit(Token::EndOfLine) } else { Ok(()) }
        })
    }
}

/// Files that were joined have byte-order marks in the middle.
fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
