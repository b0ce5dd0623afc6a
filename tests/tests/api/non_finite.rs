//! A step happens whole or not at all.

use std::fmt::Debug;

use deltastep::{Device, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate};
use deltastep_tests::shapes::{EACH_KERNEL, HEAD_DIMS};
use deltastep_tests::{
    DTYPES, Input, Layer, Probe, Rig, Snapshot, Token, assert_poisoned, assert_same_bits, test_on,
};

test_on!([cpu, gpu, older_images]:
    a_bad_input_fails_its_slot_alone,
    a_bad_state_fails_until_it_is_reset,
    an_overflow_inside_fails_its_slot_alone,
    a_huge_input_fails_at_once_and_never_reaches_the_window,
    an_overflow_of_the_state_fails_though_the_output_is_finite,
    an_output_fails_exactly_where_its_type_overflows,
);
test_on!([cpu, stand_in, gpu, older_images, unmapped]:
    any_pattern_of_failures_is_reported_and_survived,
);

const BAD: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

/// A batch of three whose middle row is made to fail, and a twin on the CPU that never sees that
/// row.
struct Trial<'d> {
    rig: Rig<'d>,
    twin: Rig<'static>,
}

impl<'d> Trial<'d> {
    const SLOTS: [usize; 3] = [2, 0, 1];
    const ROW: usize = 1;
    const VICTIM: usize = Self::SLOTS[Self::ROW];

    fn new(layer: &Layer, device: &'d Device) -> Self {
        Self { rig: layer.on(device, 3), twin: layer.on_cpu(3) }
    }

    /// Puts the victim in this state.
    fn restore(&mut self, snapshot: &Snapshot) {
        self.rig.restore(Self::VICTIM, snapshot);
        self.twin.restore(Self::VICTIM, snapshot);
    }

    #[track_caller]
    fn assert_fails(&mut self, token: &Token, dtype: Dtype, context: impl Debug) {
        let context = (context, self.rig.shape());
        let (steps, failures, _) = self.rig.record(Self::VICTIM);
        let (outcome, output) = self.rig.attempt(&Self::SLOTS, token, dtype);
        let is_reported =
            matches!(outcome, Err(Error::NonFinite { slot: Self::VICTIM, failed: 1, .. }));
        assert!(is_reported, "{outcome:?}: {context:?}");
        assert!(self.rig.failed_slots().eq([Self::VICTIM]));
        assert_eq!(self.rig.record(Self::VICTIM), (steps, failures + 1, true), "{context:?}");
        self.rig
            .snapshot(Self::VICTIM)
            .assert_same_bits(&self.twin.snapshot(Self::VICTIM), &context);

        let rows: Vec<_> = output.chunks(output.len() / 3).collect();
        let others = [Self::SLOTS[0], Self::SLOTS[2]];
        let expected = self.twin.advance_as(&others, &token.select(&[0, 2]), dtype);
        assert_same_bits(&[rows[0], rows[2]].concat(), &expected, &context);
        assert_poisoned(rows[Self::ROW], &context);
    }

    #[track_caller]
    fn assert_succeeds(&mut self, token: &Token, dtype: Dtype) {
        let output = self.rig.advance_as(&Self::SLOTS, token, dtype);
        let expected = self.twin.advance_as(&Self::SLOTS, token, dtype);
        assert_same_bits(&output, &expected, self.rig.shape());
        assert_eq!(self.rig.failed_slots().count(), 0);
        assert!(!self.rig.status(Self::VICTIM).unwrap().last_step_failed);
    }
}

/// SiLU hides −∞, and a sigmoid hides both infinities.
fn a_bad_input_fails_its_slot_alone(device: &Device) {
    let rng = &mut Rng::new(31);
    for config in EACH_KERNEL {
        let mut trial = Trial::new(&Layer::seeded(config, rng), device);
        for (input, dtype) in Input::ALL.into_iter().flat_map(|input| DTYPES.map(|it| (input, it)))
        {
            let token = Token::seeded(&config, 3, [dtype; 6], rng);
            for (bad, is_last) in BAD.into_iter().flat_map(|bad| [(bad, false), (bad, true)]) {
                let spoilt = token.clone().with_row(input, Trial::ROW, |row| {
                    row[if is_last { row.len() - 1 } else { 0 }] = bad;
                });
                trial.assert_fails(&spoilt, dtype, (input, dtype, bad, is_last));
            }
            trial.assert_succeeds(&token, dtype);
        }
        trial.rig.assert_same_state(&mut trial.twin, &Trial::SLOTS);
    }
}

fn a_bad_state_fails_until_it_is_reset(device: &Device) {
    let rng = &mut Rng::new(32);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let mut trial = Trial::new(&layer, device);
        let (token, sound) = (layer.token(3, rng), Snapshot::seeded(&config, rng));
        // A decay of zero must not wash it out either.
        let forgetful = token.clone().with_all(Input::G, 1e4);
        let (state_len, conv_len) = (config.state_len(), config.conv_state_len());
        for index in [0, state_len - 1, state_len, state_len + conv_len - 1] {
            for bad in BAD {
                let mut spoilt = sound.clone();
                *spoilt.state.iter_mut().chain(&mut spoilt.conv_state).nth(index).unwrap() = bad;
                trial.restore(&spoilt);
                trial.assert_fails(&token, Dtype::F32, (index, bad));
                trial.assert_fails(&forgetful, Dtype::F32, (index, bad));
                trial.rig.reset(Trial::VICTIM).unwrap();
                trial.twin.reset(Trial::VICTIM).unwrap();
                trial.assert_succeeds(&token, Dtype::F32);
            }
        }
    }
}

/// An infinite norm would turn its vector into zeros, which look sound.
fn an_overflow_inside_fails_its_slot_alone(device: &Device) {
    let rng = &mut Rng::new(33);
    for config in EACH_KERNEL {
        let mut layer = Layer::seeded(config.with_gate(Gate::Silu), rng);
        layer
            .weights
            .conv_weight
            .as_mut()
            .unwrap()
            .iter_mut()
            .for_each(|tap| *tap = 1.5 + tap.abs());
        let mut trial = Trial::new(&layer, device);
        let huge = [Input::Q, Input::K, Input::V].into_iter().flat_map(|input| {
            // In the norm, and either way in the convolution.
            [1e30, f32::MAX, f32::MIN].map(|value| (input, value, Dtype::F32))
        });
        for (input, value, output) in huge.chain([(Input::Z, 1e7, Dtype::F16)]) {
            let token = layer.token(3, rng);
            let spoilt = token.clone().with_row(input, Trial::ROW, |row| row.fill(value));
            trial.assert_fails(&spoilt, output, (input, value));
            trial.assert_succeeds(&token, output);
        }
    }
}

/// SiLU hides this input under its first tap. Under the second it would overflow, in every step.
fn a_huge_input_fails_at_once_and_never_reaches_the_window(device: &Device) {
    let rng = &mut Rng::new(34);
    for config in EACH_KERNEL {
        let mut layer = Layer::seeded(config, rng);
        for taps in layer.weights.conv_weight.as_mut().unwrap().chunks_mut(config.taps) {
            taps.fill(-0.5);
            taps[config.taps - 1] = 0.5;
        }
        let mut trial = Trial::new(&layer, device);
        for input in [Input::Q, Input::K, Input::V] {
            let token = layer.token(3, rng);
            let with = |value| token.clone().with_row(input, Trial::ROW, |row| row[0] = value);
            trial.assert_fails(&with(-1e20), Dtype::F32, input);
            trial.assert_succeeds(&with(-1e15), Dtype::F32);
            (0..config.taps).for_each(|_| trial.assert_succeeds(&token, Dtype::F32));
        }
    }
}

fn an_overflow_of_the_state_fails_though_the_output_is_finite(device: &Device) {
    for dim in HEAD_DIMS {
        // With q = 0 the output is zero. k meets rows 0 and 1, which cancel unless it is uneven.
        let probe = Probe::delta_rule(Config::kda(1, dim));
        let probe = Probe { q: vec![0.0], g: -200.0, beta: Probe::FULL_WRITE, ..probe };
        let token = probe.token(1.0).with_row(Input::K, 0, |k| k[1] = k[0]).select(&[0; 3]);
        let mut start = probe.state(0.0);
        (start.state[0], start.state[dim]) = (3e38, -3e38);

        let mut trial = Trial::new(&probe.layer, device);
        trial.restore(&start);
        let spoilt = token.with_row(Input::K, Trial::ROW, |k| k[1] *= 2.4);
        trial.assert_fails(&spoilt, Dtype::F32, "the state overflows");
    }
}

fn an_output_fails_exactly_where_its_type_overflows(device: &Device) {
    for dim in HEAD_DIMS {
        let probe = Probe::gate(dim);
        let token = probe.gate_token(&vec![64.0; dim]).select(&[0; 3]);
        let mut trial = Trial::new(&probe.layer, device);
        // Halfway from the type's largest number to the next power of two.
        for (dtype, limit) in [(Dtype::F16, 65520.0), (Dtype::Bf16, f32::from_bits(0x7f7f_8000))] {
            let with_z = |z| token.clone().with_row(Input::Z, Trial::ROW, |row| row[dim - 1] = z);
            trial.restore(&probe.state(0.0));
            trial.assert_fails(&with_z(limit), dtype, dtype);
            trial.assert_succeeds(&with_z(limit.next_down()), dtype);
            trial.restore(&probe.state(0.0));
            trial.assert_succeeds(&with_z(limit), Dtype::F32);
        }
    }
}

/// Failures in either bank and one after another, of one head or of all at once.
fn any_pattern_of_failures_is_reported_and_survived(device: &Device) {
    const SLOTS: [usize; 4] = [3, 1, 0, 2];
    let rng = &mut Rng::new(35);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(device, 4), layer.on_cpu(4));
        let mut records = [(0, 0, false); 4];
        for _ in 0..32 {
            rig.set_sm_limit([None, Some(1), Some(3)][rng.below(3)]).unwrap();
            let (bad, good): (Vec<_>, Vec<_>) = (0..4).partition(|_| rng.below(2) == 0);
            let token = bad.iter().fold(layer.token(4, rng), |token, &row| {
                token.with_row(Input::Beta, row, |heads| match rng.below(2) {
                    0 => heads.fill(f32::NAN),
                    _ => heads[rng.below(heads.len())] = f32::NAN,
                })
            });
            let slots_of = |rows: &[usize]| rows.iter().map(|&row| SLOTS[row]).collect::<Vec<_>>();

            let (outcome, output) = rig.attempt(&SLOTS, &token, Dtype::F32);
            assert_eq!(rig.failed_slots().collect::<Vec<_>>(), slots_of(&bad));
            match outcome {
                Err(Error::NonFinite { slot, failed, .. }) => {
                    assert_eq!((slot, failed), (SLOTS[bad[0]], bad.len()));
                }
                other => assert_eq!((other, bad.len()), (Ok(()), 0)),
            }
            let rows: Vec<_> = output.chunks(config.value_len()).collect();
            let sound: Vec<_> = good.iter().flat_map(|&row| rows[row]).copied().collect();
            assert_same_bits(&sound, &twin.advance(&slots_of(&good), &token.select(&good)), config);
            bad.iter().for_each(|&row| assert_poisoned(rows[row], config));
            for (row, (steps, failures, failed)) in records.iter_mut().enumerate() {
                *failed = bad.contains(&row);
                *(if *failed { failures } else { steps }) += 1;
            }
            assert_eq!(SLOTS.map(|slot| rig.record(slot)), records);
        }
        rig.assert_same_state(&mut twin, &SLOTS);
    }
}
