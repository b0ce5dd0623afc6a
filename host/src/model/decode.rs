//! Stepping a language model.

use crate::program::Input;
use crate::{Error, Model, Tensor, TensorMut};

/// What a language model reads in one call: `[slots, tokens]` ids, or their embeddings.
#[derive(Clone, Copy, Debug)]
pub struct Feed<'f> {
    rows: Rows<'f>,
}

#[derive(Clone, Copy, Debug)]
enum Rows<'f> {
    Tokens(&'f [u32]),
    Embeddings(Tensor<'f>),
}

impl<'f> Feed<'f> {
    /// Token ids.
    pub fn tokens(ids: &'f [u32]) -> Self {
        Self { rows: Rows::Tokens(ids) }
    }

    /// `[slots, tokens, hidden]` of f32, such as a vision encoder's, in the place of the table's rows.
    /// It needs [`ModelOptions::with_embeddings`](crate::ModelOptions::with_embeddings).
    pub fn embeddings(rows: impl Into<Tensor<'f>>) -> Self {
        Self { rows: Rows::Embeddings(rows.into()) }
    }
}

/// Where one call of a language model puts its results, for every token that it reads. Each needs
/// its [option](crate::ModelOptions). Those that are not named here are not copied out.
#[derive(Debug, Default)]
pub struct Results<'r> {
    hidden: Option<TensorMut<'r>>,
    logits: Option<TensorMut<'r>>,
}

impl<'r> Results<'r> {
    /// No results, as for a prompt.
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
}

/// The tensors of the ports that a program has, out of all that it might have.
fn present<T, const N: usize>(ports: [(bool, T); N]) -> heapless::Vec<T, N> {
    ports.into_iter().filter_map(|(exists, tensor)| exists.then_some(tensor)).collect()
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
    ///   left out: nothing has run.
    /// - [`Error::CacheFull`]: the slot keeps its state. Reset it, or feed it fewer tokens.
    /// - The others of [`Program::step_batch`](crate::Program::step_batch).
    pub fn decode_batch(
        &mut self,
        slots: &[usize],
        tokens: usize,
        feed: Feed<'_>,
        results: Results<'_>,
    ) -> Result<(), Error> {
        self.program.forget_failures();
        let not_language =
            Error::NotInModel { what: "tokens", remedy: "it is a policy, so use `step`" };
        let (vocabulary, has) = (self.vocabulary.ok_or(not_language)?, self.options);
        let Results { hidden, logits } = results;
        let is_embedded = matches!(feed.rows, Rows::Embeddings(_));
        for (is_used, exists, what, remedy) in [
            (is_embedded, has.embeddings, "input of embeddings", "make it `with_embeddings`"),
            (hidden.is_some(), has.hidden, "output of the hidden state", "make it `with_hidden`"),
            (logits.is_some(), has.logits, "output of logits", "make it `with_logits`"),
        ] {
            Error::check_in_model(exists || !is_used, what, remedy)?;
        }

        let zeros = Input::Repeated(&[0]);
        let [ids, is_token, embeddings] = match feed.rows {
            Rows::Tokens(ids) => {
                if let Some(&token) = ids.iter().find(|&&id| id as usize >= vocabulary) {
                    return Err(Error::TokenOutOfRange { token, vocabulary });
                }
                [Input::Given(ids.into()), Input::Repeated(&const { [1.0f32.to_bits()] }), zeros]
            }
            Rows::Embeddings(rows) => [zeros, zeros, Input::Given(rows)],
        };
        // In the order in which `build::tokens` declares them.
        let inputs =
            present([(true, ids), (has.embeddings, is_token), (has.embeddings, embeddings)]);
        let mut outputs = present([(has.hidden, hidden), (has.logits, logits)]);
        self.program.round_trip(slots, tokens, &inputs, &mut outputs, false)
    }
}
