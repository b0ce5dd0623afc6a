//! Attention and its merge, with any heads and options, and contexts of up to several splits in a class.

use deltastep_check::AttentionCase;
use deltastep_tests::DTYPES;
use deltastep_tests::shapes::pick;

use super::assert_same_for;

#[test]
fn any_heads_and_options_have_the_same_bits() {
    assert_same_for(150, 404, |t, _, rng| {
        let (odd_dim, odd_len) = (1 + rng.below(300), rng.below(300));
        let (dim, len) =
            (pick(&[odd_dim, odd_dim / 10 + 1, 64, 128], rng), pick(&[0, 126, odd_len], rng));
        let kv_heads = 1 + rng.below(2);
        let case = AttentionCase::new(kv_heads * (1 + rng.below(11)), kv_heads, dim, len)
            .with_seeded_options(rng);
        let dtype = pick(&DTYPES, rng);
        case.record(t, rng, dtype);
        ((case, dtype), (1 + rng.below(2), pick(&[1, 1, 3], rng)))
    });
}

#[test]
fn long_contexts_have_the_same_bits() {
    assert_same_for(15, 405, |t, round, rng| {
        // These have 128, 16 and 4 classes.
        let (heads, kv_heads, splits) = [(2, 1, 37), (27, 3, 18), (32, 32, 9)][round % 3];
        let case =
            AttentionCase::new(heads, kv_heads, 1 + rng.below(9), 128 * splits - rng.below(130));
        let dtype = pick(&DTYPES, rng);
        case.record(t, rng, dtype);
        ((case, dtype), (1, 1 + rng.below(2)))
    });
}
