//! From logits to tokens.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::sampling::{Choice, MAX_VOCABULARY, Rule, Skip, Survey, Vocabulary};

use crate::program::Scope;
use crate::{Buffer, Builder, Error, Indices, State, StateShape};

/// How one token is chosen. A program takes it as an input, in the form of [`words`](Self::words), so
/// it can differ from slot to slot and from step to step.
///
/// The temperature applies first, then top-k, and then top-p to what is left. Of two equal logits,
/// the one with the lower index ranks first.
///
/// ```
/// use deltastep::Sampling;
///
/// let words = Sampling::new(0.7, 1234).with_top_k(20).with_top_p(0.95).words()?;
/// assert_eq!(words.len(), Sampling::WORDS);
/// assert!(Sampling::new(-1.0, 1234).words().is_err());
/// # Ok::<(), deltastep::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling(Rule);

impl Sampling {
    /// The token with the largest logit. This is the default, and a row of zeros means the same.
    pub const GREEDY: Self = Self::new(0.0, 0);

    /// The width of its row of indices.
    pub const WORDS: usize = Rule::WORDS as usize;

    /// Draws a token with the probabilities softmax(logits / `temperature`). Temperature 0 is greedy.
    ///
    /// The random numbers follow from `seed` and the sampler's position alone. So slots that should
    /// differ need different seeds.
    pub const fn new(temperature: f32, seed: u64) -> Self {
        Self(Rule { temperature, top_k: 0, top_p: 1.0, seed })
    }

    /// Draws among the `k` best tokens only. Zero keeps all.
    #[must_use]
    pub const fn with_top_k(self, k: usize) -> Self {
        let top_k = if k < MAX_VOCABULARY as usize { k as u32 } else { MAX_VOCABULARY };
        Self(Rule { top_k, ..self.0 })
    }

    /// Draws among the fewest best tokens whose probabilities add up to at least `p`. One keeps all.
    #[must_use]
    pub const fn with_top_p(self, p: f32) -> Self {
        Self(Rule { top_p: p, ..self.0 })
    }

    /// A token's row of the input that [`Sampler::new`] names.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] if the temperature is negative or not finite, or if top-p is not above 0
    /// and at most 1.
    pub const fn words(&self) -> Result<[u32; Self::WORDS], Error> {
        let (what, value, must_be) = if !self.0.has_sound_temperature() {
            ("the temperature", self.0.temperature, "finite and not negative")
        } else if !self.0.has_sound_top_p() {
            ("top-p", self.0.top_p, "above 0 and at most 1")
        } else {
            return Ok(self.0.words());
        };
        Err(Error::Setting { what, value, must_be })
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self::GREEDY
    }
}

/// The inputs of [`Builder::sample`], beside the logits.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    settings: Indices,
    mask: Option<Indices>,
}

impl Sampler {
    /// The nodes that [`Builder::sample`] takes.
    pub const NODES: usize = 4;

    /// The most logits in a row.
    pub const MAX_VOCABULARY: usize = MAX_VOCABULARY as usize;

    /// `settings` holds [`Sampling::words`] for each token.
    pub const fn new(settings: Indices) -> Self {
        Self { settings, mask: None }
    }

    /// Allows token i only where bit i % 32 of word i / 32 of `mask` is set. It has as many words as
    /// that takes, and its spare bits do not matter.
    #[must_use]
    pub const fn with_mask(self, mask: Indices) -> Self {
        Self { mask: Some(mask), ..self }
    }
}

impl Builder<'_> {
    /// Chooses a token from each row of `logits`. `token` is one wide.
    ///
    /// `state` has the shape [`StateShape::sampler`], and counts the rows that it has seen, greedy
    /// ones too. So the same seed gives the same tokens on every device, however the rows are split
    /// over steps, and each replay of a graph draws anew.
    ///
    /// A logit of minus infinity forbids its token. The step fails on a NaN or plus infinity, if no
    /// token is allowed, or if the settings are not those of a [`Sampling`]. Even then the token is in
    /// range.
    pub const fn sample(&mut self, sampler: Sampler, state: State, logits: Buffer, token: Indices) {
        let (mut op, width) = (self.begin("sample"), logits.width());
        op.range("the vocabulary", width, 1, Sampler::MAX_VOCABULARY);
        // The second op names this too, but a mistake belongs before the first.
        op.writes("token", token.0, 1);
        if op.has_failed() {
            return;
        }
        let vocabulary = Vocabulary::new(width as u32);
        let summary = self.own_scratch("sample", vocabulary.summary_len() as usize);
        let candidates = self.own_scratch("sample", vocabulary.candidates_len() as usize);

        let mut op = self.begin("sample");
        op.reads("logits", logits, width);
        op.reads("settings", sampler.settings.0, Sampling::WORDS);
        op.may_index("mask", sampler.mask, width.div_ceil(32));
        op.steps(state, StateShape::sampler());
        op.writes("summary", summary, summary.width());
        op.writes("candidates", candidates, candidates.width());
        op.end(Settings::Survey(Survey::new(vocabulary)));

        let mut op = self.begin("sample");
        op.reads("summary", summary, summary.width());
        op.reads("candidates", candidates, candidates.width());
        op.writes("token", token.0, 1);
        op.end(Settings::Choice(Choice { vocabulary }));
    }

    /// Has the pieces of a prefill step the state of a sampler that only steps run.
    pub(crate) const fn skip_sampling(&mut self, state: State) {
        let scope = self.scope;
        self.set_scope(Scope::Pieces);
        let mut op = self.begin("sample");
        op.recalls(state, StateShape::sampler());
        op.end(Settings::Skip(Skip::new()));
        self.set_scope(scope);
    }
}
