//! What holds for every case of the catalogue, and so for every op.
//!
//! With `CASE` set in the environment, only the cases whose names contain it run.

use std::collections::HashSet;
use std::env;

use deltastep::{Capacity, Device, Dtype, Error, PrefillMode};
use deltastep_check::{Case, DTYPES, Room, Schedule, Trace, Twin, cases, slices};
use deltastep_reference::Rng;
use deltastep_stand_in::Board;
use deltastep_tests::{
    Level, StandIn, assert_poisoned, assert_same_bits, assert_same_results, test_on,
};

test_on!([cpu, stand_in, gpu, older_images, op_by_op]:
    any_split_batch_and_block_count_gives_the_same_right_bits,
    an_input_that_is_not_finite_fails_its_slot_alone,
);
test_on!([cpu, gpu]: a_large_batch_gives_the_bits_of_a_small_one);

static CPU: Device = Device::cpu();

fn chosen_cases() -> Vec<Case> {
    let wanted = env::var("CASE").unwrap_or_default();
    let chosen: Vec<_> = cases().into_iter().filter(|case| case.name().contains(&wanted)).collect();
    assert!(!chosen.is_empty(), "no case has {wanted:?} in its name");
    chosen
}

/// Runs `test` on each case in each of the types that `dtypes` gives for its number, and names the
/// case if it panics.
fn for_each_twin(dtypes: fn(usize) -> &'static [Dtype], test: impl Fn(&Twin)) {
    struct Running<'a>(&'a Case, Dtype);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("in the case {:?}, {:?}", self.0.name(), self.1);
            }
        }
    }
    for (number, case) in chosen_cases().iter().enumerate() {
        for &dtype in dtypes(number) {
            let _running = Running(case, dtype);
            test(&case.twin(dtype));
        }
    }
}

fn every_type(_case: usize) -> &'static [Dtype] {
    &DTYPES
}

fn each_type_in_turn(case: usize) -> &'static [Dtype] {
    &DTYPES[case % DTYPES.len()..][..1]
}

#[track_caller]
fn assert_right(twin: &Twin, trace: &Trace, schedule: &Schedule) {
    if let Err(wrong) = twin.compare(trace) {
        panic!("{wrong}: {schedule:?}");
    }
}

#[test]
fn no_two_cases_share_a_name() {
    let mut names = HashSet::new();
    for case in cases() {
        assert!(names.insert(case.name().to_owned()), "{}", case.name());
    }
}

fn any_split_batch_and_block_count_gives_the_same_right_bits(device: &Device) {
    for_each_twin(every_type, |twin| {
        let (tokens, room) = (twin.tokens(), &mut Room::default());
        let whole = Schedule::new(tokens).with_batch(3);
        let mut rig = twin.start(device, whole.capacity(), room).unwrap();
        let first = rig.run(&whole).unwrap();
        assert_right(twin, &first, &whole);
        if device.gpu().is_some() {
            assert_same_results(&first, &twin.run(&CPU, &whole).unwrap(), "against the CPU");
        }

        let uneven = [tokens / 2, tokens - tokens / 2].into_iter().filter(|&it| it > 0).collect();
        for (launches, batch, blocks) in [(vec![1; tokens], 1, 3), (uneven, 2, 1)] {
            let split = Schedule::split(launches).with_batch(batch);
            let confined = split.clone().with_blocks(blocks);
            let trace = rig.run(&confined).unwrap();
            if twin.depends_on_launches() {
                assert_right(twin, &trace, &confined);
                assert_same_results(&trace, &twin.run(&CPU, &split).unwrap(), &confined);
            } else {
                assert_same_results(&trace, &first, &confined);
            }
        }
    });
}

fn a_large_batch_gives_the_bits_of_a_small_one(device: &Device) {
    for_each_twin(each_type_in_turn, |twin| {
        let [small, large] = [2, 17].map(|batch| Schedule::new(1).with_batch(batch));
        let trace = twin.run(device, &large).unwrap();
        assert_right(twin, &trace, &large);
        assert_same_results(&twin.run(&CPU, &small).unwrap(), &trace, &large);
    });
}

fn an_input_that_is_not_finite_fails_its_slot_alone(device: &Device) {
    const TOKENS: usize = 2;
    for_each_twin(each_type_in_turn, |twin| {
        let (schedule, room) = (Schedule::new(TOKENS).with_batch(2), &mut Room::default());
        let slots = schedule.slots();
        let mut rig = twin.start(device, schedule.capacity(), room).unwrap();
        let sound = rig.run(&schedule).unwrap().sequences;
        let rng = &mut Rng::new(201);

        let least = if twin.allows_masks() { f32::NAN } else { f32::NEG_INFINITY };
        let ports = twin.inputs().into_iter().zip(twin.columns_read()).enumerate();
        for (input, (port, columns)) in ports.filter(|(_, (port, _))| port.dtype != Dtype::U32) {
            let last = columns.len().checked_sub(1).expect("no op reads an input");
            let spoilers = [(0, f32::INFINITY), (rng.below(last), least), (last, f32::NAN)];
            for (column, value) in spoilers.map(|(nth, value)| (columns[nth], value)) {
                let (bad, token) = (rng.below(2), rng.below(TOKENS));
                let context = format!("{value} in input {input}, token {token}, column {column}");
                let mut inputs = twin.seeded_inputs(0..2, 0..TOKENS);
                inputs[input][(bad * TOKENS + token) * port.width + column] = value;
                let before = [0, 1].map(|sequence| twin.seeded_states(sequence));
                (0..2).for_each(|row| rig.restart(slots[row], &before[row]).unwrap());

                let (outcome, outputs) = rig.attempt(&slots, TOKENS, &slices(&inputs));
                assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?}: {context}");
                assert!(rig.failed_slots().eq([slots[bad]]), "{context}");
                let good = 1 - bad;
                for (output, expected) in outputs.iter().zip(&sound[good].outputs) {
                    let rows: Vec<_> = output.chunks(expected.len()).collect();
                    assert_poisoned(rows[bad], &context);
                    assert_same_bits(rows[good], expected, &context);
                }
                for (row, expected) in [(bad, &before[bad]), (good, &sound[good].states)] {
                    let states = rig.states(slots[row]).unwrap();
                    assert_same_bits(&states.concat(), &expected.concat(), &context);
                }
            }
        }
    });
}

/// So a new op cannot stay out of these tests, or out of `selftest`.
#[test]
fn every_op_has_a_case() {
    let stand_in = StandIn::new(Board { cooperative_launch: false, ..Board::ORIN });
    let device = stand_in.open().unwrap();
    for twin in cases().iter().map(|case| case.twin(Dtype::F32)) {
        // Set-up runs a step.
        twin.start(&device, Schedule::new(twin.tokens()).capacity(), &mut Room::default()).unwrap();
        if twin.prefills() {
            twin.start(&device, Capacity::ONE.with_prefill(1), &mut Room::default()).unwrap();
        }
    }
    let fast = Capacity::ONE.with_prefill(1).with_prefill_mode(PrefillMode::Fast);
    for twin in cases().iter().map(|case| case.twin(Dtype::F16)).filter(Twin::prefills) {
        twin.start(&device, fast, &mut Room::default()).unwrap();
    }
    // Only a model has a sampler that pieces skip.
    Level::Model.prefilling_on(&device, 1);
    let unused = stand_in.report().unused_ops;
    assert_eq!(unused, 0, "no case launches the entry points {unused:#b}");
}
