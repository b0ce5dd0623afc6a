//! One sequence of a language model.

use std::fs::File;

use deltastep::{
    Capacity, Error, Feed, Image, Model, ModelOptions, Prefill, PrefillMode, Results, Sampling,
};

use crate::device::Processor;
use crate::failure::Failure;
use crate::{images, prefill};

const SLOT: usize = 0;

/// A language model, and where and how it is to run.
pub struct Setting<'a> {
    pub image: &'a Image<File>,
    pub processor: &'a Processor,
    pub vocabulary: usize,
    /// The tokens that its caches hold, if it has any.
    context: Option<usize>,
    sampling: Sampling,
    prefill_mode: PrefillMode,
}

impl<'a> Setting<'a> {
    /// `context` takes the place of the image's own.
    pub fn new(
        image: &'a Image<File>,
        processor: &'a Processor,
        context: Option<usize>,
        sampling: Sampling,
        prefill_mode: PrefillMode,
    ) -> Result<Self, Failure> {
        let policy = "the image is a policy: it takes floats, not tokens; give it --inputs";
        let vocabulary = image.vocabulary().ok_or_else(|| Failure::Input(policy.into()))?;
        let context = image.context().map(|own| context.unwrap_or(own));
        Ok(Self { image, processor, vocabulary, context, sampling, prefill_mode })
    }

    /// Checks that the model can read `prompt`, and then loads it: for the logits of each token, or else
    /// for a prefill.
    pub fn start(
        &self,
        prompt: &[u32],
        with_logits: bool,
        arena: &'a mut Vec<u8>,
    ) -> Result<Sequence<'a>, Failure> {
        self.admit(prompt)?;
        let piece_tokens = if with_logits { 0 } else { self.processor.piece_tokens(prompt.len()) };
        let capacity =
            Capacity::ONE.with_prefill(piece_tokens).with_prefill_mode(self.prefill_mode);
        let options = ModelOptions::new(self.processor.fit(capacity)).with_sampling();
        let options = if with_logits { options.with_logits() } else { options };
        let options = images::with_context(options, self.context);
        let model = images::start(self.image, options, self.processor, arena)?;
        if !with_logits {
            prefill::note_fallback(self.prefill_mode, model.prefill_mode(), &self.processor.device);
        }
        Ok(Sequence { model, sampling: self.sampling, len: 0, next: 0 })
    }

    fn admit(&self, prompt: &[u32]) -> Result<(), Failure> {
        let (len, last) = (prompt.len(), self.vocabulary - 1);
        let refusal = if len == 0 {
            "the prompt has no tokens".into()
        } else if let Some(id) = prompt.iter().find(|&&id| id as usize > last) {
            format!("token id {id} is out of range: this model's ids are 0 to {last}")
        } else if let Some(context) = self.context.filter(|&context| context < len) {
            format!(
                "{len} tokens do not fit the cache, which is full at {context}; raise --context"
            )
        } else {
            return Ok(());
        };
        Err(Failure::Input(refusal))
    }
}

/// A model that has read some tokens.
pub struct Sequence<'a> {
    model: Model<'a>,
    sampling: Sampling,
    len: usize,
    /// What was sampled after the last of them.
    next: u32,
}

impl Sequence<'_> {
    /// Reads the prompt that it was started for.
    pub fn read_prompt(&mut self, ids: &[u32]) -> Result<(), Failure> {
        let (mut prefill, mut next) = (Prefill::new(ids.len()), [0]);
        let (feed, results) =
            (Feed::tokens(ids).with_sampling(self.sampling), Results::new().with_tokens(&mut next));
        let outcome = self.model.prefill_prompt(SLOT, &mut prefill, feed, results);
        (self.len, self.next) = (self.len + prefill.taken(), next[0]);
        outcome.map_err(|error| self.failure(error))?;
        prefill::note_redone(prefill.redone());
        Ok(())
    }

    /// Reads one more token.
    pub fn read(&mut self, id: u32, logits: Option<&mut [f32]>) -> Result<(), Failure> {
        let (ids, mut next) = ([id], [0]);
        let results = Results::new().with_tokens(&mut next);
        let results = logits.into_iter().fold(results, Results::with_logits);
        let outcome =
            self.model.decode(SLOT, Feed::tokens(&ids).with_sampling(self.sampling), results);
        outcome.map_err(|error| self.failure(error))?;
        (self.len, self.next) = (self.len + 1, next[0]);
        Ok(())
    }

    /// That of the token which was to be read next.
    fn failure(&self, error: Error) -> Failure {
        if let Error::CacheFull { capacity, .. } = error {
            let advice = "raise --context or lower --max-tokens";
            return Failure::Input(format!("the cache is full at {capacity} tokens; {advice}"));
        }
        Failure::from(error).within(format_args!("token {}", self.len))
    }

    /// The tokens that follow. Each is read only when the one after it is asked for.
    pub fn generate(&mut self) -> impl Iterator<Item = Result<u32, Failure>> {
        let first = Ok(self.next);
        let next = || self.read(self.next, None).map(|()| self.next);
        std::iter::once(first).chain(std::iter::repeat_with(next))
    }
}
