//! A driver call that fails is reported by name, and leaks nothing.

use deltastep::{Capacity, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_stand_in::{Board, status};
use deltastep_tests::{Rig, StandIn, assert_poisoned, assert_same_bits};

use super::{assert_works, layer};
use crate::errors::assert_refused;

/// A status that no driver has yet.
const UNKNOWN: i32 = 12345;

const BOARDS: [Board; 2] = [Board::ORIN, Board { mapped_memory: false, ..Board::ORIN }];

#[test]
fn whichever_call_of_the_set_up_fails_nothing_leaks() {
    let layer = layer();
    for board in BOARDS {
        let stand_in = StandIn::new(board);
        let mut device = None;
        let opening = stand_in.calls_during(|| device = stand_in.open().ok());
        let device = device.unwrap();
        let mut rig = None;
        let setting_up = stand_in.calls_during(|| rig = Some(layer.on(&device, 1)));
        drop(rig);
        drop(device);

        let assert_nothing_leaks = |symbol: &str, skip, outcome: Result<(), Error>| {
            assert_refused!(outcome, Driver { call: symbol, status: UNKNOWN });
            assert_eq!(stand_in.report().resources, 0, "call {skip} of {symbol}");
        };
        // Nothing can be done if the caller's context cannot be put back, so that is not reported.
        let can_fail = |symbol: &str| symbol != "cuCtxPopCurrent_v2";
        for (symbol, count) in opening {
            for skip in (0..count).filter(|_| can_fail(symbol)) {
                stand_in.fail(symbol, skip, UNKNOWN);
                assert_nothing_leaks(symbol, skip, stand_in.open().map(drop));
            }
        }
        for (symbol, count) in setting_up {
            for skip in (0..count).filter(|_| can_fail(symbol)) {
                let device = stand_in.open().unwrap();
                stand_in.fail(symbol, skip, UNKNOWN);
                let outcome = Rig::new(&layer, &device, Capacity::ONE).map(drop);
                drop(device);
                assert_nothing_leaks(symbol, skip, outcome);
            }
        }
        assert_works(&stand_in.open().unwrap());
    }
}

#[test]
fn running_out_of_memory_names_the_size_and_leaks_nothing() {
    let layer = layer();
    let footprint = layer.shape().footprint(Capacity::ONE);
    let (device_bytes, pinned_bytes) = (footprint.device_bytes, footprint.pinned_bytes as u64);
    let stand_in = StandIn::new(Board::ORIN);
    let device = stand_in.open().unwrap();
    let set_up_with = |memory_bytes| {
        stand_in.pose_as(Board { memory_bytes, ..Board::ORIN });
        Rig::new(&layer, &device, Capacity::ONE).map(drop)
    };
    assert_eq!(set_up_with(device_bytes + pinned_bytes), Ok(()));
    let idle = stand_in.report();

    let outcome = set_up_with(device_bytes - 1);
    assert_refused!(outcome, OutOfMemory { call: "cuMemAlloc_v2", bytes: device_bytes });
    let outcome = set_up_with(device_bytes + pinned_bytes - 1);
    assert_refused!(outcome, OutOfMemory { call: "cuMemHostAlloc", bytes: pinned_bytes });
    assert_eq!(stand_in.report(), idle);
}

#[test]
fn a_launch_that_the_driver_refuses_changes_nothing() {
    let layer = layer();
    let token = layer.token(1, &mut Rng::new(121));
    for board in BOARDS {
        let stand_in = StandIn::new(board);
        let device = stand_in.open().unwrap();
        let (mut rig, mut twin) = (layer.on(&device, 1), layer.on_cpu(1));
        for _ in 0..2 {
            stand_in.fail("cuLaunchKernel", 0, UNKNOWN);
            let (outcome, output) = rig.attempt(&[0], &token, Dtype::F32);
            assert_refused!(outcome, Driver { call: "cuLaunchKernel", status: UNKNOWN });
            assert_poisoned(&output, board);
            assert_same_bits(&rig.advance(&[0], &token), &twin.advance(&[0], &token), board);
        }
        assert_eq!(rig.record(0), (2, 0, false));
    }
}

/// Such a kernel never reports to the mailbox, so only the driver can tell.
#[test]
fn a_kernel_that_faults_gives_the_status_of_the_driver_and_no_timeout() {
    let layer = layer();
    let token = layer.token(1, &mut Rng::new(122));
    for board in BOARDS {
        let stand_in = StandIn::new(board);
        let device = stand_in.open().unwrap();
        let mut rig = layer.on(&device, 1);
        rig.set_timeout_us(5_000_000);
        stand_in.hold_launches(true);
        stand_in.fail("cuEventQuery", 2, status::ILLEGAL_ADDRESS);
        let (outcome, output) = rig.attempt(&[0], &token, Dtype::F32);
        stand_in.hold_launches(false);
        assert_refused!(outcome, Driver { call: "cuEventQuery", status: status::ILLEGAL_ADDRESS });
        assert_poisoned(&output, board);
    }
}
