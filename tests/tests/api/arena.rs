//! The caller lends the memory, and the footprint says exactly how much.

use deltastep::{Arena, Capacity, DeltaShape, DeltaStep, Device, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Layer, Rig, StandIn, Token, Values, assert_same_bits, test_on};

use crate::errors::assert_refused;

test_on!([cpu, stand_in, gpu]:
    the_exact_footprint_works_at_any_alignment_with_any_contents,
    one_byte_less_is_refused,
);

const CAPACITY: Capacity = Capacity::new(11, 2);
const SLOTS: [usize; 2] = [10, 0];

fn needed_bytes(layer: &Layer, device: &Device) -> usize {
    let footprint = layer.shape().footprint(CAPACITY);
    if device.gpu().is_some() { footprint.cuda_host_bytes } else { footprint.host_bytes }
}

/// The output of a second step, which has used both banks.
fn second_output(step: &mut DeltaStep<'_>, token: &Token) -> Vec<f32> {
    let mut output = Values::poisoned(2 * step.shape().value_len(), Dtype::F32);
    (0..2).for_each(|_| step.step_batch(&SLOTS, &token.inputs(), &mut output).unwrap());
    output.widened()
}

fn the_exact_footprint_works_at_any_alignment_with_any_contents(device: &Device) {
    // Past the alignment of anything in the arena. A GPU keeps only bytes there.
    let shifts = if device.gpu().is_some() { 2 } else { 256 };
    let rng = &mut Rng::new(91);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (token, bytes) = (layer.token(2, rng), needed_bytes(&layer, device));
        let expected = second_output(&mut layer.on_cpu(11), &token);
        for shift in 0..shifts {
            // NaNs, or large numbers that would pass for sound.
            let dirt = [0xff, 0x4d][shift % 2];
            let mut memory = vec![dirt; shifts + bytes];
            let start = (shift + shifts - memory.as_ptr().addr() % shifts) % shifts;
            let mut step = layer.set_up(device, &mut memory[start..][..bytes], CAPACITY).unwrap();
            assert_same_bits(&second_output(&mut step, &token), &expected, (shift, config));
            drop(step);
            let mut outside = memory[..start].iter().chain(&memory[start + bytes..]);
            assert!(outside.all(|&byte| byte == dirt), "written outside the arena");
        }
    }
}

fn one_byte_less_is_refused(device: &Device) {
    let layer = Layer::seeded(Config::kda(2, 8), &mut Rng::new(92));
    let needed = needed_bytes(&layer, device);
    for missing in [1, needed] {
        let mut memory = vec![0xa5; needed - missing];
        let outcome = layer.set_up(device, memory.as_mut_slice(), CAPACITY).map(drop);
        assert_refused!(
            outcome,
            ArenaTooSmall { needed_bytes: needed, available_bytes: needed - missing }
        );
        assert!(outcome.unwrap_err().to_string().contains(&format!(": {missing} ")));
        assert!(memory.iter().all(|&byte| byte == 0xa5));
    }
}

#[test]
fn an_arena_has_one_user_at_a_time() {
    const SHAPE: DeltaShape = DeltaShape::kda(2, 8);
    static ARENA: Arena<{ SHAPE.footprint(CAPACITY).host_bytes }> = Arena::new();
    let rng = &mut Rng::new(93);
    let (device, layer) = (Device::cpu(), Layer::seeded(Config::kda(2, 8), rng));
    let token = layer.token(2, rng);

    let memory = ARENA.take().unwrap();
    assert_eq!(ARENA.take().err(), Some(Error::ArenaTaken));
    let mut step = layer.set_up(&device, memory, CAPACITY).unwrap();
    assert_eq!(ARENA.take().err(), Some(Error::ArenaTaken));
    let first = second_output(&mut step, &token);

    drop(step);
    let mut step = layer.set_up(&device, ARENA.take().unwrap(), CAPACITY).unwrap();
    assert_same_bits(&second_output(&mut step, &token), &first, "in a used arena");
}

#[test]
fn a_set_up_that_fails_on_the_gpu_can_be_repeated_on_the_cpu() {
    static ARENA: Arena<{ DeltaShape::kda(2, 8).footprint(CAPACITY).host_bytes }> = Arena::new();
    let layer = Layer::seeded(Config::kda(2, 8), &mut Rng::new(94));
    let stand_in = StandIn::new(Board { memory_bytes: 1000, ..Board::ORIN });
    let (gpu, cpu) = (stand_in.open().unwrap(), Device::cpu());
    let outcome = layer.set_up(&gpu, ARENA.take().unwrap(), CAPACITY).map(drop);
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
    assert_eq!(layer.set_up(&cpu, ARENA.take().unwrap(), CAPACITY).map(drop), Ok(()));
}

/// A firmware's memory map is built on these numbers, so they grow only on purpose.
#[test]
fn the_footprint_of_32_heads_of_128_is_pinned() {
    let shape = DeltaShape::kda(32, 128);
    let it = shape.footprint(Capacity::ONE);
    let two_banks = 2 * 4 * (shape.state_len() + shape.conv_state_len()) as u64;
    assert_eq!(it.state_bytes, two_banks);
    let on_a_gpu = it.device_bytes + (it.pinned_bytes + it.cuda_host_bytes) as u64;
    assert!(on_a_gpu.max(it.host_bytes as u64) <= two_banks + (1 << 20), "{it:?}");
    assert_eq!(
        (it.host_bytes, it.cuda_host_bytes, it.device_bytes, it.pinned_bytes),
        (4_990_463, 1, 4_770_048, 167_560)
    );
}

#[test]
fn the_largest_footprint_does_not_wrap() {
    let shape = DeltaShape::kda(1024, 256).with_value_dim(512).with_taps(8);
    let footprint = shape.footprint(Capacity::new(65536, 512));
    let bank_bytes = 4 * (shape.state_len() + shape.conv_state_len()) as u64;
    assert_eq!(footprint.state_bytes, 65536 * 2 * bank_bytes);
    assert!(footprint.state_bytes < footprint.device_bytes);
    assert!(footprint.device_bytes < footprint.host_bytes as u64);
}

#[test]
fn a_gpu_allocates_what_the_footprint_says() {
    let layer = Layer::seeded(Config::kda(2, 128), &mut Rng::new(95));
    let footprint = layer.shape().footprint(CAPACITY);
    let stand_in = StandIn::new(Board::ORIN);
    let allocated_bytes = |options| {
        let device = Device::cuda_with(options).unwrap();
        let _rig = Rig::new(&layer, &device, CAPACITY).unwrap();
        let report = stand_in.report();
        assert_eq!(report.pinned_bytes, footprint.pinned_bytes as u64);
        report.device_bytes
    };
    assert_eq!(allocated_bytes(stand_in.options()), footprint.device_bytes);
    let copy = allocated_bytes(stand_in.options().without_mapped_memory()) - footprint.device_bytes;
    assert!((1..footprint.pinned_bytes as u64).contains(&copy));
}
