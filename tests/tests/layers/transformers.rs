//! Each layer against what transformers' module gave.

use deltastep::Device;
use deltastep::layers::Frame;
use deltastep_reference::check;
use deltastep_tests::test_on;

use crate::recorded;
use crate::subject::Subject;

test_on!([cpu, gpu]:
    a_bare_layer_matches_its_module,
    a_framed_layer_matches_its_module_with_the_norm_and_the_residual,
);

/// Token by token, so that an error cannot hide in a long run.
fn assert_matches(subject: &Subject, device: &Device, expected: &str) {
    let (actual, hidden) = (subject.run(device, 1), subject.frame.hidden());
    let expected = &subject.checkpoint[expected];
    assert_eq!(actual.len(), expected.len());
    for (token, (actual, expected)) in
        actual.chunks(hidden).zip(expected.chunks(hidden)).enumerate()
    {
        if let Err(mismatch) = check(actual, expected, 1e-4) {
            panic!("{}, token {token}: {mismatch}", subject.name);
        }
    }
}

fn a_bare_layer_matches_its_module(device: &Device) {
    for mut subject in recorded::all() {
        subject.frame = Frame::new(subject.frame.hidden());
        assert_matches(&subject, device, "output");
    }
}

fn a_framed_layer_matches_its_module_with_the_norm_and_the_residual(device: &Device) {
    for subject in recorded::all() {
        assert_matches(&subject, device, "framed_output");
    }
}
