//! The words that get vectors, and the corpus as their numbers.

use std::cmp::Reverse;
use std::mem;

use ahash::AHashMap;
use anyhow::{Result, ensure};
use ndkeel::ops::random::Key;

use crate::corpus::{Corpus, Token};

/// A longer line is cut into sentences of this many words, and a job ends with the first sentence
/// that takes it past as many. The learning rate changes between jobs.
const JOB_WORDS: usize = 10_000;

pub(crate) struct Vocabulary {
    /// The most frequent first.
    pub(crate) words: Vec<String>,
    pub(crate) counts: Vec<u64>,
    pub(crate) total: u64,
    /// Each word's number, and its chance of being kept, out of 2³² − 1.
    entries: AHashMap<Box<str>, (i32, u32)>,
}

/// Sentences, one after another.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) words: Vec<i32>,
    pub(crate) lengths: Vec<usize>,
    /// The words of the vocabulary that were read before it, over all epochs.
    pub(crate) words_before: u64,
}

impl Vocabulary {
    pub(crate) fn count(corpus: &Corpus, min_count: u64, sample: f64) -> Result<Self> {
        let mut seen = AHashMap::<String, u64>::new();
        corpus.scan(|token| {
            let Token::Word(word) = token else { return Ok(()) };
            match seen.get_mut(word) {
                Some(count) => *count += 1,
                None => _ = seen.insert(word.to_owned(), 1),
            }
            Ok(())
        })?;
        seen.retain(|_, count| *count >= min_count);
        let mut sorted: Vec<_> = seen.into_iter().map(|(word, n)| (Reverse(n), word)).collect();
        ensure!(!sorted.is_empty(), "no word occurs {min_count} times or more (see --min-count)");
        sorted.sort_unstable();

        let (counts, words): (Vec<_>, Vec<_>) = sorted.into_iter().map(|it| (it.0.0, it.1)).unzip();
        let total = counts.iter().sum();
        let entries = words.iter().zip(&counts).zip(0..).map(|((word, &count), number)| {
            let rarity = sample * total as f64 / count as f64;
            let chance = if sample > 0.0 { rarity.sqrt() + rarity } else { 1.0 };
            (word.as_str().into(), (number, (chance * f64::from(u32::MAX)) as u32))
        });
        Ok(Self { entries: entries.collect(), words, counts, total })
    }

    /// Reads the corpus `epochs` times, thins out the frequent words, and hands over the rest.
    pub(crate) fn jobs(
        &self,
        corpus: &Corpus,
        epochs: u32,
        seed: u64,
        mut send: impl FnMut(Job) -> Result<()>,
    ) -> Result<()> {
        // The runtime counts its own streams up from zero.
        let key = Key::new(seed, u64::MAX);
        let (mut job, mut read, mut length) = (Job::default(), 0, 0);
        for _ in 0..epochs {
            corpus.scan(|token| {
                if let Token::Word(word) = token {
                    let Some(&(number, chance)) = self.entries.get(word) else { return Ok(()) };
                    read += 1;
                    if chance == u32::MAX || key.block(read)[0] < chance {
                        job.words.push(number);
                        length += 1;
                    }
                    if length < JOB_WORDS {
                        return Ok(());
                    }
                }
                job.lengths.extend(Some(mem::take(&mut length)).filter(|&length| length > 0));
                if job.words.len() >= JOB_WORDS {
                    send(mem::replace(&mut job, Job { words_before: read, ..Job::default() }))?;
                }
                Ok(())
            })?;
            send(mem::replace(&mut job, Job { words_before: read, ..Job::default() }))?;
        }
        Ok(())
    }
}
