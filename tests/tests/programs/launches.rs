//! What a step costs: one launch that fits the GPU, and no allocation.

use deltastep::{Device, Dtype, Tensor};
use deltastep_check::{Rig, Room, slices};
use deltastep_stand_in::Board;
use deltastep_tests::sample::Sample;
use deltastep_tests::{StandIn, allocations, assert_same_bits, test_on};

test_on!([cpu, gpu, unmapped, op_by_op]: no_call_uses_the_heap);

const COOPERATIVE: &str = "cuLaunchCooperativeKernel";

/// Prepares the buffers for every call that can follow set-up, and returns the calls.
fn every_call(sample: &Sample, rig: &Rig<'_>) -> impl FnMut(&mut Rig<'_>) + use<> {
    let feed = sample.feed(0..2, 0..3);
    let (spoilt, _) = sample.0.tensors(2, 3, &slices(&feed.clone().with_late(f32::NAN).inputs));
    let (sound, mut outputs) = sample.0.tensors(2, 3, &slices(&feed.inputs));
    let state = rig.handles().get(sample.0.states()[1]);
    let mut values = vec![0.0; state.shape().len()];
    move |rig| {
        for (inputs, is_sound) in [(&sound, true), (&spoilt, false)] {
            let inputs: [Tensor<'_>; 2] = [(&inputs[0]).into(), (&inputs[1]).into()];
            let outcome = rig.step_batch(&[0, 1], 3, &inputs, &mut [(&mut outputs[0]).into()]);
            assert_eq!(outcome.is_ok(), is_sound);
            rig.set_sm_limit(Some(2)).unwrap();
        }
        rig.read_state(0, state, &mut values).unwrap();
        rig.write_state(1, state, &values).unwrap();
        assert_eq!(rig.status(0).unwrap().steps, 2);
        rig.reset(0).unwrap();
    }
}

fn no_call_uses_the_heap(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::Bf16), &mut Room::default());
    let mut rig = sample.on(device, room);
    let mut calls = every_call(&sample, &rig);
    assert_eq!(allocations::during(|| calls(&mut rig)), 0);
}

#[test]
fn no_call_takes_a_resource_from_the_driver() {
    let (stand_in, sample) = (StandIn::new(Board::THOR), Sample::new(Dtype::Bf16));
    let (device, room) = (stand_in.open().unwrap(), &mut Room::default());
    let mut rig = sample.on(&device, room);
    let calls = stand_in.calls_during(|| every_call(&sample, &rig)(&mut rig));
    assert!(calls.keys().all(|call| StandIn::HARMLESS_CALLS.contains(call)), "{calls:?}");
}

#[test]
fn a_step_is_one_launch_or_without_cooperation_one_for_each_op() {
    let sample = Sample::new(Dtype::F32);
    for (mapped_memory, cooperative_launch) in [(true, true), (false, true), (true, false)] {
        let stand_in = StandIn::new(Board { mapped_memory, cooperative_launch, ..Board::ORIN });
        let (device, room) = (stand_in.open().unwrap(), &mut Room::default());
        let mut rig = sample.on(&device, room);
        assert_eq!(rig.barriers() as u64, Sample::OPS - 1);
        for tokens in [0..1, 1..4] {
            let feed = sample.feed(0..3, tokens);
            let mut calls = stand_in.calls_during(|| drop(feed.advance(&mut rig, &[0, 1, 2])));
            calls.retain(|call, _| call.contains("Launch"));
            let expected =
                if cooperative_launch { (COOPERATIVE, 1) } else { ("cuLaunchKernel", Sample::OPS) };
            assert_eq!(calls, [expected].into());
        }
    }
}

/// The stand-in also refuses a cooperative launch whose blocks cannot all run at once.
#[test]
fn the_grid_fits_a_gpu_of_few_sms() {
    let (sample, twin_room) = (Sample::new(Dtype::F32), &mut Room::default());
    let feed = sample.feed(0..3, 0..2);
    let expected = feed.advance(&mut sample.on_cpu(twin_room), &[0, 1, 2]);
    for sm_count in [1, 4] {
        let stand_in = StandIn::new(Board { sm_count, ..Board::ORIN });
        let (device, room) = (stand_in.open().unwrap(), &mut Room::default());
        let output = feed.advance(&mut sample.on(&device, room), &[0, 1, 2]);
        assert_same_bits(&output, &expected, sm_count);
        assert_eq!(stand_in.report().last_blocks, sm_count);
    }
}
