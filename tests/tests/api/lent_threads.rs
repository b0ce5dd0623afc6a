//! Threads that the caller lends change nothing but the speed.

use std::panic::{RefUnwindSafe, UnwindSafe};

use deltastep::{Capacity, DeltaShape, DeltaStep, Device, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Input, Layer, Lender, Rig, assert_same_bits, test_on};

test_on!([cpu, stand_in]: any_threads_give_the_bits_and_the_failures_of_one);

fn any_threads_give_the_bits_and_the_failures_of_one(device: &Device) {
    const SLOTS: [usize; 5] = [4, 0, 3, 1, 2];
    let rng = &mut Rng::new(71);
    for config in EACH_KERNEL {
        for (lender, room) in Lender::each_kind() {
            let layer = Layer::seeded(config, rng);
            let capacity = Capacity::new(5, 5).with_threads(room);
            let (mut rig, mut alone) =
                (Rig::new(&layer, device, capacity).unwrap(), layer.on_cpu(5));
            rig.set_threads(Some(&lender));
            for turn in 0..4 {
                let mut token = layer.token(5, rng);
                if turn == 2 {
                    token = token.with_row(Input::K, 1, |k| k[0] = f32::NAN);
                }
                let (outcome, output) = rig.attempt(&SLOTS, &token, Dtype::F32);
                let expected = alone.attempt(&SLOTS, &token, Dtype::F32);
                assert_eq!((outcome.is_err(), outcome), (turn == 2, expected.0));
                assert_same_bits(&output, &expected.1, (&lender, room, config));
            }
            rig.assert_same_state(&mut alone, &SLOTS);
            assert_eq!(SLOTS.map(|slot| rig.record(slot)), SLOTS.map(|slot| alone.record(slot)));
            assert_eq!(lender.runs(), if device.gpu().is_some() { 0 } else { 4 });
        }
    }
}

#[test]
fn threads_stay_idle_without_room_without_work_to_share_and_once_taken_back() {
    let (rng, device, lender) = (&mut Rng::new(72), Device::cpu(), Lender::new(2));
    let layer = Layer::seeded(EACH_KERNEL[0], rng);
    let token = layer.token(1, rng);
    for (room, blocks, is_taken_back) in [(1, None, false), (2, Some(1), false), (2, None, true)] {
        let mut rig = Rig::new(&layer, &device, Capacity::ONE.with_threads(room)).unwrap();
        rig.set_sm_limit(blocks).unwrap();
        rig.set_threads(Some(&lender));
        if is_taken_back {
            rig.set_threads(None);
        }
        rig.advance(&[0], &token);
    }
    assert_eq!(lender.runs(), 0);
}

#[test]
fn each_thread_adds_one_workspace_and_nothing_on_a_gpu() {
    let footprint = |n| DeltaShape::kda(2, 64).try_footprint(Capacity::ONE.with_threads(n));
    let [one, two, most] = [1, 2, Capacity::MAX_THREADS].map(|n| footprint(n).unwrap());
    let workspace_bytes = two.host_bytes - one.host_bytes;
    assert!(workspace_bytes > 0);
    assert_eq!(most.host_bytes, one.host_bytes + (Capacity::MAX_THREADS - 1) * workspace_bytes);
    assert_eq!((most.cuda_host_bytes, most.device_bytes), (one.cuda_host_bytes, one.device_bytes));

    for threads in [0, Capacity::MAX_THREADS + 1, usize::MAX] {
        let error = footprint(threads).unwrap_err();
        assert!(matches!(error, Error::Shape { .. }) && error.to_string().contains("threads"));
    }
}

/// Lent threads must not cost a step any of the traits that the compiler gives it.
const _: fn() = || {
    fn has_auto_traits<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_auto_traits::<DeltaStep<'static>>();
};
