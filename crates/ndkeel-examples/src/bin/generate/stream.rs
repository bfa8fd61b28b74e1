//! Turns tokens into text as they come.

use anyhow::Result;
use ndkeel_examples::Checkpoint;

/// A token's text may depend on those before it, so it is decoded with the last that were shown.
pub(crate) struct TextStream<'a> {
    checkpoint: &'a Checkpoint,
    ids: Vec<u32>,
    /// How many of them have been shown.
    shown: usize,
}

impl<'a> TextStream<'a> {
    pub(crate) fn after(checkpoint: &'a Checkpoint, prompt: &[u32]) -> Self {
        Self { checkpoint, ids: prompt.to_vec(), shown: prompt.len() }
    }

    /// The text that a token adds. A character may take several, and is held back until it is whole.
    pub(crate) fn push(&mut self, id: u32) -> Result<String> {
        self.ids.push(id);
        let text = self.rest()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.ids.drain(..self.shown);
        self.shown = self.ids.len();
        Ok(text)
    }

    /// What has been held back.
    pub(crate) fn rest(&self) -> Result<String> {
        let before = self.checkpoint.decode(&self.ids[..self.shown])?;
        let text = self.checkpoint.decode(&self.ids)?;
        // A broken character can spoil the bytes of the one before it.
        let own = || self.checkpoint.decode(&self.ids[self.shown..]);
        text.strip_prefix(&before).map_or_else(own, |added| Ok(added.into()))
    }
}
