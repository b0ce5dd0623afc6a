//! A policy's history, and a language model's prompt.

use crate::control::Stepper;
use crate::prefill::{Tokens, check_room};
use crate::program::Input;
use crate::{Error, Feed, Model, Prefill, Results, Tensor, TensorMut};

impl Model<'_> {
    /// Takes one slot of a policy through many observations. See [`Program::prefill`](crate::Program::prefill).
    ///
    /// # Errors
    ///
    /// Those of that, and [`Error::NotInModel`] for a language model.
    pub fn prefill(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.policy()?.prefill(slot, prefill, inputs, outputs)
    }

    /// Takes one slot of a language model through the tokens of `prefill`, or through as many as its limit
    /// says. In the exact [mode](Self::prefill_mode) that has the bits of decoding them one by one. `feed` has
    /// all of them, taken or not.
    ///
    /// The results and a mask are those of the last token alone, and the call that takes it writes them. So
    /// the output map runs once, or without results not at all. An overflow in it at an earlier token, which
    /// would stop decoding, goes unseen.
    ///
    /// ```no_run
    /// # use deltastep::{Error, Feed, Model, Prefill, Results};
    /// fn first_token(model: &mut Model, prompt: &[u32]) -> Result<u32, Error> {
    ///     let (mut prefill, mut next) = (Prefill::new(prompt.len()), [0]);
    ///     let results = Results::new().with_tokens(&mut next);
    ///     model.prefill_prompt(0, &mut prefill, Feed::tokens(prompt), results)?;
    ///     Ok(next[0])
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Program::prefill`](crate::Program::prefill); those with which [`Self::decode`] refuses its
    /// arguments; or [`Error::Shape`] for results of no tokens.
    pub fn prefill_prompt(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        feed: Feed<'_>,
        results: Results<'_>,
    ) -> Result<(), Error> {
        let (outputs, tokens) = (self.outputs(results), prefill.tokens());
        // The ids, and with embeddings two more. Only the head has others.
        let count = if self.options.embeddings { 3 } else { 1 };
        self.feed(&[slot], 1, feed, |program, inputs| {
            check_room(program.core().0, slot)?;
            let (mut outputs, goal) = (outputs?, prefill.goal()?);
            let (rows, of_head) = inputs.split_at_checked(count).unwrap_or_default();
            let pieces = || Tokens { slot, types: 0, inputs: rows, outputs: &mut [] };
            if outputs.iter().all(Option::is_none) {
                return pieces().take(program, prefill, goal);
            }

            // Taking none checks the rows, and all is checked before any is taken.
            Error::check_range("the number of tokens", tokens, 1, usize::MAX)?;
            pieces().take(program, prefill, 0)?;
            let mut last = heapless::Vec::<_, MAX_INPUTS>::new();
            for input in
                rows.iter().map(|rows| last_row(*rows, tokens)).chain(of_head.iter().copied())
            {
                // There is room for all.
                let _ = last.push(input);
            }
            program.request(&[slot], 1, &last, false)?.places.check_outputs(&mut outputs)?;

            pieces().take(program, prefill, goal.min(tokens - 1))?;
            if prefill.taken() == goal {
                return Ok(());
            }
            let outcome = program.round_trip(&[slot], 1, &last, &mut outputs, false);
            prefill.count(1, outcome, program.core().0)
        })
    }
}

/// Ids, two for embeddings, the sampling and a mask.
const MAX_INPUTS: usize = 5;

fn last_row(input: Input<'_>, rows: usize) -> Input<'_> {
    let Input::Given(Tensor { bytes, .. }) = input else { return input };
    input.part(bytes.len() - bytes.len() / rows.max(1)..bytes.len())
}
