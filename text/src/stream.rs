//! Text that grows token by token.

use std::char::REPLACEMENT_CHARACTER;

use crate::{Error, Tokenizer};

/// Turns a reply's ids into text as they come, and holds back a character until all of its bytes
/// are there. Joined, the pieces are what [`Tokenizer::decode`] gives for the whole.
#[derive(Clone, Debug)]
pub struct TextStream<'t> {
    tokenizer: &'t Tokenizer,
    /// The last ids whose text is all out, then those since. A token's leading space can depend on
    /// there being one before it.
    window: Vec<u32>,
    /// How many of those ids are the former.
    settled: usize,
    /// The part of the window's text that is out.
    given: String,
    /// The rest of it: bytes that are no character so far.
    held: String,
}

impl<'t> TextStream<'t> {
    pub(crate) fn new(tokenizer: &'t Tokenizer) -> Self {
        let (given, held) = Default::default();
        Self { tokenizer, window: Vec::new(), settled: 0, given, held }
    }

    /// The text that `id` completes, which may be none.
    ///
    /// # Errors
    ///
    /// [`Error::Tokenizer`].
    pub fn push(&mut self, id: u32) -> Result<String, Error> {
        if !self.tokenizer.has_text(id) {
            return Ok(String::new());
        }
        self.window.push(id);
        let mut text = self.tokenizer.decode(&self.window)?;
        if !text.starts_with(&self.given) {
            // Where tokens stand for single bytes, one stray byte spoils the whole run of them.
            self.forget_settled();
            self.given.clear();
            text = self.tokenizer.decode(&self.window)?;
        }
        let fresh = &text[self.given.len()..];
        let (piece, held) = fresh.split_at(fresh.trim_end_matches(REPLACEMENT_CHARACTER).len());
        held.clone_into(&mut self.held);
        if held.is_empty() {
            self.forget_settled();
            self.settled = self.window.len();
            self.given = self.tokenizer.decode(&self.window)?;
        } else {
            self.given += piece;
        }
        Ok(piece.to_owned())
    }

    /// Ends the reply. A character that it left unfinished comes out as U+FFFD.
    #[must_use]
    pub fn finish(self) -> String {
        self.held
    }

    fn forget_settled(&mut self) {
        self.window.drain(..self.settled);
        self.settled = 0;
    }
}
