//! Embedding and sampling.

use deltastep::{Dtype, Sampler, StateShape};
use deltastep_reference::Rng;
use deltastep_reference::sampling::{Sampling, masked};

use crate::{Case, Storage};

pub fn cases() -> Vec<Case> {
    let affine = |bits, group, scale_dtype| Storage::Affine { bits, group, scale_dtype };
    // A twin's indices pass through f32, so no word of these has more than 24 significant bits.
    let drawn = Sampling { temperature: 0.75, top_k: 0, top_p: 1.0, seed: 7 << 32 | 11 };
    vec![
        embedding("f32", 35, Storage::Float(Dtype::F32)),
        embedding("bf16", 141, Storage::Float(Dtype::Bf16)),
        embedding("4 bits", 192, affine(4, 64, Dtype::Bf16)),
        embedding("5 bits", 160, affine(5, 32, Dtype::F16)),
        sampling("greedy", 1537, Sampling { temperature: 0.0, ..drawn }, true),
        sampling("temperature", 1100, drawn, false),
        sampling("top-p", 601, Sampling { top_p: 0.375, ..drawn }, true),
        sampling("top-k and top-p", 2600, Sampling { top_k: 4, top_p: 0.875, ..drawn }, false),
    ]
}

/// A program's row of settings for the reference's.
///
/// # Panics
///
/// If they are out of range.
pub fn sampling_words(sampling: &Sampling) -> [u32; deltastep::Sampling::WORDS] {
    let Sampling { temperature, top_k, top_p, seed } = *sampling;
    let drawn = deltastep::Sampling::new(temperature as f32, seed);
    drawn.with_top_k(top_k).with_top_p(top_p as f32).words().expect("settings in range")
}

fn embedding(name: &str, width: usize, storage: Storage) -> Case {
    const VOCABULARY: usize = 37;
    Case::new(format!("embedding, {name}"), move |t, rng, dtype| {
        let ids = t.index_input(1, |rng| vec![rng.below(VOCABULARY) as u32]);
        let (table, y) = (t.matrix(VOCABULARY, width, storage, rng), t.output(width, dtype));
        t.op(
            move |b, h| b.embedding(h.get(table), h.get(ids), h.get(y)),
            move |r| r.set(y, &r.weights(table)[r.ids(ids)[0] * width..][..width]),
        );
    })
}

fn sampling(name: &str, width: usize, sampling: Sampling, has_mask: bool) -> Case {
    Case::new(format!("sampling, {name}, {width} wide"), move |t, _, dtype| {
        let logits = t.input_with(width, dtype, move |rng| rng.uniform(width, -30.0, 10.0));
        let words = sampling_words(&sampling);
        let settings = t.index_input(words.len(), move |_| words.to_vec());
        let word = |rng: &mut Rng| (rng.below(1 << 24) << rng.below(9)) as u32;
        let len = width.div_ceil(32);
        let mask =
            has_mask.then(|| t.index_input(len, move |rng| (0..len).map(|_| word(rng)).collect()));
        let (state, token) = (t.state(StateShape::sampler(), 0.0..0.0), t.index_output(1));
        t.allow_masks();
        t.op(
            move |b, h| {
                let sampler = Sampler::new(h.get(settings));
                let sampler = h.get(mask).map_or(sampler, |mask| sampler.with_mask(mask));
                b.sample(sampler, h.get(state), h.get(logits), h.get(token));
            },
            move |r| {
                let mut logits = r.get(logits);
                if let Some(mask) = mask {
                    let words: Vec<_> = r.ids(mask).into_iter().map(|word| word as u32).collect();
                    logits = masked(&logits, &words);
                }
                let position = r.state(state)[0];
                r.state(state)[0] += 1.0;
                r.set_ids(token, &[sampling.sample(&logits, position as u64)]);
            },
        );
    })
}
