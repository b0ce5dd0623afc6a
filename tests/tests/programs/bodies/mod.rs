//! The CPU's native bodies have the bits of the plain ones, with each instruction set that the processor
//! has, and fail exactly where those do.

mod attention;
mod linear;
mod step;

use std::fmt::Debug;

use deltastep::{Device, Dtype, Error};
use deltastep_check::{Room, Schedule, Twin, cases, slices};
use deltastep_reference::Rng;
use deltastep_tests::shapes::pick;
use deltastep_tests::{DTYPES, Lender, assert_same_bits};

const THREADS: usize = 3;

/// What a launch left behind.
struct Outcome {
    result: Result<(), Error>,
    failed_slots: Vec<usize>,
    outputs: Vec<f32>,
    states: Vec<f32>,
}

/// Runs two launches of so many tokens for a batch. `change` may alter each input of the first.
#[track_caller]
fn assert_same_outcomes(
    twin: &Twin,
    (batch, tokens): (usize, usize),
    mut change: impl FnMut(&mut [f32]),
    what: impl Debug,
) -> Result<(), Error> {
    let mut inputs = [0, tokens].map(|first| twin.seeded_inputs(0..batch, first..first + tokens));
    for (input, port) in inputs[0].iter_mut().zip(twin.inputs()) {
        if port.dtype != Dtype::U32 {
            change(input);
        }
    }
    let run = |device: &Device, lender: Option<&Lender>| {
        let (schedule, room) = (Schedule::new(tokens).with_batch(batch), &mut Room::default());
        let mut rig = twin.start(device, schedule.capacity().with_threads(THREADS), room).unwrap();
        rig.set_threads(lender.map(|it| it as _));
        let slots = schedule.slots();
        for (sequence, &slot) in slots.iter().enumerate() {
            rig.restart(slot, &twin.seeded_states(sequence)).unwrap();
        }
        inputs.each_ref().map(|inputs| {
            let (result, outputs) = rig.attempt(&slots, tokens, &slices(inputs));
            let failed_slots = rig.failed_slots().collect();
            let states =
                slots.iter().flat_map(|&slot| rig.states(slot).unwrap().concat()).collect();
            Outcome { result, failed_slots, outputs: outputs.concat(), states }
        })
    };

    let (mut cpus, lender) = (Device::each_cpu(), Lender::new(THREADS));
    let expected = run(&cpus.next().unwrap().1, None);
    for (bodies, device) in cpus {
        for lender in [None, Some(&lender)] {
            for (launch, (actual, expected)) in
                run(&device, lender).iter().zip(&expected).enumerate()
            {
                let context = (bodies, lender.map(|_| "on threads"), launch, &what);
                assert_eq!(actual.result, expected.result, "{context:?}");
                assert_eq!(actual.failed_slots, expected.failed_slots, "{context:?}");
                assert_same_bits(&actual.outputs, &expected.outputs, ("outputs", context));
                assert_same_bits(&actual.states, &expected.states, ("states", context));
            }
        }
    }
    expected[0].result
}

/// Holds the bodies together on inputs of one kind after another. Says whether the plain ones failed.
#[track_caller]
fn assert_same_in_round(
    twin: &Twin,
    extent: (usize, usize),
    round: usize,
    what: impl Debug,
) -> bool {
    /// Each overflows some type, or some sum, or is no number.
    const FAULTS: [f32; 8] =
        [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e38, -1e30, 1e20, -2e19, 7e4];
    /// Products with these round to a zero, whose sign must be the same too.
    const TINY: [f32; 5] = [0.0, -0.0, -1e-44, 1e-38, -1e-23];

    let rng = &mut Rng::new(round as u64);
    let change = |input: &mut [f32]| match round % 5 {
        1 => input.iter_mut().for_each(|x| *x *= if rng.below(150) == 0 { 1000.0 } else { 1.0 }),
        2 => input.iter_mut().for_each(|x| *x = pick(&TINY, rng)),
        // In the first sequence, so that it shows if anything is left behind for the next.
        3 if rng.below(2) == 0 => input[rng.below(input.len() / extent.0)] = pick(&FAULTS, rng),
        4 => input.iter_mut().for_each(|x| *x *= 30.0),
        _ => {}
    };
    assert_same_outcomes(twin, extent, change, (round, extent, what)).is_err()
}

/// Takes `count` seeded twins through such rounds, some of which must fail and most of which must not.
#[track_caller]
fn assert_same_for<W: Debug>(
    count: usize,
    seed: u64,
    draw: impl Fn(&mut Twin, usize, &mut Rng) -> (W, (usize, usize)),
) {
    let rng = &mut Rng::new(seed);
    let fails = |&round: &usize| {
        let mut twin = Twin::new();
        let (what, extent) = draw(&mut twin, round, rng);
        assert_same_in_round(&twin, extent, round, what)
    };
    let failures = (0..count).filter(fails).count();
    assert!((1..count / 2).contains(&failures), "{failures} of {count} rounds failed");
}

#[test]
fn every_case_of_the_catalogue_has_the_same_bits() {
    for (number, case) in cases().iter().enumerate() {
        let twin = case.twin(DTYPES[number % DTYPES.len()]);
        assert_same_outcomes(&twin, (2, 2), |_| (), case.name()).unwrap();
    }
}

#[test]
fn the_usual_processors_have_native_bodies() {
    let names = Vec::from_iter(Device::each_cpu().map(|(name, _)| name));
    let mut expected = vec!["plain"];
    #[cfg(target_arch = "x86_64")]
    {
        expected.extend(is_x86_feature_detected!("avx2").then_some("avx2"));
        expected.extend(is_x86_feature_detected!("avx512vnni").then_some("avx512"));
    }
    #[cfg(target_arch = "aarch64")]
    {
        expected.push("neon");
        expected
            .extend(std::arch::is_aarch64_feature_detected!("dotprod").then_some("neon+dotprod"));
    }
    assert_eq!(names, expected);
}
