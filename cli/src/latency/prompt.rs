//! `latency --prompt-tokens`: from an empty slot to the first result after a prompt or a history.

use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use deltastep::{Dtype, Feed, Image, Model, Prefill, PrefillMode, Results, Tensor, TensorMut};
use deltastep_check::Values;
use deltastep_reference::{Digest, Rng, check};

use crate::failure::Failure;
use crate::traffic::{self, Outputs};
use crate::{allocations, prefill};

const SLOT: usize = 0;

/// Enough for the tensor cores' second turn. The CPU may take a second to step through each.
const CHECKED_TOKENS: usize = 20;

/// Enough to carry a state from one chunk to the next. Only a GPU has this mode.
const CHECKED_FAST_TOKENS: usize = 100;

/// The runs end at the first of these.
const MAX_RUNS: (usize, Duration) = (9, Duration::from_secs(2));

/// How long the runs of a prompt took.
pub struct FirstToken {
    pub prompt_tokens: usize,
    pub piece_tokens: usize,
    /// The one that ran.
    pub mode: PrefillMode,
    /// Those of a run that the fast mode left to the exact one.
    pub redone_tokens: usize,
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

    /// Holds its first tokens to the results of stepping, and then times all of it. The slot is left empty.
    pub fn measure(&mut self, model: &mut Model<'_>) -> Result<FirstToken, Failure> {
        self.check(model)?;
        let (mut times, mut allocations, start) = (Vec::new(), 0, Instant::now());
        let mut redone_tokens = 0;
        while times.is_empty() || times.len() < MAX_RUNS.0 && start.elapsed() < MAX_RUNS.1 {
            let mut prefill = Prefill::new(self.tokens);
            let (time, own) = self.take(model, 0..self.tokens, Way::Prefill(&mut prefill))?;
            times.push(time);
            (allocations, redone_tokens) = (allocations + own, prefill.redone());
            model.reset(SLOT)?;
        }
        times.sort();
        prefill::note_redone(redone_tokens);
        Ok(FirstToken {
            prompt_tokens: self.tokens,
            piece_tokens: self.piece_tokens,
            mode: model.prefill_mode(),
            redone_tokens,
            times,
            allocations,
        })
    }

    fn check(&mut self, model: &mut Model<'_>) -> Result<(), Failure> {
        let is_fast = model.prefill_mode() == PrefillMode::Fast;
        let tokens = self.tokens.min(if is_fast { CHECKED_FAST_TOKENS } else { CHECKED_TOKENS });
        model.reset(SLOT)?;
        self.take(model, 0..tokens, Way::Prefill(&mut Prefill::new(tokens)))?;
        let actual = self.take_outputs(tokens);
        model.reset(SLOT)?;
        (0..tokens)
            .try_for_each(|token| self.take(model, token..token + 1, Way::Step).map(drop))?;
        let expected = self.take_outputs(tokens);
        model.reset(SLOT)?;
        let verdict =
            if is_fast { is_near(&actual, &expected) } else { is_same(&actual, &expected) };
        verdict.map_err(|flaw| Failure::Check(format!("a prefill of {tokens} tokens {flaw}")))
    }

    /// The rows that so many tokens write of each output, which is then poisoned again.
    fn take_outputs(&mut self, tokens: usize) -> Vec<Values> {
        let take = |(width, values): &mut (usize, Values)| {
            let (all, dtype) = (values.widened(), values.dtype());
            *values = Values::poisoned(all.len(), dtype);
            Values::new(&all[..all.len().min(tokens * *width)], dtype)
        };
        self.outputs.0.iter_mut().map(take).collect()
    }

    /// Gives the time of the call, and its allocations.
    fn take(
        &mut self,
        model: &mut Model<'_>,
        rows: Range<usize>,
        way: Way<'_>,
    ) -> Result<(Duration, u64), Failure> {
        let span = |width| rows.start * width..rows.end * width;
        if let ([(_, Values::U32(ids))], [(_, hidden), (_, Values::U32(next))]) =
            (&self.inputs[..], &mut self.outputs.0[..])
        {
            let (feed, results) =
                (Feed::tokens(&ids[span(1)]), Results::new().with_hidden(hidden).with_tokens(next));
            return timed(|| match way {
                Way::Prefill(prefill) => model.prefill_prompt(SLOT, prefill, feed, results),
                Way::Step => model.decode(SLOT, feed, results),
            });
        }
        let inputs: Vec<Tensor> =
            self.inputs.iter().map(|(width, all)| all.slice(span(*width))).collect();
        let mut outputs: Vec<TensorMut> =
            self.outputs.0.iter_mut().map(|(width, all)| all.slice_mut(span(*width))).collect();
        timed(|| match way {
            Way::Prefill(prefill) => model.prefill(SLOT, prefill, &inputs, &mut outputs),
            Way::Step => model.step(SLOT, &inputs, &mut outputs),
        })
    }
}

enum Way<'p> {
    Prefill(&'p mut Prefill),
    Step,
}

fn timed(call: impl FnOnce() -> Result<(), deltastep::Error>) -> Result<(Duration, u64), Failure> {
    let (before, start) = (allocations::count(), Instant::now());
    call()?;
    Ok((start.elapsed(), allocations::count() - before))
}

fn is_same(actual: &[Values], expected: &[Values]) -> Result<(), String> {
    let [actual, expected] = [actual, expected].map(|outputs| {
        let mut digest = Digest::new();
        outputs.iter().for_each(|values| digest.update(&values.widened()));
        digest
    });
    let flaw = || format!("has the digest {actual}, but stepping has {expected}");
    if actual == expected { Ok(()) } else { Err(flaw()) }
}

/// A sampled token may differ, however near its logits are.
fn is_near(actual: &[Values], expected: &[Values]) -> Result<(), String> {
    for (actual, expected) in actual.iter().zip(expected).filter(|it| it.0.dtype() != Dtype::U32) {
        check(&actual.widened(), &expected.widened(), prefill::FAST_TOLERANCE).map_err(
            |mismatch| format!("in the fast mode is not near the exact one: {mismatch}"),
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_mode_may_be_a_little_off_and_sample_another_token() {
        let outputs =
            |hidden, token| [Values::new(&[hidden], Dtype::F32), Values::U32(vec![token])];
        let exact = outputs(1.0, 3);
        assert!(is_near(&outputs(1.005, 90), &exact).is_ok());
        assert!(is_same(&outputs(1.005, 3), &exact).is_err());
        for hidden in [1.02, f32::NAN] {
            assert!(is_near(&outputs(hidden, 3), &exact).is_err());
        }
    }
}
