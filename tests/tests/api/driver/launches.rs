//! What a step asks of the driver, and what happens when its launch is late.

use std::thread;

use deltastep::{Device, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;
use deltastep_tests::caller::{Caller, DeviceToken, Placement};
use deltastep_tests::{
    Input, Layer, Rig, Snapshot, StandIn, Token, allocations, assert_poisoned, assert_same_bits,
};

use super::layer;
use crate::enqueue::{enqueue, output_for};
use crate::errors::assert_refused;

/// The calls during `work`, less those that only see to the context or wait.
fn work_during(stand_in: &StandIn, work: impl FnOnce()) -> Vec<(&'static str, u64)> {
    let calls = stand_in.calls_during(work).into_iter();
    calls.filter(|(call, _)| !call.starts_with("cuCtx") && !call.starts_with("cuEvent")).collect()
}

#[test]
fn a_step_is_one_launch_and_two_copies_only_without_mapped_memory() {
    let layer = layer();
    let token = layer.token(2, &mut Rng::new(131));
    let stand_in = StandIn::new(Board::ORIN);
    let work_with = |options| {
        let device = Device::cuda_with(options).unwrap();
        let mut rig = layer.on(&device, 2);
        work_during(&stand_in, || drop(rig.advance(&[0, 1], &token)))
    };
    assert_eq!(work_with(stand_in.options()), [("cuLaunchKernel", 1)]);
    assert_eq!(
        work_with(stand_in.options().without_mapped_memory()),
        [("cuLaunchKernel", 1), ("cuMemcpyDtoHAsync_v2", 1), ("cuMemcpyHtoDAsync_v2", 1)]
    );
}

#[test]
fn an_enqueue_is_one_launch_that_starts_early_only_where_it_may() {
    let old_driver = Board { driver_version: 12020, ..Board::THOR };
    let old_gpu = Board { architecture: 87, ..Board::THOR };
    for (board, symbols_missing, sm_limit, starts_early) in [
        (Board::THOR, &[][..], None, true),
        // Two launches at once would take more SMs than the limit.
        (Board::THOR, &[], Some(8), false),
        (Board::THOR, &["cuLaunchKernelEx"], None, false),
        (old_driver, &[], None, false),
        (old_gpu, &[], None, false),
        (Board::ORIN, &[], None, false),
    ] {
        let (stand_in, layer) = (StandIn::without(board, symbols_missing), layer());
        let (device, token) = (stand_in.open().unwrap(), layer.token(1, &mut Rng::new(132)));
        let (mut rig, caller) = (layer.on(&device, 1), Caller::new(stand_in.path()));
        rig.set_sm_limit(sm_limit).unwrap();
        let inputs = DeviceToken::new(&caller, &token, Placement::DENSE);
        let output = output_for(&caller, &layer.config, &token, Dtype::F32, Placement::DENSE);

        // SAFETY: reading the output waits for the step.
        let step = || unsafe { enqueue(&mut rig, &caller, &[0], &inputs, &output) };
        let calls = stand_in.calls_during(|| assert_eq!(allocations::during(step), 0));
        let launch = if starts_early { "cuLaunchKernelEx" } else { "cuLaunchKernel" };
        assert_eq!(Vec::from_iter(calls), [("cuCtxGetCurrent", 1), (launch, 1)], "{board:?}");
        assert_eq!(stand_in.report().last_started_early, starts_early);
        assert_same_bits(&output.read(), &layer.on_cpu(1).advance(&[0], &token), board);
    }
}

#[test]
fn the_grid_follows_the_sms_of_the_device_and_their_limit() {
    let rng = &mut Rng::new(133);
    let layer = Layer::seeded(Config::kda(32, 128), rng);
    let token = layer.token(1, rng);
    for sm_count in [4, 6, 16] {
        let stand_in = StandIn::new(Board { sm_count, ..Board::ORIN });
        let device = stand_in.open().unwrap();
        let mut rig = layer.on(&device, 1);
        rig.advance(&[0], &token);
        let blocks = stand_in.report().last_blocks;
        assert!(blocks.is_multiple_of(sm_count) && blocks <= 2 * sm_count, "{blocks} blocks");
        rig.set_sm_limit(Some(3)).unwrap();
        rig.advance(&[0], &token);
        assert_eq!(stand_in.report().last_blocks, 3);
    }
}

/// Leaves a step of slot 0 held back.
fn time_out(stand_in: &StandIn, rig: &mut Rig<'_>, token: &Token) {
    stand_in.hold_launches(true);
    rig.set_timeout_us(2000);
    let (outcome, output) = rig.attempt(&[0], token, Dtype::F32);
    assert_refused!(outcome, Timeout { timeout_us: 2000 });
    assert_poisoned(&output, "the output of a late step");
}

#[test]
fn a_late_step_times_out_keeps_the_op_busy_and_then_counts_once() {
    let (layer, rng) = (layer(), &mut Rng::new(134));
    for mapped_memory in [true, false] {
        let stand_in = StandIn::new(Board { mapped_memory, ..Board::ORIN });
        let device = stand_in.open().unwrap();
        let (mut rig, mut twin) = (layer.on(&device, 2), layer.on_cpu(2));
        let sound = layer.token(1, rng);
        for late in [sound.clone(), sound.with_all(Input::G, f32::NAN)] {
            time_out(&stand_in, &mut rig, &late);

            // None of these may touch the inputs that the late step has yet to read.
            let next = layer.token(1, rng);
            let Snapshot { mut state, mut conv_state } = Snapshot::seeded(&layer.config, rng);
            let outcomes = [
                rig.attempt(&[1], &next, Dtype::F32).0,
                rig.status(0).map(drop),
                rig.reset(0),
                rig.write_state(0, &state, &conv_state),
                rig.read_state(0, &mut state, &mut conv_state),
            ];
            stand_in.hold_launches(false);
            assert_eq!(outcomes, [Err(Error::Busy); 5]);

            let _ = twin.attempt(&[0], &late, Dtype::F32);
            assert_eq!(rig.record(0), twin.record(0));
            assert_same_bits(&rig.advance(&[0], &next), &twin.advance(&[0], &next), mapped_memory);
            rig.assert_same_state(&mut twin, &[0, 1]);
        }
        assert_eq!(rig.record(0), (3, 1, false));
    }
}

/// The stand-in counts a violation if the launch finds its memory or its module gone.
#[test]
fn dropping_an_op_waits_for_its_late_step() {
    let (stand_in, layer) = (StandIn::new(Board::ORIN), layer());
    let device = stand_in.open().unwrap();
    let mut rig = layer.on(&device, 1);
    time_out(&stand_in, &mut rig, &layer.token(1, &mut Rng::new(135)));
    let polls = stand_in.calls("cuEventQuery");
    thread::scope(|scope| {
        let dropping = scope.spawn(move || drop(rig));
        while stand_in.calls("cuEventQuery") < polls + 3 && !dropping.is_finished() {
            thread::yield_now();
        }
        stand_in.hold_launches(false);
    });
    assert_eq!((stand_in.report().device_bytes, stand_in.report().pinned_bytes), (0, 0));
}

/// Takes the ten seconds that a destructor waits.
#[test]
fn an_op_whose_step_never_ends_leaks_what_the_gpu_may_still_use() {
    let (stand_in, layer) = (StandIn::new(Board::ORIN), layer());
    let device = stand_in.open().unwrap();
    let mut rig = layer.on(&device, 1);
    time_out(&stand_in, &mut rig, &layer.token(1, &mut Rng::new(136)));
    let before = stand_in.report();
    drop(rig);
    drop(device);
    stand_in.hold_launches(false);
    assert_eq!(stand_in.report(), before);
    stand_in.forgive_leaks();
}
