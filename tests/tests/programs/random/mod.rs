//! Seeded random programs give the bits of their ops run one at a time.
//!
//! One at a time, an op is a program of its own over inputs and outputs, and so has no barrier, no
//! slice, no shared scratch and nothing in place: all that the whole program could get wrong. The few
//! ops that come with others stay with those, and only the runs without cooperation part them.

mod menu;
mod script;

use std::collections::HashSet;

use deltastep::{Capacity, Device};
use deltastep_check::{Room, slices};
use deltastep_reference::Rng;
use deltastep_tests::{Lender, assert_same_bits, test_on};
use script::{Outcome, Script};

test_on!([cpu, stand_in, gpu, older_images, unmapped, op_by_op]:
    any_number_of_blocks_gives_the_bits_of_the_ops_one_at_a_time,
);
test_on!([cpu]: any_threads_give_those_bits_too);

const SLOTS: [usize; 2] = [1, 0];
const TOKENS: usize = 3;
const CAPACITY: Capacity = Capacity::new(2, 2).with_tokens(TOKENS);

fn scripts() -> impl Iterator<Item = (u64, Script)> {
    (0..12).map(|seed| (seed, Script::seeded(&mut Rng::new(seed))))
}

/// Runs every script whole, once for each of `blocks`.
fn assert_scripts_hold(
    device: &Device,
    lent: Option<&(Lender, usize)>,
    scripts: impl Iterator<Item = (u64, Script)>,
    blocks: &[Option<usize>],
) {
    for (seed, script) in scripts {
        let (twin, room) = (script.whole(), &mut Room::default());
        let inputs = twin.seeded_inputs(0..SLOTS.len(), 0..TOKENS);
        let expected = script.one_at_a_time(&inputs);
        let capacity = CAPACITY.with_threads(lent.map_or(1, |(_, threads)| *threads));
        let mut rig = twin.start(device, capacity, room).unwrap();
        rig.set_threads(lent.map(|(lender, _)| lender as _));
        for &blocks in blocks {
            rig.set_sm_limit(blocks).unwrap();
            SLOTS.iter().for_each(|&slot| rig.reset(slot).unwrap());
            let actual = Outcome::of(&mut rig, &slices(&inputs));
            let context = format!("seed {seed}, {blocks:?} blocks, {lent:?}");
            assert_same_bits(&actual.outputs.concat(), &expected.outputs.concat(), &context);
            assert_same_bits(&actual.states.concat(), &expected.states.concat(), &context);
        }
    }
}

fn any_number_of_blocks_gives_the_bits_of_the_ops_one_at_a_time(device: &Device) {
    let most = device.gpu().map_or(37, |gpu| gpu.sm_count.min(37));
    let blocks = [Some(1), Some(2), Some(3), Some(most), None];
    assert_scripts_hold(device, None, scripts(), &blocks);
}

fn any_threads_give_those_bits_too(device: &Device) {
    let lenders = Lender::each_kind();
    for (number, lent) in lenders.iter().enumerate() {
        let own = scripts().skip(number).step_by(lenders.len());
        assert_scripts_hold(device, Some(lent), own, &[None, Some(5)]);
        assert!(lent.0.runs() > 0);
    }
}

/// Without these the tests above would pass for little.
#[test]
fn the_scripts_have_every_op_and_stages_of_several_and_share_scratch() {
    let (mut kinds, mut in_place, mut apart, mut stages) = (HashSet::new(), 0, 0, 0);
    let (mut declared_bytes, mut taken_bytes) = (0, 0);
    for (_, script) in scripts() {
        let (twin, cpu, room) = (script.whole(), Device::cpu(), &mut Room::default());
        kinds.extend(script.steps.iter().map(|step| step.kind));
        in_place += script.steps.iter().filter(|step| step.reads.contains(&step.output)).count();
        apart += script.one_at_a_time(&twin.seeded_inputs(0..SLOTS.len(), 0..TOKENS)).stages;
        stages += twin.start(&cpu, CAPACITY, room).unwrap().barriers() + 1;
        declared_bytes += script.scratch_row_bytes() * CAPACITY.rows();
        taken_bytes += twin.try_footprint(CAPACITY).unwrap().scratch_bytes as usize;
    }
    assert_eq!(kinds.len(), menu::MENU.len());
    assert!(in_place >= 12, "{in_place} ops in place");
    assert!((apart / 4..apart * 3 / 4).contains(&stages), "{stages} of {apart} stages");
    assert!(taken_bytes < declared_bytes * 3 / 4, "{taken_bytes} of {declared_bytes} bytes");
}
