//! A language model that reads a prompt from host memory, and samples its first token greedily.

use std::time::Instant;

use deltastep::{Capacity, Device, Feed, ModelOptions, Prefill, Results};

use crate::Result;
use crate::loaded::{Loaded, open};
use crate::pieces::Pieces;

/// What came of one prompt.
#[repr(C)]
pub struct Reading {
    time_us: f64,
    /// The tokens that the fast mode had to take again in the exact one.
    redone: usize,
    token: u32,
}

/// One slot.
pub struct Prompter {
    pub loaded: Loaded,
    pub vocabulary: usize,
    /// That of its one result beside the token: the logits, or else the hidden state.
    pub width: usize,
    gives_logits: bool,
}

impl Prompter {
    /// Without a `gpu` it runs on the CPU.
    pub fn new(
        gpu: Option<&'static Device>,
        path: &str,
        context: usize,
        pieces: Pieces,
        gives_logits: bool,
    ) -> Result<Self> {
        let options = ModelOptions::new(pieces.added_to(Capacity::ONE)).with_context(context);
        let image = open(path)?;
        let vocabulary = image.vocabulary().ok_or("that is no language model")?;
        let (options, width) = if gives_logits {
            (options.with_logits(), vocabulary)
        } else {
            (options.with_hidden(), image.outputs().next().ok_or("it has no output")??.width())
        };
        let loaded = Loaded::new(gpu, &image, options.with_sampling())?;
        pieces.check_mode(loaded.model.prefill_mode())?;
        Ok(Self { loaded, vocabulary, width, gives_logits })
    }

    /// Empties the slot, and then times a prefill, or else a step for each token.
    pub fn read(
        &mut self,
        prompt: &[u32],
        by_steps: bool,
        result: Option<&mut [f32]>,
    ) -> Result<Reading> {
        let (last, earlier) = prompt.split_last().ok_or("the prompt is empty")?;
        let (model, mut prefill) = (&mut self.loaded.model, Prefill::new(prompt.len()));
        let mut next = [u32::MAX];
        let results = match result {
            None => Results::new(),
            Some(logits) if self.gives_logits => Results::new().with_logits(logits),
            Some(hidden) => Results::new().with_hidden(hidden),
        };
        let results = results.with_tokens(&mut next);
        model.reset(0)?;

        let start = Instant::now();
        if by_steps {
            for id in earlier.chunks(1) {
                model.decode(0, Feed::tokens(id), Results::new())?;
            }
            model.decode(0, Feed::tokens(&[*last]), results)?;
        } else {
            model.prefill_prompt(0, &mut prefill, Feed::tokens(prompt), results)?;
        }
        let time_us = start.elapsed().as_secs_f64() * 1e6;
        Ok(Reading { time_us, redone: prefill.redone(), token: next[0] })
    }
}
