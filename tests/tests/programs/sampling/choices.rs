//! Which tokens are chosen, and how often.

use std::collections::BTreeSet;

use deltastep::{Device, Sampler};
use deltastep_reference::Rng;
use deltastep_reference::sampling::{Sampling, masked};
use deltastep_tests::test_on;

use super::{DRAWN, FORBIDDEN, GREEDY, Row, draws, widened};

test_on!([cpu, gpu]:
    a_tie_goes_to_the_lower_index,
    top_p_keeps_the_fewest_tokens_that_reach_it,
    a_mask_allows_exactly_its_tokens,
    top_k_keeps_the_start_of_a_stable_sort_for_any_size_and_order,
    a_whole_vocabulary_gives_the_tokens_of_the_reference,
    logits_and_temperatures_may_have_any_size,
    tokens_come_as_often_as_their_probabilities_say,
);
test_on!([gpu]: a_flat_vocabulary_gives_the_tokens_of_the_cpu);

/// Qwen3.5's.
const VOCABULARY: usize = 248_320;

/// The tokens that come up in 64 draws.
fn seen(device: &Device, row: &Row) -> Vec<usize> {
    BTreeSet::from_iter(draws(device, row, 64)).into_iter().collect()
}

#[track_caller]
fn assert_as_reference(device: &Device, logits: &[f32], sampling: Sampling, count: usize) {
    let exact = widened(logits);
    let expected = Vec::from_iter((0..count as u64).map(|at| sampling.sample(&exact, at)));
    let context = (logits.len(), logits.first(), sampling);
    assert_eq!(draws(device, &Row::new(logits, sampling), count), expected, "{context:?}");
}

fn a_tie_goes_to_the_lower_index(device: &Device) {
    let seen = |logits: &[f32], sampling| seen(device, &Row::new(logits, sampling));
    assert_eq!(seen(&[2.0, 3.0, 2.0, 2.0], Sampling { top_k: 2, ..DRAWN }), [0, 1]);
    let alone = [GREEDY, Sampling { top_k: 1, ..DRAWN }, Sampling { top_p: 1e-30, ..DRAWN }];
    // In one lane, in two lanes, in two passes, and in two segments.
    for [first, second] in [[1, 2], [3, 4], [127, 128], [511, 512], [700, 1099]] {
        let mut logits = [-1.0; 1100];
        (logits[first], logits[second]) = (-0.0, 0.0);
        alone.iter().for_each(|&sampling| assert_eq!(seen(&logits, sampling), [first]));
    }
}

fn top_p_keeps_the_fewest_tokens_that_reach_it(device: &Device) {
    for (top_k, top_p, kept) in [(0, 0.5, 2), (0, 0.51, 3), (0, 1.0, 4), (2, 0.5, 1), (3, 0.6, 2)] {
        let row = Row::new(&[5.0; 4], Sampling { top_k, top_p, ..DRAWN });
        assert_eq!(seen(device, &row), Vec::from_iter(0..kept), "top {top_k}, {top_p}");
    }
}

fn a_mask_allows_exactly_its_tokens(device: &Device) {
    const ALLOWED: [usize; 6] = [0, 31, 32, 130, 517, 600];
    let mut logits = [50.0; 601];
    let mut mask = vec![0; 19];
    // Bits past the last token mean nothing.
    mask[18] = u32::MAX << (601 % 32);
    for token in ALLOWED {
        logits[token] = if token == 130 { -8.9 } else { -9.0 };
        mask[token / 32] |= 1 << (token % 32);
    }
    let seen = |sampling| seen(device, &Row { mask: mask.clone(), ..Row::new(&logits, sampling) });
    assert_eq!(seen(GREEDY), [130]);
    assert_eq!(seen(DRAWN), ALLOWED);
    assert_eq!(seen(Sampling { top_k: 3, ..DRAWN }), [0, 31, 130]);
    assert_eq!(seen(Sampling { top_k: 50, ..DRAWN }), ALLOWED);
}

fn top_k_keeps_the_start_of_a_stable_sort_for_any_size_and_order(device: &Device) {
    let rng = &mut Rng::new(3);
    for width in [1, 7, 513, 20_001] {
        let of = |logit: &dyn Fn(usize) -> f32| Vec::from_iter((0..width).map(logit));
        let noise = rng.uniform(width, -20.0, 20.0);
        for logits in [
            noise.clone(),
            of(&|i| noise[i].round()),
            of(&|i| noise[i] * 1e-42),
            of(&|i| noise[i] * 1e9),
            of(&|i| if i % 700 == 0 { noise[i] } else { FORBIDDEN }),
            of(&|i| i as f32 / 64.0),
            of(&|i| f32::from_bits(0xc2c8_0000 + i as u32 / 3)),
            of(&|_| -3.0),
        ] {
            for top_k in [1, 2, 20, 39, 41, 1500] {
                // So hot that all kept tokens are as likely, and a wrong one moves the draws.
                let sampling = Sampling { temperature: 1e30, top_k, seed: rng.next_u64(), ..DRAWN };
                assert_as_reference(device, &logits, sampling, 6);
            }
        }
    }
}

fn a_whole_vocabulary_gives_the_tokens_of_the_reference(device: &Device) {
    let rng = &mut Rng::new(4);
    for width in [VOCABULARY, Sampler::MAX_VOCABULARY] {
        let mut logits = rng.uniform(width, -10.0, 2.0);
        for logit in rng.uniform(100, 14.0, 20.0) {
            logits[rng.below(width)] = logit;
        }
        logits[width - 1] = 20.5;
        let nucleus = Sampling { temperature: 0.7, top_p: 0.6, ..DRAWN };
        for sampling in [GREEDY, DRAWN, nucleus, Sampling { top_k: 20, ..nucleus }] {
            assert_as_reference(device, &logits, sampling, 3);
        }
    }
}

/// Here rounding decides between neighbours, so only the same sums give the same tokens.
fn a_flat_vocabulary_gives_the_tokens_of_the_cpu(device: &Device) {
    let logits = Rng::new(5).uniform(VOCABULARY, -1.0, 1.0);
    for (top_k, top_p) in [(0, 1.0), (0, 0.3), (100_000, 0.9)] {
        let row = Row::new(&logits, Sampling { top_k, top_p, ..DRAWN });
        assert_eq!(draws(device, &row, 64), draws(&Device::cpu(), &row, 64));
    }
}

fn logits_and_temperatures_may_have_any_size(device: &Device) {
    for top_k in [0, 3] {
        let seen = |logits: &[f32], temperature| {
            seen(device, &Row::new(logits, Sampling { temperature, top_k, ..DRAWN }))
        };
        assert_eq!(seen(&[f32::MIN, f32::MAX, 0.0, f32::MAX], 1.0), [1, 3]);
        assert_eq!(seen(&[FORBIDDEN, f32::MIN, FORBIDDEN, f32::MIN], 1.0), [1, 3]);
        assert_eq!(seen(&[1.0, 1.0001, -5.0, 0.0], 1e-44), [1]);
        assert_eq!(seen(&[1e4, FORBIDDEN, -1e4, 0.0], f32::MAX.into()), [0, 2, 3]);
    }
}

fn tokens_come_as_often_as_their_probabilities_say(device: &Device) {
    const DRAWS: usize = 12_000;
    let rng = &mut Rng::new(6);
    let mut logits = vec![FORBIDDEN; 1100];
    for logit in rng.uniform(40, 0.0, 3.0) {
        logits[rng.below(1100)] = logit;
    }
    let mask = Vec::from_iter((0..35).map(|_| (rng.next_u64() | rng.next_u64()) as u32));
    for (temperature, top_k, top_p) in [(1.0, 0, 1.0), (2.0, 9, 1.0), (1.5, 0, 0.4), (0.7, 20, 0.8)]
    {
        let sampling = Sampling { temperature, top_k, top_p, seed: rng.next_u64() };
        let mut counts = vec![0.0; logits.len()];
        for token in
            draws(device, &Row { mask: mask.clone(), ..Row::new(&logits, sampling) }, DRAWS)
        {
            counts[token] += 1.0;
        }
        let (mut chi_squared, mut freedom) = (0.0, -1.0f64);
        for (count, chance) in
            counts.iter().zip(sampling.probabilities(&masked(&widened(&logits), &mask)))
        {
            let expected = chance * DRAWS as f64;
            assert_eq!(*count == 0.0, expected == 0.0, "{sampling:?}");
            if expected > 0.0 {
                chi_squared += (count - expected).powi(2) / expected;
                freedom += 1.0;
            }
        }
        // Five standard deviations above the mean of Pearson's statistic.
        let limit = freedom + 5.0 * (2.0 * freedom).sqrt();
        assert!(chi_squared < limit, "{chi_squared} with {freedom} degrees: {sampling:?}");
    }
}
