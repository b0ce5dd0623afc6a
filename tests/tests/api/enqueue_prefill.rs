//! Pieces of a prefill on the caller's stream, over the caller's device buffers.

use deltastep::{Capacity, Device, Dtype, Error, PrefillMode};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::caller::{Caller, DeviceRows, DeviceToken, Placement};
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{
    DTYPES, Input, Layer, Rig, Target, Token, assert_near, assert_poisoned, assert_same_bits,
    test_on,
};

use crate::enqueue::output_for;

test_on!([mapped, gpu_alone]:
    a_piece_gives_what_stepping_does_wherever_its_rows_lie,
    each_replay_is_a_piece_that_commits_whole_or_not_at_all,
);
test_on!([mapped]: a_bad_call_is_refused_and_nothing_is_enqueued);

const SLOT: usize = 1;
const CAPACITY: Capacity = Capacity::new(2, 1).with_prefill(6);
const MODES: [PrefillMode; 2] = [PrefillMode::Exact, PrefillMode::Fast];

/// # Safety
///
/// As for [`deltastep::DeltaStep::enqueue_prefill`].
unsafe fn enqueue(
    rig: &mut Rig<'_>,
    caller: &Caller,
    tokens: usize,
    (inputs, output): &(DeviceToken<'_>, DeviceRows<'_>),
) -> Result<(), Error> {
    // SAFETY: the caller's contract.
    unsafe { rig.enqueue_prefill(caller.stream(), SLOT, tokens, &inputs.inputs(), output.output()) }
}

/// The inputs, and a poisoned output in f32.
fn upload<'c>(
    caller: &'c Caller,
    config: &Config,
    all: &Token,
    placement: Placement,
) -> (DeviceToken<'c>, DeviceRows<'c>) {
    (
        DeviceToken::new(caller, all, placement),
        output_for(caller, config, all, Dtype::F32, placement),
    )
}

/// Steps `twin` through the same tokens, and holds the output and the state to its.
#[track_caller]
fn assert_as_stepping(rig: &mut Rig<'_>, twin: &mut Rig<'_>, all: &Token, output: &DeviceRows<'_>) {
    let step = |row| twin.advance(&[SLOT], &all.select(&[row]));
    let expected: Vec<_> = (0..all.rows).flat_map(step).collect();
    if rig.prefill_mode() == PrefillMode::Exact {
        assert_same_bits(&output.read(), &expected, rig.shape());
        rig.assert_same_state(twin, &[0, SLOT]);
    } else {
        assert_near(&output.read(), &expected, rig.shape());
        assert_near(&rig.snapshot(SLOT).state, &twin.snapshot(SLOT).state, twin.shape());
    }
}

fn a_piece_gives_what_stepping_does_wherever_its_rows_lie(target: &Target) {
    let (rng, caller) = (&mut Rng::new(711), Caller::new(target.driver()));
    for (config, mode) in EACH_KERNEL.into_iter().flat_map(|it| MODES.map(|mode| (it, mode))) {
        let layer = Layer::seeded(config, rng);
        let mut rig = Rig::new(&layer, target, CAPACITY.with_prefill_mode(mode)).unwrap();
        let mut twin = layer.on_cpu(2);
        for (turn, (tokens, offset, gap)) in
            [(6, 0, 0), (1, 4, 8), (5, 1, 3)].into_iter().enumerate()
        {
            let dtypes = std::array::from_fn(|input| DTYPES[(turn + input) % 3]);
            let all = Token::seeded(&config, tokens, dtypes, rng);
            let tensors = upload(&caller, &config, &all, Placement { offset, gap });
            // SAFETY: reading the output waits for the piece.
            unsafe { enqueue(&mut rig, &caller, tokens, &tensors) }.unwrap();
            assert_as_stepping(&mut rig, &mut twin, &all, &tensors.1);
        }
        assert_eq!(rig.record(SLOT), (3, 0, false));
    }
}

fn each_replay_is_a_piece_that_commits_whole_or_not_at_all(target: &Target) {
    let (rng, caller) = (&mut Rng::new(712), Caller::new(target.driver()));
    let layer = Layer::seeded(Config::kda(2, 64), rng);
    for mode in MODES {
        let mut rig = Rig::new(&layer, target, CAPACITY.with_prefill_mode(mode)).unwrap();
        let (mut twin, sound) = (layer.on_cpu(2), layer.token(4, rng));
        let spoilt = sound.clone().with_row(Input::V, 3, |v| v[70] = f32::NAN);
        let tensors = upload(&caller, &layer.config, &sound, Placement::DENSE);
        // SAFETY: the graph goes before all that it uses, and each replay is waited for.
        let graph = caller.capture(|| unsafe { enqueue(&mut rig, &caller, 4, &tensors) }.unwrap());
        assert_eq!(rig.record(SLOT), (0, 0, false), "the capture ran a piece");

        for (all, record) in
            [(&sound, (1, 0, false)), (&spoilt, (1, 1, true)), (&sound, (2, 1, false))]
        {
            tensors.0.write(all);
            // SAFETY: as for the capture.
            unsafe { graph.replay() };
            caller.synchronize();
            assert_eq!(rig.record(SLOT), record);
            if !record.2 {
                assert_as_stepping(&mut rig, &mut twin, all, &tensors.1);
            }
        }
    }
}

fn a_bad_call_is_refused_and_nothing_is_enqueued(target: &Target) {
    let (rng, caller, cpu) = (&mut Rng::new(713), Caller::new(target.driver()), Device::cpu());
    let layer = Layer::seeded(Config::kda(2, 8), rng);
    let tensors = upload(&caller, &layer.config, &layer.token(4, rng), Placement::DENSE);
    for (device, capacity, tokens, words) in [
        (&cpu, CAPACITY, 4, "GPU"),
        (target, CAPACITY.with_prefill(0), 4, "Capacity::with_prefill"),
        (target, Capacity::ONE.with_prefill(6), 4, "slot 1"),
        (target, CAPACITY, 0, "must be from 1 to 6"),
        (target, CAPACITY, 7, "must be from 1 to 6"),
        (target, CAPACITY, 5, "`q`"),
    ] {
        let mut rig = Rig::new(&layer, device, capacity).unwrap();
        // SAFETY: the stand-in runs any launch at once.
        let refusal = unsafe { enqueue(&mut rig, &caller, tokens, &tensors) }.unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    assert_poisoned(&tensors.1.read(), "the output");
}
