//! `latency --prompt-tokens`: from an empty slot to the first result after a prompt or a history.

use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use deltastep::{Feed, Image, Model, Prefill, Results, Tensor, TensorMut};
use deltastep_check::Values;
use deltastep_reference::{Digest, Rng};

use crate::allocations;
use crate::failure::Failure;
use crate::traffic::{self, Outputs};

const SLOT: usize = 0;

/// Enough for the tensor cores' second turn. The CPU may take a second to step through each.
const CHECKED_TOKENS: usize = 20;

/// The runs end at the first of these.
const MAX_RUNS: (usize, Duration) = (9, Duration::from_secs(2));

/// How long the runs of a prompt took.
pub struct FirstToken {
    pub prompt_tokens: usize,
    pub piece_tokens: usize,
    /// In rising order. There is at least one.
    pub times: Vec<Duration>,
    pub allocations: u64,
}

impl FirstToken {
    pub fn median(&self) -> Duration {
        self.times[self.times.len() / 2]
    }

    pub fn max(&self) -> Duration {
        self.times[self.times.len() - 1]
    }
}

/// Seeded tokens or observations, and room for their results.
pub struct Prompt {
    tokens: usize,
    piece_tokens: usize,
    /// The width and all rows of each.
    inputs: Vec<(usize, Values)>,
    /// A policy's outputs for all tokens, or a language model's last hidden state and token.
    outputs: Outputs,
}

impl Prompt {
    /// For a model with the options of [`traffic::Traffic`].
    pub fn new(image: &Image<File>, tokens: usize, piece_tokens: usize) -> Result<Self, Failure> {
        let rng = &mut Rng::new(0);
        let (ports, results) = traffic::ports(image)?;
        let (inputs, rows) = if let Some(vocabulary) = image.vocabulary() {
            (vec![(1, Values::U32((0..tokens).map(|_| rng.below(vocabulary) as u32).collect()))], 1)
        } else {
            let rngs = std::slice::from_mut(rng);
            let draw = |(dtype, width)| Ok((width, traffic::floats(dtype, width, tokens, rngs)?));
            (ports.into_iter().map(draw).collect::<Result<_, Failure>>()?, tokens)
        };
        Ok(Self { tokens, piece_tokens, inputs, outputs: Outputs::poisoned(results, rows)? })
    }

    /// Holds its first tokens to the bits of stepping, and then times all of it. The slot is left empty.
    pub fn measure(&mut self, model: &mut Model<'_>) -> Result<FirstToken, Failure> {
        self.check(model)?;
        let (mut times, mut allocations, start) = (Vec::new(), 0, Instant::now());
        while times.is_empty() || times.len() < MAX_RUNS.0 && start.elapsed() < MAX_RUNS.1 {
            let (time, own) = self.take(model, 0..self.tokens, Way::Prefill)?;
            times.push(time);
            allocations += own;
            model.reset(SLOT)?;
        }
        times.sort();
        Ok(FirstToken {
            prompt_tokens: self.tokens,
            piece_tokens: self.piece_tokens,
            times,
            allocations,
        })
    }

    fn check(&mut self, model: &mut Model<'_>) -> Result<(), Failure> {
        let tokens = self.tokens.min(CHECKED_TOKENS);
        model.reset(SLOT)?;
        self.take(model, 0..tokens, Way::Prefill)?;
        let actual = self.take_digest();
        model.reset(SLOT)?;
        (0..tokens)
            .try_for_each(|token| self.take(model, token..token + 1, Way::Step).map(drop))?;
        let expected = self.take_digest();
        model.reset(SLOT)?;
        if actual == expected {
            return Ok(());
        }
        Err(Failure::Check(format!(
            "a prefill of {tokens} tokens has the digest {actual}, but stepping has {expected}"
        )))
    }

    /// That of the outputs, which are then poisoned again.
    fn take_digest(&mut self) -> Digest {
        let mut digest = Digest::new();
        for (_, values) in &mut self.outputs.0 {
            let widened = values.widened();
            digest.update(&widened);
            *values = Values::poisoned(widened.len(), values.dtype());
        }
        digest
    }

    /// Gives the time of the call, and its allocations.
    fn take(
        &mut self,
        model: &mut Model<'_>,
        rows: Range<usize>,
        way: Way,
    ) -> Result<(Duration, u64), Failure> {
        let (span, mut prefill) =
            (|width| rows.start * width..rows.end * width, Prefill::new(rows.len()));
        if let ([(_, Values::U32(ids))], [(_, hidden), (_, Values::U32(next))]) =
            (&self.inputs[..], &mut self.outputs.0[..])
        {
            let (feed, results) =
                (Feed::tokens(&ids[span(1)]), Results::new().with_hidden(hidden).with_tokens(next));
            return timed(|| match way {
                Way::Prefill => model.prefill_prompt(SLOT, &mut prefill, feed, results),
                Way::Step => model.decode(SLOT, feed, results),
            });
        }
        let inputs: Vec<Tensor> =
            self.inputs.iter().map(|(width, all)| all.slice(span(*width))).collect();
        let mut outputs: Vec<TensorMut> =
            self.outputs.0.iter_mut().map(|(width, all)| all.slice_mut(span(*width))).collect();
        timed(|| match way {
            Way::Prefill => model.prefill(SLOT, &mut prefill, &inputs, &mut outputs),
            Way::Step => model.step(SLOT, &inputs, &mut outputs),
        })
    }
}

#[derive(Clone, Copy)]
enum Way {
    Prefill,
    Step,
}

fn timed(call: impl FnOnce() -> Result<(), deltastep::Error>) -> Result<(Duration, u64), Failure> {
    let (before, start) = (allocations::count(), Instant::now());
    call()?;
    Ok((start.elapsed(), allocations::count() - before))
}
