//! The calls that a model passes on to its program.

use deltastep::{Capacity, Device, Error, Image, ModelOptions};
use deltastep_tests::{LANGUAGE_IMAGE, Lender, assert_same_bits};

use crate::samples::VOCABULARY;
use crate::sketch::{logits, start};

#[test]
fn threads_limits_and_the_profiler_reach_the_program() {
    let (cpu, image, lender) =
        (Device::cpu(), Image::open(LANGUAGE_IMAGE).unwrap(), Lender::new(2));
    let options = ModelOptions::new(Capacity::new(2, 1).with_threads(2).with_profiler());
    let mut memory = Vec::new();
    let mut model = start(&cpu, &mut memory, &image, options).unwrap();
    let plain = logits(&mut model, 0, VOCABULARY, 3);

    assert!(matches!(model.set_sm_limit(Some(0)), Err(Error::Shape { .. })));
    assert!(matches!(model.set_launch_limit(Some(1)), Err(Error::Shape { .. })));
    let refused = model.step_profiled(&[0], 1, &[], &mut []);
    assert!(matches!(refused, Err(Error::NotInModel { .. })));

    model.set_threads(Some(&lender));
    model.set_profiling(true).unwrap();
    assert_same_bits(&logits(&mut model, 1, VOCABULARY, 3), &plain, "the logits");
    let mut last_stage = 0;
    model.profile(|op| last_stage = op.stage).unwrap();
    assert!(lender.runs() > 0 && last_stage > model.barriers());
}
