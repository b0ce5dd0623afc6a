//! What changes no bit of a layer's output.

use deltastep::{Capacity, Device, Dtype};
use deltastep_check::Values;
use deltastep_tests::{assert_same_bits, test_on};

use crate::subject::TOKENS;
use crate::{formats, recorded};

test_on!([cpu, gpu]:
    the_tokens_of_a_launch_change_no_bit,
    the_other_sequences_of_a_batch_change_no_bit,
    working_in_place_changes_no_bit,
    narrow_buffers_cost_one_rounding_of_the_output,
);
test_on!([stand_in, gpu, older_images, op_by_op]: the_device_changes_no_bit);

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
            let together = subject.step(program, &SLOTS, x);
            for (x, together) in x.chunks(sequence_len).zip(together.chunks(sequence_len)) {
                program.reset(1).unwrap();
                assert_same_bits(together, &subject.step(program, &[1], x), subject.name);
            }
        });
    }
}

fn working_in_place_changes_no_bit(device: &Device) {
    for mut subject in recorded::all() {
        let apart = subject.run(device, 1);
        subject.in_place = true;
        for tokens in [1, TOKENS] {
            assert_same_bits(&subject.run(device, tokens), &apart, (subject.name, tokens));
        }
    }
}

fn narrow_buffers_cost_one_rounding_of_the_output(device: &Device) {
    for dtype in [Dtype::Bf16, Dtype::F16] {
        let narrowed = |values: &[f32]| Values::new(values, dtype).widened();
        for mut subject in recorded::all() {
            subject.checkpoint.set("input", narrowed(&subject.checkpoint["input"]));
            let expected = narrowed(&subject.run(device, TOKENS));
            subject.dtype = dtype;
            for tokens in [1, TOKENS] {
                let context = (subject.name, dtype, tokens);
                assert_same_bits(&subject.run(device, tokens), &expected, context);
            }
        }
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
