//! Stepping a language model.

use crate::control::Stepper;
use crate::program::Input;
use crate::{Deadline, Error, Model, Program, Sampling, Tensor, TensorMut};

/// What a language model reads in one call: `[slots, tokens]` ids, or their embeddings.
#[derive(Clone, Copy, Debug)]
pub struct Feed<'f> {
    rows: Rows<'f>,
    samplings: Option<Samplings<'f>>,
    mask: Option<&'f [u32]>,
}

#[derive(Clone, Copy, Debug)]
enum Rows<'f> {
    Tokens(&'f [u32]),
    Embeddings(Tensor<'f>),
}

#[derive(Clone, Copy, Debug)]
enum Samplings<'f> {
    All(Sampling),
    Each(&'f [Sampling]),
}

impl<'f> Feed<'f> {
    /// Token ids.
    pub fn tokens(ids: &'f [u32]) -> Self {
        Self { rows: Rows::Tokens(ids), samplings: None, mask: None }
    }

    /// `[slots, tokens, hidden]` of f32, such as a vision encoder's, in the place of the table's rows.
    /// It needs [`ModelOptions::with_embeddings`](crate::ModelOptions::with_embeddings).
    pub fn embeddings(rows: impl Into<Tensor<'f>>) -> Self {
        Self { rows: Rows::Embeddings(rows.into()), ..Self::tokens(&[]) }
    }

    /// Sets how this call samples, which is greedy otherwise. A draw follows from the seed and the
    /// token's position in its sequence. It needs
    /// [`ModelOptions::with_sampling`](crate::ModelOptions::with_sampling).
    #[must_use]
    pub fn with_sampling(self, sampling: Sampling) -> Self {
        Self { samplings: Some(Samplings::All(sampling)), ..self }
    }

    /// The same with one for each slot of the batch, in its order.
    #[must_use]
    pub fn with_samplings(self, samplings: &'f [Sampling]) -> Self {
        Self { samplings: Some(Samplings::Each(samplings)), ..self }
    }

    /// Samples token i only if bit i % 32 of word i / 32 is set. The words are
    /// `[slots, tokens, ⌈vocabulary / 32⌉]`. It needs
    /// [`ModelOptions::with_mask`](crate::ModelOptions::with_mask).
    #[must_use]
    pub fn with_mask(self, allowed: &'f [u32]) -> Self {
        Self { mask: Some(allowed), ..self }
    }

    /// One for all slots, or one for each. All are valid.
    fn checked_samplings(&self, slots: usize) -> Result<&[Sampling], Error> {
        let samplings = match &self.samplings {
            None => &[Sampling::GREEDY],
            Some(Samplings::All(sampling)) => core::slice::from_ref(sampling),
            Some(Samplings::Each(each)) => {
                Error::check_length("samplings", slots, each.len())?;
                *each
            }
        };
        samplings.iter().try_for_each(|sampling| sampling.words().map(drop))?;
        Ok(samplings)
    }
}

/// Where one call of a language model puts its results, for every token that it reads, or in a
/// prefill for the last. Each needs its [option](crate::ModelOptions). Those that are not named here
/// are not copied out.
#[derive(Debug, Default)]
pub struct Results<'r> {
    hidden: Option<TensorMut<'r>>,
    logits: Option<TensorMut<'r>>,
    tokens: Option<TensorMut<'r>>,
}

impl<'r> Results<'r> {
    /// No results.
    pub fn new() -> Self {
        Self::default()
    }

    /// `[slots, tokens, hidden]` of f32.
    #[must_use]
    pub fn with_hidden(self, hidden: impl Into<TensorMut<'r>>) -> Self {
        Self { hidden: Some(hidden.into()), ..self }
    }

    /// `[slots, tokens, vocabulary]` of f32.
    #[must_use]
    pub fn with_logits(self, logits: impl Into<TensorMut<'r>>) -> Self {
        Self { logits: Some(logits.into()), ..self }
    }

    /// `[slots, tokens]`: the token that is sampled after each one that is read.
    #[must_use]
    pub fn with_tokens(self, tokens: &'r mut [u32]) -> Self {
        Self { tokens: Some(tokens.into()), ..self }
    }
}

/// The tensors of the ports that a program has, out of all that it might have.
fn present<T, const N: usize>(ports: [(bool, T); N]) -> heapless::Vec<T, N> {
    let mut all = heapless::Vec::new();
    for (_, tensor) in ports.into_iter().filter(|port| port.0) {
        // There is room for all.
        let _ = all.push(tensor);
    }
    all
}

impl Model<'_> {
    /// Steps one slot of a language model by one token, and waits for the results.
    ///
    /// # Errors
    ///
    /// As for [`Self::decode_batch`].
    pub fn decode(
        &mut self,
        slot: usize,
        feed: Feed<'_>,
        results: Results<'_>,
    ) -> Result<(), Error> {
        self.decode_batch(&[slot], 1, feed, results)
    }

    /// Steps each of `slots` by `tokens` tokens, in one launch. A slot takes all of them or none.
    ///
    /// # Errors
    ///
    /// - [`Error::TokenOutOfRange`], or [`Error::NotInModel`] for a policy and for what the options
    ///   left out, or [`Error::Setting`] for a [`Sampling`]: nothing has run.
    /// - [`Error::CacheFull`]: the slot keeps its state. Reset it, or feed it fewer tokens.
    /// - The others of [`Program::step_batch`].
    pub fn decode_batch(
        &mut self,
        slots: &[usize],
        tokens: usize,
        feed: Feed<'_>,
        results: Results<'_>,
    ) -> Result<(), Error> {
        let outputs = self.outputs(results);
        self.feed(slots, tokens, feed, |program, inputs| {
            program.round_trip(slots, tokens, inputs, &mut outputs?, false)
        })
    }

    /// Starts the step of [`Self::decode_batch`], and returns while a GPU works. See
    /// [`Program::submit`].
    ///
    /// # Errors
    ///
    /// Those with which [`Self::decode_batch`] refuses its arguments, or [`Error::Busy`].
    pub fn submit_decode(
        &mut self,
        slots: &[usize],
        tokens: usize,
        feed: Feed<'_>,
    ) -> Result<(), Error> {
        self.feed(slots, tokens, feed, |program, inputs| {
            program.submit_inputs(slots, tokens, inputs)
        })
    }

    /// Writes its results and gives `true`, if it has ended.
    ///
    /// # Errors
    ///
    /// Those of [`Program::poll`], and [`Error::NotInModel`] for what the options left out.
    pub fn poll_decode(&mut self, results: Results<'_>) -> Result<bool, Error> {
        let mut outputs = self.outputs(results)?;
        let (executor, parts) = self.program.core();
        executor.poll(parts, &mut outputs)
    }

    /// Polls until then, or until `deadline` has passed.
    ///
    /// # Errors
    ///
    /// Those of [`Self::poll_decode`], or [`Error::Late`]: the step goes on, and stays submitted.
    pub fn wait_decode(&mut self, deadline: Deadline, results: Results<'_>) -> Result<(), Error> {
        let mut outputs = self.outputs(results)?;
        let (executor, parts) = self.program.core();
        executor.wait(parts, deadline, &mut outputs)
    }

    /// What the program has to write, in the order in which `build::tokens` declares it.
    pub(super) fn outputs<'r>(
        &self,
        results: Results<'r>,
    ) -> Result<heapless::Vec<Option<TensorMut<'r>>, 3>, Error> {
        let (has, Results { hidden, logits, tokens }) = (self.options, results);
        self.vocabulary.ok_or(NOT_LANGUAGE)?;
        check_options([
            (hidden.is_some(), has.hidden, "output of the hidden state", "make it `with_hidden`"),
            (logits.is_some(), has.logits, "output of logits", "make it `with_logits`"),
            (tokens.is_some(), has.sampling, "sampler", "make it `with_sampling`"),
        ])?;
        Ok(present([(has.hidden, hidden), (has.logits, logits), (has.sampling, tokens)]))
    }

    /// Checks a feed, and has `step` give the program its inputs.
    pub(super) fn feed(
        &mut self,
        slots: &[usize],
        tokens: usize,
        feed: Feed<'_>,
        step: impl FnOnce(&mut Program<'_>, &[Input<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.program.core().0.flight.forget_failures();
        let (vocabulary, has) = (self.vocabulary.ok_or(NOT_LANGUAGE)?, self.options);
        let is_embedded = matches!(feed.rows, Rows::Embeddings(_));
        check_options([
            (is_embedded, has.embeddings, "input of embeddings", "make it `with_embeddings`"),
            (feed.samplings.is_some(), has.sampling, "sampler", "make it `with_sampling`"),
            (feed.mask.is_some(), has.mask, "input of a mask", "make it `with_mask`"),
        ])?;

        let zeros = Input::Filled(&|words| words.fill([0; 4]));
        let [ids, is_token, embeddings] = match feed.rows {
            Rows::Tokens(ids) => {
                if let Some(&token) = ids.iter().find(|&&id| id as usize >= vocabulary) {
                    return Err(Error::TokenOutOfRange { token, vocabulary });
                }
                let ones = Input::Filled(&|words| words.fill(1.0f32.to_ne_bytes()));
                [Input::Given(ids.into()), ones, zeros]
            }
            Rows::Embeddings(rows) => [zeros, zeros, Input::Given(rows)],
        };
        let samplings = feed.checked_samplings(slots.len())?;
        let settings = |words: &mut [[u8; 4]]| {
            let sequences = words.chunks_mut((tokens * Sampling::WORDS).max(1));
            for (sequence, sampling) in sequences.zip(samplings.iter().cycle()) {
                let own = sampling.words().unwrap_or_default().map(u32::to_ne_bytes);
                sequence.as_chunks_mut().0.fill(own);
            }
        };
        let any_token = Input::Filled(&|words| words.fill([0xff; 4]));

        // In the order in which `build::tokens` declares them.
        let inputs = present([
            (true, ids),
            (has.embeddings, is_token),
            (has.embeddings, embeddings),
            (has.sampling, Input::Filled(&settings)),
            (has.mask, feed.mask.map_or(any_token, |mask| Input::Given(mask.into()))),
        ]);
        step(&mut self.program, &inputs)
    }
}

const NOT_LANGUAGE: Error =
    Error::NotInModel { what: "tokens", remedy: "it is a policy, so use `step`" };

/// Checks that a call uses nothing that the options left out. For each thing: whether it is used,
/// whether it exists, its name and the remedy.
fn check_options(things: [(bool, bool, &'static str, &'static str); 3]) -> Result<(), Error> {
    things.into_iter().try_for_each(|(is_used, exists, what, remedy)| {
        Error::check_in_model(exists || !is_used, what, remedy)
    })
}
