//! The shapes that tests go through.

use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate};

/// A head size for each of the kernel's entry points: the two tuned ones and the general one.
pub const HEAD_DIMS: [usize; 3] = [128, 64, 20];

/// A small shape for each entry point. Between them they have each rule and both gates, shared key
/// heads, and sizes that need padding.
pub const EACH_KERNEL: [Config; 3] = [
    Config::kda(2, 128),
    Config::gdn(4, 64).with_key_heads(2),
    Config::kda(3, 21).with_key_heads(1).with_value_dim(13).with_taps(6).with_lower_bound(-5.0),
];

/// One of `choices`.
pub fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.below(choices.len())]
}

/// Heads of these sizes with these taps, and the number of heads and all options at random.
pub fn with_random_options(key_dim: usize, value_dim: usize, taps: usize, rng: &mut Rng) -> Config {
    let key_heads = 1 + rng.below(3);
    let heads = key_heads * pick(&[1, 1, 2, 3], rng);
    let (kda, gdn) = (Config::kda(heads, key_dim), Config::gdn(heads, key_dim));
    let config = pick(&[kda, gdn, kda.with_lower_bound(pick(&[-5.0, -0.5], rng))], rng)
        .with_key_heads(key_heads)
        .with_value_dim(value_dim)
        .with_taps(taps)
        .with_gate(pick(&[Gate::None, Gate::Sigmoid, Gate::Silu], rng))
        .with_norm_eps(pick(&[1e-5, 1e-6, 1e-2], rng));
    if rng.below(3) == 0 { config.with_negative_eigenvalues() } else { config }
}

/// Any shape. A third are tuned, and small sizes, where the masks are, come more often than large.
pub fn random(rng: &mut Rng) -> Config {
    if rng.below(3) == 0 {
        let dim = pick(&[128, 64], rng);
        return with_random_options(dim, dim, rng.below(5), rng);
    }
    let [key_dim, value_dim] = [256, 512].map(|max| {
        let max = pick(&[16, 80, max], rng);
        1 + rng.below(max)
    });
    with_random_options(key_dim, value_dim, rng.below(9), rng)
}
