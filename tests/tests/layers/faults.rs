//! What a bad value does to a layer.

use deltastep::{Capacity, Device};
use deltastep_tests::{assert_poisoned, assert_same_bits, test_on};

use crate::recorded;

test_on!([cpu, gpu]: a_bad_token_fails_its_own_slot_alone_and_leaves_no_trace);

/// The sorted routes of experts mix the slots' rows, so the blame has to find its way back.
fn a_bad_token_fails_its_own_slot_alone_and_leaves_no_trace(device: &Device) {
    const SLOTS: [usize; 3] = [2, 0, 1];
    const TOKENS: usize = 2;
    let capacity = Capacity::new(SLOTS.len(), SLOTS.len()).with_tokens(TOKENS);
    for subject in recorded::all() {
        let len = TOKENS * subject.frame.hidden();
        let x = &subject.checkpoint["input"][..SLOTS.len() * len];
        subject.with_program(device, capacity, |program| {
            let expected = subject.step(program, &SLOTS, x);
            // The last is finite, but its square is not.
            for (victim, value) in [f32::NAN, f32::NEG_INFINITY, 1e30].into_iter().enumerate() {
                let (own, context) = (victim * len..(victim + 1) * len, (subject.name, value));
                let mut spoiled = x.to_vec();
                spoiled[own.end - 1] = value;
                SLOTS.into_iter().try_for_each(|slot| program.reset(slot)).unwrap();

                let (outcome, mut actual) = subject.attempt(program, &SLOTS, &spoiled);
                assert!(outcome.is_err(), "{context:?}");
                assert_eq!(Vec::from_iter(program.failed_slots()), [SLOTS[victim]], "{context:?}");
                assert_poisoned(&actual[own.clone()], context);

                let again = subject.step(program, &[SLOTS[victim]], &x[own.clone()]);
                actual[own].copy_from_slice(&again);
                assert_same_bits(&actual, &expected, context);
            }
        });
    }
}
