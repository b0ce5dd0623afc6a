//! The fused step. With one token it is a launch of its own, and with several an op of a program.

use deltastep_check::{fused_step, step_input_widths};
use deltastep_tests::DTYPES;
use deltastep_tests::shapes::{self, pick};

use super::assert_same_for;

#[test]
fn any_shape_has_the_same_bits() {
    assert_same_for(100, 403, |t, _, rng| {
        let (config, dtype) = (shapes::random(rng), pick(&DTYPES, rng));
        let inputs = Vec::from_iter(
            step_input_widths(&config).into_iter().map(|width| t.input(width, dtype)),
        );
        let output = t.output(config.value_len(), pick(&DTYPES, rng));
        fused_step(t, rng, config, &inputs, output);
        (config, (1 + rng.below(3), pick(&[1, 1, 3], rng)))
    });
}
