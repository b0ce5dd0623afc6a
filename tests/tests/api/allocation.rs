//! Nothing allocates: not set-up on the heap, and after set-up not the driver either.

use std::fmt::Write;
use std::hint::black_box;

use deltastep::{Capacity, DeltaShape, DeltaStep, DeltaWeights, Device, Dtype};
use deltastep_reference::Rng;
use deltastep_stand_in::Board;
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Input, Layer, Snapshot, StandIn, Values, allocations, test_on};

test_on!([cpu, stand_in, gpu, unmapped]: no_call_uses_the_heap, set_up_does_not_use_the_heap);

/// Prepares the buffers for every call that can follow set-up, good or bad, and returns the calls.
fn every_call(layer: &Layer) -> impl FnMut(&mut DeltaStep<'_>) + use<> {
    let token = layer.token(2, &mut Rng::new(101));
    let spoilt = token.clone().with_row(Input::Q, 1, |q| q[0] = f32::NAN);
    let mut output = Values::poisoned(2 * layer.config.value_len(), Dtype::Bf16);
    let Snapshot { mut state, mut conv_state } = Snapshot::filled(&layer.config, 0.0);
    let mut messages = String::with_capacity(4096);
    move |step| {
        step.step_batch(&[0, 1], &token.inputs(), &mut output).unwrap();
        step.set_sm_limit(Some(2)).unwrap();
        step.step_profiled(&[1, 0], &token.inputs(), &mut output).unwrap();
        step.read_state(0, &mut state, &mut conv_state).unwrap();
        step.write_state(1, &state, &conv_state).unwrap();
        assert_eq!(step.status(0).unwrap().steps, 2);
        step.reset(0).unwrap();
        for outcome in [
            step.step(0, &token.inputs(), &mut output),
            step.step_batch(&[0, 0], &token.inputs(), &mut output),
            step.reset(2),
            step.set_sm_limit(Some(0)),
            step.step_batch(&[0, 1], &spoilt.inputs(), &mut output),
        ] {
            writeln!(messages, "{}", outcome.unwrap_err()).unwrap();
        }
        assert!(step.failed_slots().eq([1]));
    }
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations::during(|| drop(black_box(Box::new(1)))), 1);
}

fn no_call_uses_the_heap(device: &Device) {
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, &mut Rng::new(102));
        let (mut rig, mut calls) = (layer.on(device, 2), every_call(&layer));
        assert_eq!(allocations::during(|| calls(&mut rig)), 0);
    }
}

fn set_up_does_not_use_the_heap(device: &Device) {
    let shape = DeltaShape::kda(2, 64).without_convolution();
    let mut memory = vec![0; shape.footprint(Capacity::ONE).host_bytes];
    let weights = DeltaWeights::new(&[0.0f32; 2], &[1.0f32; 64]);
    let set_up = || {
        DeltaStep::new(device, memory.as_mut_slice(), shape, Capacity::ONE, &weights).unwrap();
    };
    assert_eq!(allocations::during(set_up), 0);
}

#[test]
fn no_call_asks_the_driver_for_a_resource() {
    for board in [Board::THOR, Board { mapped_memory: false, ..Board::ORIN }] {
        let stand_in = StandIn::new(board);
        let device = stand_in.open().unwrap();
        for config in EACH_KERNEL {
            let layer = Layer::seeded(config, &mut Rng::new(103));
            let mut rig = layer.on(&device, 2);
            let calls = stand_in.calls_during(|| every_call(&layer)(&mut rig));
            assert!(calls.contains_key("cuEventQuery"));
            assert!(calls.keys().all(|call| StandIn::HARMLESS_CALLS.contains(call)), "{calls:?}");
        }
    }
}
