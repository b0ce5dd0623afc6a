//! Sampling.

mod choices;
mod faults;
#[allow(unsafe_code)]
mod position;

use deltastep::Dtype::F32;
use deltastep::{Capacity, Device, Error, Sampler, State, StateShape};
use deltastep_check::{Id, Rig, Room, Twin, sampling_words};
use deltastep_reference::sampling::Sampling;

const FORBIDDEN: f32 = f32::NEG_INFINITY;
const GREEDY: Sampling = Sampling { temperature: 0.0, ..DRAWN };
const DRAWN: Sampling =
    Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, seed: 0x0123_4567_89ab_cdef };

/// The most rows of a step.
const MAX_TOKENS: usize = 8;

/// A program that takes logits, settings and a mask.
struct Subject {
    twin: Twin,
    state: Id<State>,
}

/// The inputs of one row.
#[derive(Clone)]
struct Row {
    logits: Vec<f32>,
    words: Vec<u32>,
    mask: Vec<u32>,
}

impl Subject {
    fn new(width: usize) -> Self {
        let (mut t, words) = (Twin::new(), deltastep::Sampling::WORDS);
        let (logits, settings) = (t.input(width, F32), t.index_input(words, |_| Vec::new()));
        let (mask, token) = (t.index_input(width.div_ceil(32), |_| Vec::new()), t.index_output(1));
        let state = t.state(StateShape::sampler(), 0.0..0.0);
        t.op(
            move |b, h| {
                let sampler = Sampler::new(h.get(settings)).with_mask(h.get(mask));
                b.sample(sampler, h.get(state), h.get(logits), h.get(token));
            },
            |_| (),
        );
        Self { twin: t, state }
    }

    /// With two slots.
    fn on<'a>(&'a self, device: &'a Device, room: &'a mut Room) -> Rig<'a> {
        self.twin.start(device, Capacity::new(2, 2).with_tokens(MAX_TOKENS), room).unwrap()
    }
}

impl Row {
    /// With every token allowed.
    fn new(logits: &[f32], sampling: Sampling) -> Self {
        let mask = vec![u32::MAX; logits.len().div_ceil(32)];
        Self { logits: logits.to_vec(), words: sampling_words(&sampling).to_vec(), mask }
    }
}

/// The tokens of one step over `[slots, tokens]` rows.
fn step(rig: &mut Rig<'_>, slots: &[usize], rows: &[&Row]) -> Result<Vec<usize>, Error> {
    let logits = rows.iter().map(|row| &row.logits[..]).collect::<Vec<_>>().concat();
    let words = rows.iter().map(|row| &row.words[..]).collect::<Vec<_>>().concat();
    let mask = rows.iter().map(|row| &row.mask[..]).collect::<Vec<_>>().concat();
    let mut tokens = vec![u32::MAX; rows.len()];
    let inputs = [logits[..].into(), words[..].into(), mask[..].into()];
    rig.step_batch(slots, rows.len() / slots.len(), &inputs, &mut [(&mut tokens[..]).into()])?;
    Ok(tokens.into_iter().map(|token| token as usize).collect())
}

/// The tokens for the same row at positions 0 to `count − 1`.
fn draws(device: &Device, row: &Row, count: usize) -> Vec<usize> {
    let (subject, room) = (Subject::new(row.logits.len()), &mut Room::default());
    let mut rig = subject.on(device, room);
    let rows = vec![row; count];
    rows.chunks(MAX_TOKENS).flat_map(|rows| step(&mut rig, &[0], rows).unwrap()).collect()
}

fn widened(logits: &[f32]) -> Vec<f64> {
    logits.iter().map(|&logit| logit.into()).collect()
}
