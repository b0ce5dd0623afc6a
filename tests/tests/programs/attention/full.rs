//! A full cache is an error of its own, and keeps the state.

use deltastep::{Capacity, Device, Dtype, Error};
use deltastep_check::Room;
use deltastep_tests::caller::{Caller, DeviceRows, Placement};
use deltastep_tests::{Target, Values, assert_poisoned, test_on};

use super::{means, scalar};

test_on!([cpu, stand_in, gpu, op_by_op]:
    a_step_that_does_not_fit_fails_its_slot_alone_and_whole,
    a_bad_value_after_a_full_cache_is_reported_as_a_bad_value,
);
test_on!([stand_in, gpu_alone]: a_graph_stops_at_a_full_cache);

fn a_step_that_does_not_fit_fails_its_slot_alone_and_whole(device: &Device) {
    let ((twin, cache), room) = (scalar(4, Dtype::Bf16), &mut Room::default());
    let mut rig = twin.start(device, Capacity::new(2, 2).with_tokens(3), room).unwrap();
    means(&mut rig, &[1], &[1.0, 2.0, 3.0]).unwrap();

    let (outcome, outputs) =
        rig.attempt(&[0, 1], 2, &[&[0.0; 4], &[0.0; 4], &[2.0, 4.0, 9.0, 9.0]]);
    assert!(matches!(outcome, Err(Error::CacheFull { slot: 1, capacity: 4, failed: 1, .. })));
    assert!(outcome.unwrap_err().to_string().starts_with("the cache of slot 1 holds 4 tokens"));
    assert!(rig.failed_slots().eq([1]));
    assert_eq!(outputs[0][..2], [2.0, 3.0]);
    assert_poisoned(&outputs[0][2..], "the full slot's output");
    assert_eq!([0, 1].map(|slot| rig.status(slot).unwrap().cache_was_full), [false, true]);
    assert_eq!(rig.cache(1, cache).unwrap(), [0.0, 1.0, 0.0, 2.0, 0.0, 3.0]);

    assert_eq!(means(&mut rig, &[1], &[6.0]).unwrap(), [3.0]);
    assert!(!rig.status(1).unwrap().cache_was_full);
    assert!(matches!(means(&mut rig, &[1], &[6.0]), Err(Error::CacheFull { .. })));
    rig.reset(1).unwrap();
    assert!(!rig.status(1).unwrap().cache_was_full);
    assert_eq!(means(&mut rig, &[1], &[7.0]).unwrap(), [7.0]);
}

fn a_bad_value_after_a_full_cache_is_reported_as_a_bad_value(device: &Device) {
    let ((twin, _), room) = (scalar(1, Dtype::F32), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE.with_tokens(2), room).unwrap();
    assert!(matches!(means(&mut rig, &[0], &[1.0, 2.0]), Err(Error::CacheFull { .. })));
    assert!(matches!(means(&mut rig, &[0], &[f32::NAN]), Err(Error::NonFinite { .. })));
    assert!(!rig.status(0).unwrap().cache_was_full);
}

fn a_graph_stops_at_a_full_cache(target: &Target) {
    let ((twin, cache), room) = (scalar(3, Dtype::F16), &mut Room::default());
    let caller = Caller::new(target.driver());
    let mut rig = twin.start(target, Capacity::ONE, room).unwrap();
    let [x, out] = [5.0, 0.0]
        .map(|it| DeviceRows::new(&caller, &Values::new(&[it], Dtype::F32), 1, Placement::DENSE));
    let graph = caller.capture(|| {
        let inputs = [x.input(), x.input(), x.input()];
        // SAFETY: the graph goes before all that it uses, and each replay is waited for.
        unsafe { rig.enqueue(caller.stream(), &[0], 1, &inputs, &mut [out.output()]) }.unwrap();
    });
    for (steps, failures) in [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)] {
        // SAFETY: as for the capture.
        unsafe { graph.replay() };
        caller.synchronize();
        let status = rig.status(0).unwrap();
        assert_eq!((status.steps, status.failures), (steps, failures));
        assert_eq!(status.cache_was_full, failures > 0);
    }
    assert_eq!(rig.cache(0, cache).unwrap(), [5.0; 6]);
}
