//! The comparison of bits, and the looser one for a fast prefill.

use std::fmt::Debug;

use deltastep_check::{POISON, Trace};

/// Panics at the first element that differs in any bit.
#[track_caller]
pub fn assert_same_bits(actual: &[f32], expected: &[f32], context: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "lengths differ: {context:?}");
    let differs = |&i: &usize| actual[i].to_bits() != expected[i].to_bits();
    if let Some(first) = (0..actual.len()).find(differs) {
        let (count, len) = ((0..actual.len()).filter(differs).count(), actual.len());
        let (actual, expected) = (actual[first], expected[first]);
        panic!(
            "{count} of {len} elements differ; element {first} is {actual:e} ({:#010x}) and not \
             {expected:e} ({:#010x}): {context:?}",
            actual.to_bits(),
            expected.to_bits(),
        );
    }
}

/// Panics unless a fast prefill's results are within a relative L2 error of 1e-2 of the exact ones.
#[track_caller]
pub fn assert_near(fast: &[f32], exact: &[f32], context: impl Debug) {
    if let Err(mismatch) = deltastep_reference::check(fast, exact, 1e-2) {
        panic!("{mismatch}: {context:?}");
    }
}

/// Panics if an element has been written.
#[track_caller]
pub fn assert_poisoned(values: &[f32], context: impl Debug) {
    assert_same_bits(values, &vec![POISON; values.len()], context);
}

/// Panics unless each sequence of `actual` has the bits of the same sequence in `expected`, whose
/// batch may be larger.
#[track_caller]
pub fn assert_same_results(actual: &Trace, expected: &Trace, context: impl Debug) {
    for (sequence, actual) in actual.sequences.iter().enumerate() {
        let expected = &expected.sequences[sequence];
        for (kind, actual, expected) in [
            ("outputs", &actual.outputs, &expected.outputs),
            ("states", &actual.states, &expected.states),
        ] {
            assert_same_bits(&actual.concat(), &expected.concat(), (kind, sequence, &context));
        }
    }
}
