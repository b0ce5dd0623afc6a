//! Steps on the caller's stream, over the caller's device buffers.

use deltastep::{DeltaInputs, Device, DeviceTensor, DeviceTensorMut, Dtype, Error, Stream};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate};
use deltastep_tests::caller::{Caller, DeviceRows, DeviceToken, Placement};
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{
    DTYPES, Input, Layer, Rig, Target, Token, Values, assert_poisoned, assert_same_bits,
    options_for, test_on,
};

use crate::errors::assert_refused;

test_on!([stand_in, gpu_alone]:
    an_enqueued_step_equals_a_host_step_wherever_its_rows_lie,
    the_number_of_sms_changes_no_bit,
    a_failed_row_keeps_its_state_and_shows_in_its_status,
);
test_on!([stand_in, gpu]:
    a_bad_device_tensor_is_refused_and_nothing_is_enqueued,
    a_device_on_the_callers_stream_works_behind_the_enqueued_steps,
);

/// Enqueues one step.
///
/// # Safety
///
/// As for [`deltastep::DeltaStep::enqueue`].
#[track_caller]
pub unsafe fn enqueue(
    rig: &mut Rig<'_>,
    caller: &Caller,
    slots: &[usize],
    token: &DeviceToken<'_>,
    output: &DeviceRows<'_>,
) {
    // SAFETY: the caller's contract.
    unsafe { rig.enqueue(caller.stream(), slots, &token.inputs(), output.output()) }.unwrap();
}

/// Poisoned rows for the output of `token`.
pub fn output_for<'c>(
    caller: &'c Caller,
    config: &Config,
    token: &Token,
    dtype: Dtype,
    placement: Placement,
) -> DeviceRows<'c> {
    let values = Values::poisoned(token.rows * config.value_len(), dtype);
    DeviceRows::new(caller, &values, token.rows, placement)
}

fn an_enqueued_step_equals_a_host_step_wherever_its_rows_lie(target: &Target) {
    const SLOTS: [usize; 3] = [1, 2, 0];
    // Dense; aligned with gaps; every row odd; aligned to pairs; and each row differently.
    let placements = [(0, 0), (4, 8), (1, 0), (2, 4), (0, 3)];
    let rng = &mut Rng::new(41);
    let caller = Caller::new(target.driver());
    let ungated = Config::gdn(2, 130).with_gate(Gate::None);
    for config in EACH_KERNEL.into_iter().chain([ungated]) {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(target, 3), layer.on_cpu(3));
        for placement in placements.map(|(offset, gap)| Placement { offset, gap }) {
            for (turn, dtype) in DTYPES.into_iter().enumerate() {
                let dtypes = std::array::from_fn(|input| DTYPES[(turn + input) % 3]);
                let token = Token::seeded(&config, 3, dtypes, rng);
                let inputs = DeviceToken::new(&caller, &token, placement);
                let output = output_for(&caller, &config, &token, dtype, placement);
                // SAFETY: reading the output waits for the step.
                unsafe { enqueue(&mut rig, &caller, &SLOTS, &inputs, &output) };
                let expected = twin.advance_as(&SLOTS, &token, dtype);
                assert_same_bits(&output.read(), &expected, (placement, dtype, config));
            }
            // The two kinds of step take turns on the same slots.
            let token = layer.token(3, rng);
            assert_same_bits(&rig.advance(&SLOTS, &token), &twin.advance(&SLOTS, &token), config);
        }
        rig.assert_same_state(&mut twin, &SLOTS);
        assert_eq!(rig.record(0), twin.record(0));
    }
}

/// An enqueued step may give a head several blocks, so these go from one block for all heads to
/// more SMs than it can use.
fn sm_limits(device: &Device, jobs: usize) -> impl Iterator<Item = Option<usize>> + use<> {
    let sm_count = device.gpu().unwrap().sm_count;
    let limits = [1, jobs - 1].into_iter().chain((1..=6).map(move |blocks| blocks * jobs));
    limits.filter(move |&sms| sms <= sm_count).map(Some).chain([None])
}

fn the_number_of_sms_changes_no_bit(target: &Target) {
    let rng = &mut Rng::new(45);
    let caller = Caller::new(target.driver());
    // Fewer tiles than blocks for a head; tiles that take several rounds; fewer taps than tuned.
    let sizes = [(5, 3, 2), (96, 192, 8), (256, 512, 4), (128, 128, 2), (64, 64, 0)];
    let more = sizes.map(|(k, v, taps)| Config::gdn(2, k).with_value_dim(v).with_taps(taps));
    for config in EACH_KERNEL.into_iter().chain(more) {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(target, 1), layer.on_cpu(1));
        let token = layer.token(1, rng);
        let inputs = DeviceToken::new(&caller, &token, Placement::DENSE);
        let output = output_for(&caller, &config, &token, Dtype::F32, Placement::DENSE);
        for limit in sm_limits(target, config.value_heads) {
            let token = layer.token(1, rng);
            inputs.write(&token);
            rig.set_sm_limit(limit).unwrap();
            // SAFETY: reading the output waits for the step.
            unsafe { enqueue(&mut rig, &caller, &[0], &inputs, &output) };
            assert_same_bits(&output.read(), &twin.advance(&[0], &token), (limit, config));
            rig.assert_same_state(&mut twin, &[0]);
        }
        assert_eq!(rig.record(0), twin.record(0));
    }
}

fn a_failed_row_keeps_its_state_and_shows_in_its_status(target: &Target) {
    let rng = &mut Rng::new(42);
    let caller = Caller::new(target.driver());
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(target, 2), layer.on_cpu(2));
        let token = layer.token(2, rng);
        let inputs = DeviceToken::new(&caller, &token, Placement::DENSE);
        let output = output_for(&caller, &config, &token, Dtype::F32, Placement::DENSE);
        for limit in sm_limits(target, 2 * config.value_heads) {
            rig.set_sm_limit(limit).unwrap();
            assert_same_bits(&rig.advance(&[1, 0], &token), &twin.advance(&[1, 0], &token), config);
            for input in Input::ALL {
                let spoil = |row: &mut [f32]| row[rng.below(row.len())] = f32::INFINITY;
                let spoilt = token.clone().with_row(input, 0, spoil);
                inputs.write(&spoilt);
                // SAFETY: reading the output waits for the step.
                unsafe { enqueue(&mut rig, &caller, &[1, 0], &inputs, &output) };
                let (outcome, expected) = twin.attempt(&[1, 0], &spoilt, Dtype::F32);
                assert_refused!(outcome, NonFinite { slot: 1, failed: 1 });
                let (len, context) = (config.value_len(), (input, limit, config));
                assert_same_bits(&output.read()[len..], &expected[len..], context);
                let records = [0, 1].map(|slot| rig.record(slot));
                assert_eq!(records, [0, 1].map(|slot| twin.record(slot)), "{context:?}");
            }
            rig.assert_same_state(&mut twin, &[0, 1]);
        }
    }
}

fn a_bad_device_tensor_is_refused_and_nothing_is_enqueued(target: &Target) {
    let rng = &mut Rng::new(43);
    let caller = Caller::new(target.driver());
    let config = Config::kda(2, 8);
    let layer = Layer::seeded(config, rng);
    let (mut rig, token) = (layer.on(target, 2), layer.token(2, rng));
    let on_device = DeviceToken::new(&caller, &token, Placement::DENSE);
    let output = output_for(&caller, &config, &token, Dtype::F32, Placement::DENSE);
    let good = on_device.tensors().each_ref().map(DeviceRows::input);
    let mut attempt = |slots: &[usize], [q, k, v, g, beta, z]: [DeviceTensor; 6], output| {
        let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
        // SAFETY: the buffers wait for the stream before they go, and `rig` outlives them.
        unsafe { rig.enqueue(caller.stream(), slots, &inputs, output) }
    };

    let names = Input::ALL.map(Input::name).into_iter().chain(["output"]);
    for (i, (name, rows)) in names.zip(on_device.tensors().iter().chain([&output])).enumerate() {
        let (at, row_len) = (rows.address(), if name == "beta" { 2 } else { 16 });
        let mut with = |address, len, stride: Option<usize>| {
            let (mut input, mut out) = (
                DeviceTensor::from_raw(address, len, Dtype::F32),
                DeviceTensorMut::from_raw(address, len, Dtype::F32),
            );
            if let Some(stride) = stride {
                (input, out) = (input.with_row_stride(stride), out.with_row_stride(stride));
            }
            let inputs = std::array::from_fn(|j| if j == i { input } else { good[j] });
            attempt(&[0, 1], inputs, if name == "output" { out } else { output.output() })
        };
        let len = 2 * row_len;
        for actual in [len - 1, len + 1] {
            assert_refused!(
                with(at, actual, None),
                Length { tensor: name, expected: len, actual: actual }
            );
        }
        assert_refused!(
            with(at, len, Some(row_len + 1)),
            Length { tensor: name, expected: len + 1, actual: len }
        );
        for stride in [0, row_len - 1, 1 << 32] {
            assert_refused!(
                with(at, usize::MAX, Some(stride)),
                RowStride { tensor: name, stride: stride, min: row_len, max: u32::MAX as usize }
            );
        }
        assert_refused!(with(0, len, None), Address { tensor: name, align_bytes: 4 });
        let misaligned = with(at + 2, len, None);
        assert!(matches!(misaligned, Err(Error::Address { address, .. }) if address == at + 2));
    }
    assert_refused!(attempt(&[0, 2], good, output.output()), SlotOutOfRange { slot: 2, slots: 2 });
    assert_refused!(attempt(&[1, 1], good, output.output()), SlotRepeated { slot: 1 });
    assert_refused!(attempt(&[0, 1, 0], good, output.output()), BatchTooLarge { rows: 3, max: 2 });
    let nothing = DeviceTensor::from_raw(0, 0, Dtype::F32);
    assert_eq!(attempt(&[], [nothing; 6], DeviceTensorMut::from_raw(0, 0, Dtype::F32)), Ok(()));

    assert_poisoned(&output.read(), "the output of refused steps");
    assert_eq!([0, 1].map(|slot| rig.record(slot)), [(0, 0, false); 2]);
}

#[test]
fn the_cpu_refuses_to_enqueue() {
    let device = Device::cpu();
    let mut rig = Layer::seeded(Config::kda(1, 1), &mut Rng::new(44)).on(&device, 1);
    let x = DeviceTensor::from_raw(4, 1, Dtype::F32);
    let (inputs, stream) = (DeltaInputs::new(x, x, x, x, x).with_z(x), std::ptr::null_mut());
    let output = DeviceTensorMut::from_raw(8, 1, Dtype::F32);
    // SAFETY: the CPU has no stream to run it on.
    let outcome = unsafe { rig.enqueue(Stream::from_raw(stream), &[0], &inputs, output) };
    assert_eq!(outcome, Err(Error::NeedsGpu));
    assert_eq!(rig.kernel_architecture(), None);
}

fn a_device_on_the_callers_stream_works_behind_the_enqueued_steps(target: &Target) {
    const STEPS: u64 = 100;
    let rng = &mut Rng::new(44);
    let caller = Caller::new(target.driver());
    // SAFETY: the caller, and so its stream, goes after the device.
    let options = unsafe { options_for(target.driver(), 0).with_stream(caller.stream()) };
    let device = Device::cuda_with(options).unwrap();
    let config = Config::kda(2, 64);
    let layer = Layer::seeded(config, rng);
    let (mut rig, mut twin) = (layer.on(&device, 1), layer.on_cpu(1));
    let token = layer.token(1, rng);
    let inputs = DeviceToken::new(&caller, &token, Placement::DENSE);
    let output = output_for(&caller, &config, &token, Dtype::F32, Placement::DENSE);
    for _ in 0..STEPS {
        twin.advance(&[0], &token);
    }

    for _ in 0..STEPS {
        // SAFETY: all later calls are on the same stream.
        unsafe { enqueue(&mut rig, &caller, &[0], &inputs, &output) };
    }
    assert_eq!(rig.record(0), (STEPS, 0, false));
    assert_same_bits(&rig.advance(&[0], &token), &twin.advance(&[0], &token), "the host step");

    // The stream is still the caller's to use.
    drop(rig);
    drop(device);
    caller.synchronize();
}
