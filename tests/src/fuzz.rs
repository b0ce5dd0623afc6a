//! The loop of a seeded fuzzer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use deltastep_reference::Rng;

/// Sizes at the edges of limits and of integers.
#[rustfmt::skip]
pub const SIZES: [u32; 18] = [
    0, 1, 2, 3, 7, 16, 17, 32, 33, 64, 255, 257, 1025, 1 << 16, 1 << 24, 1 << 30, 1 << 31, u32::MAX,
];

/// One of `choices`.
pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.below(choices.len())].clone()
}

/// Runs `round` for each seed, or for as many as `FUZZ_ROUNDS` says. It tells whether its spoilt input
/// ran, which some must and some must not.
pub fn fuzz(usual_rounds: u64, mut round: impl FnMut(&mut Rng) -> bool) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(usual_rounds, |it| it.parse().unwrap());
    let runs = |&seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| round(&mut Rng::new(seed))));
        outcome.unwrap_or_else(|_| panic!("with seed {seed}"))
    };
    let ran = (0..rounds).filter(runs).count() as u64;
    println!("{ran} of {rounds} ran");
    assert!(rounds / 100 < ran && ran < rounds, "{ran} of {rounds} ran");
}
