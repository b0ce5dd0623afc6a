//! What changes no bit of a layer's output.

use deltastep::{Capacity, Device};
use deltastep_tests::{assert_same_bits, test_on};

use crate::subject::{TOKENS, step};
use crate::{formats, recorded};

test_on!([cpu, gpu]:
    the_tokens_of_a_launch_change_no_bit,
    the_other_sequences_of_a_batch_change_no_bit,
);
test_on!([gpu, older_images]: the_device_changes_no_bit);

/// For experts, this holds the sorted path to the direct one.
fn the_tokens_of_a_launch_change_no_bit(device: &Device) {
    for subject in recorded::all().into_iter().chain(formats::mixed(0)) {
        let one_by_one = subject.run(device, 1);
        for tokens in [7, TOKENS] {
            assert_same_bits(&subject.run(device, tokens), &one_by_one, (subject.name, tokens));
        }
    }
}

fn the_other_sequences_of_a_batch_change_no_bit(device: &Device) {
    const SLOTS: [usize; 3] = [3, 0, 2];
    const EACH: usize = TOKENS / SLOTS.len();
    for subject in recorded::all() {
        let sequence_len = EACH * subject.frame.hidden();
        let x = &subject.checkpoint["input"][..SLOTS.len() * sequence_len];
        let capacity = Capacity::new(4, SLOTS.len()).with_tokens(EACH);
        subject.with_program(device, capacity, |program| {
            let together = step(program, &SLOTS, EACH, x);
            for (x, together) in x.chunks(sequence_len).zip(together.chunks(sequence_len)) {
                program.reset(1).unwrap();
                assert_same_bits(together, &step(program, &[1], EACH, x), subject.name);
            }
        });
    }
}

fn the_device_changes_no_bit(gpu: &Device) {
    for subject in recorded::all().into_iter().chain(formats::mixed(0)) {
        let on_cpu = subject.run(&Device::cpu(), 1);
        for tokens in [1, TOKENS] {
            assert_same_bits(&subject.run(gpu, tokens), &on_cpu, (subject.name, tokens));
        }
    }
}
