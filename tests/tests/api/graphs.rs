//! Steps that follow each other with no host in between: queued on a stream, or replayed as a
//! graph.

use deltastep::{DeltaInputs, Dtype};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::caller::{Caller, DeviceRows, DeviceToken, Placement};
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Input, Layer, Target, Token, Values, assert_same_bits, test_on};

use crate::enqueue::{enqueue, output_for};

test_on!([stand_in, gpu_alone]:
    three_replays_equal_three_steps,
    a_nan_in_the_second_replay_fails_that_step_alone,
    failures_in_a_queue_of_steps_are_skipped,
    each_step_of_a_chain_sees_all_that_the_one_ahead_wrote,
);

const BF16: [Dtype; 6] = [Dtype::Bf16; 6];

/// Replays one captured step of two slots over three tokens. With `spoils`, row 0 of the second
/// token holds a NaN.
fn replay_three_times(target: &Target, spoils: bool) {
    const SLOTS: [usize; 2] = [1, 0];
    let rng = &mut Rng::new(51);
    let caller = Caller::new(target.driver());
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(target, 2), layer.on_cpu(2));
        let mut tokens = [(); 3].map(|()| Token::seeded(&config, 2, BF16, rng));
        if spoils {
            tokens[1] = tokens[1].clone().with_row(Input::K, 0, |k| k[3] = f32::NAN);
        }
        let inputs = DeviceToken::new(&caller, &tokens[0], Placement::DENSE);
        let output = output_for(&caller, &config, &tokens[0], Dtype::F32, Placement::DENSE);
        // SAFETY: the graph goes before all that it uses, and each replay is waited for.
        let graph =
            caller.capture(|| unsafe { enqueue(&mut rig, &caller, &SLOTS, &inputs, &output) });
        assert_eq!(rig.record(0), (0, 0, false), "the capture ran a step");

        for (turn, token) in tokens.iter().enumerate() {
            inputs.write(token);
            output.write(&Values::poisoned(2 * config.value_len(), Dtype::F32));
            // SAFETY: as for the capture.
            unsafe { graph.replay() };
            let rows: &[usize] = if spoils && turn == 1 { &[1] } else { &[0, 1] };
            let expected = twin.advance(&SLOTS[rows[0]..], &token.select(rows));
            let sound = &output.read()[rows[0] * config.value_len()..];
            assert_same_bits(sound, &expected, (turn, config));
            assert_eq!(rig.status(SLOTS[0]).unwrap().last_step_failed, rows.len() == 1);
            rig.assert_same_state(&mut twin, &SLOTS);
        }
        let failures = u64::from(spoils);
        assert_eq!(
            SLOTS.map(|it| rig.record(it)),
            [(3 - failures, failures, false), (3, 0, false)]
        );
    }
}

fn three_replays_equal_three_steps(target: &Target) {
    replay_three_times(target, false);
}

fn a_nan_in_the_second_replay_fails_that_step_alone(target: &Target) {
    replay_three_times(target, true);
}

/// Each launch must find the bank that the one ahead has just committed, or has just refused to.
fn failures_in_a_queue_of_steps_are_skipped(target: &Target) {
    const STEPS: usize = 24;
    const REPLAYS: usize = 3;
    let rng = &mut Rng::new(52);
    let caller = Caller::new(target.driver());
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(target, 1), layer.on_cpu(1));
        let sound = [(); 2].map(|()| Token::seeded(&config, 1, BF16, rng));
        let spoilt = sound[0].clone().with_row(Input::Z, 0, |z| z[z.len() - 1] = f32::NAN);
        let tokens = [&sound[0], &sound[1], &spoilt];
        let inputs = tokens.map(|token| DeviceToken::new(&caller, token, Placement::DENSE));
        let output = output_for(&caller, &config, &spoilt, Dtype::F32, Placement::DENSE);
        let order: Vec<_> = (1..STEPS).map(|_| rng.below(3)).chain([0]).collect();

        let mut enqueue_all = || {
            // SAFETY: all steps are on one stream, and reading the output waits for them.
            order
                .iter()
                .for_each(|&i| unsafe { enqueue(&mut rig, &caller, &[0], &inputs[i], &output) });
        };
        let graph = caller.capture(&mut enqueue_all);
        enqueue_all();
        // SAFETY: as for the capture.
        (0..REPLAYS).for_each(|_| unsafe { graph.replay() });

        let mut expected = Vec::new();
        for &i in &order.repeat(1 + REPLAYS) {
            (_, expected) = twin.attempt(&[0], tokens[i], Dtype::F32);
        }
        assert_same_bits(&output.read(), &expected, config);
        assert_eq!(rig.record(0), twin.record(0));
        rig.assert_same_state(&mut twin, &[0]);
    }
}

/// A launch may start while the one ahead still runs. Here it reads that one's output and
/// overwrites its input, with the same slots too if there is one layer. A graph leaves no gap
/// between small launches, and large ones queue up by themselves.
fn each_step_of_a_chain_sees_all_that_the_one_ahead_wrote(target: &Target) {
    let rng = &mut Rng::new(53);
    let caller = Caller::new(target.driver());
    let chains =
        [(4, 128, 1, 32), (32, 128, 1, 8), (32, 128, 6, 4), (8, 64, 2, 32), (3, 21, 2, 32)];
    for (heads, dim, rows, links) in chains {
        for layers in [1, 2] {
            let layers: Vec<_> =
                (0..layers).map(|_| Layer::seeded(Config::kda(heads, dim), rng)).collect();
            assert_chain_equals_host_steps(target, &caller, &layers, rows, links, rng);
        }
    }
}

/// Runs an even number of `links` three times: once enqueued, and twice as a graph.
fn assert_chain_equals_host_steps(
    target: &Target,
    caller: &Caller,
    layers: &[Layer],
    rows: usize,
    links: usize,
    rng: &mut Rng,
) {
    let (config, slots) = (layers[0].config, (0..rows).collect::<Vec<_>>());
    let mut rigs: Vec<_> = layers.iter().map(|layer| layer.on(target, rows)).collect();
    let [first, .., beta, _] = Token::seeded(&config, rows, BF16, rng).tensors;
    let upload = |values| DeviceRows::new(caller, values, rows, Placement::DENSE);
    let (buffers, device_beta) = ([upload(&first), upload(&first)], upload(&beta));

    let mut enqueue_all = || {
        for link in 0..links {
            let (x, output) = (buffers[link % 2].input(), buffers[1 - link % 2].output());
            let inputs = DeltaInputs::new(x, x, x, x, device_beta.input()).with_z(x);
            let rig = &mut rigs[link % layers.len()];
            // SAFETY: all steps are on one stream, and reading the last output waits for them.
            unsafe { rig.enqueue(caller.stream(), &slots, &inputs, output) }.unwrap();
        }
    };
    let graph = caller.capture(&mut enqueue_all);
    // SAFETY: as for the capture.
    unsafe { graph.replay() };
    enqueue_all();
    // SAFETY: as for the capture.
    unsafe { graph.replay() };
    let last = buffers[0].read();

    let mut twins: Vec<_> = layers.iter().map(|layer| layer.on_cpu(rows)).collect();
    let expected = (0..3 * links).fold(first, |x, link| {
        let mut token = Token { tensors: std::array::from_fn(|_| x.clone()), rows };
        token.tensors[Input::Beta as usize] = beta.clone();
        let output = twins[link % layers.len()].advance_as(&slots, &token, Dtype::Bf16);
        Values::new(&output, Dtype::Bf16)
    });
    assert_same_bits(&last, &expected.widened(), (layers.len(), rows, config));
    for (rig, twin) in rigs.iter_mut().zip(&mut twins) {
        assert_eq!(rig.record(0), twin.record(0));
        rig.assert_same_state(twin, &slots);
    }
}
