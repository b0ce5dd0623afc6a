//! Faults that implementations of this step are known to make, each with a value worked out by
//! hand.

use deltastep::{Device, Dtype};
use deltastep_reference::delta::Config;
use deltastep_tests::shapes::HEAD_DIMS;
use deltastep_tests::{Probe, Rig, test_on};

test_on!([cpu, gpu, older_images]:
    a_reused_slot_forgets_its_old_state,
    the_delta_rule_continues_across_every_split,
    the_convolution_continues_across_every_split,
    a_sequence_continues_after_any_length,
    a_decay_close_to_one_still_forgets,
    the_l2_epsilon_stands_under_the_root,
    softplus_neither_overflows_nor_loses_its_tail,
    value_heads_read_their_own_key_head,
    each_rule_has_its_own_decay,
    an_output_halfway_between_two_numbers_goes_to_the_even_one,
);

/// A few roundings in f32, and the last digit of an expected value.
const CLOSE: f64 = 2e-6;

/// One head for each kernel.
fn heads() -> [Config; 3] {
    HEAD_DIMS.map(|dim| Config::kda(1, dim))
}

/// Every one of `values` is within `tolerance` of `expected`, relative to it.
#[track_caller]
fn assert_all_near(values: &[f32], expected: f64, tolerance: f64) {
    assert!(!values.is_empty());
    for &value in values {
        let is_near = (f64::from(value) - expected).abs() <= tolerance * expected.abs();
        assert!(is_near, "{value:e} is not {expected:e}, among {} values", values.len());
    }
}

/// The decay that a step applies, from a state of one that nothing is written to.
fn decay(device: &Device, probe: Probe) -> Vec<f32> {
    let probe = Probe { beta: Probe::NO_WRITE, ..probe };
    let mut rig = probe.layer.on(device, 1);
    rig.restore(0, &probe.state(1.0));
    rig.advance(&[0], &probe.token(0.0));
    rig.snapshot(0).state.iter().map(|x| x / Probe::SCALE).collect()
}

/// A sequence that moves between two slots of two steps.
struct Nomad<'d> {
    rigs: [Rig<'d>; 2],
    place: usize,
}

impl<'d> Nomad<'d> {
    fn new(probe: &Probe, device: &'d Device) -> Self {
        Self { rigs: [(); 2].map(|()| probe.layer.on(device, 2)), place: 0 }
    }

    fn here(&mut self) -> (&mut Rig<'d>, usize) {
        (&mut self.rigs[self.place / 2 % 2], self.place % 2)
    }

    fn start(&mut self) {
        let (rig, slot) = self.here();
        rig.reset(slot).unwrap();
    }

    fn step(&mut self, probe: &Probe, v: f32) -> Vec<f32> {
        let (rig, slot) = self.here();
        rig.advance(&[slot], &probe.token(v))
    }

    /// With a `distance` of 0 the state goes back where it was, with 1 to another slot, and with 2
    /// to another step. Before it goes, an empty batch and another sequence get their turn.
    fn relocate(&mut self, probe: &Probe, distance: usize) {
        let (rig, slot) = self.here();
        assert_eq!(rig.advance(&[], &probe.token(9.0).select(&[])), []);
        rig.advance(&[1 - slot], &probe.token(9.0));
        let snapshot = rig.snapshot(slot);
        self.place += distance;
        let (rig, slot) = self.here();
        rig.restore(slot, &snapshot);
    }
}

fn assert_continues_across_every_split(device: &Device, probe: &Probe, values: &[(f32, f64)]) {
    let mut nomad = Nomad::new(probe, device);
    for distance in 0..3 {
        for cuts in 0..1 << (values.len() - 1) {
            nomad.start();
            for (i, &(v, expected)) in values.iter().enumerate() {
                assert_all_near(&nomad.step(probe, v), expected, CLOSE);
                if cuts >> i & 1 == 1 {
                    nomad.relocate(probe, distance);
                }
            }
        }
    }
}

/// A reset that multiplied by zero would keep the NaN.
fn a_reused_slot_forgets_its_old_state(device: &Device) {
    for config in heads() {
        for (probe, expected) in
            [(Probe::delta_rule(config), 1.0), (Probe::convolution(config), 8.0)]
        {
            let mut rig = probe.layer.on(device, 1);
            for (old, steps) in [(8.0, 0), (8.0, 1), (8.0, 2), (f32::NAN, 0), (f32::NAN, 1)] {
                rig.restore(0, &probe.state(old));
                // These leave the old state in either bank.
                for _ in 0..steps {
                    let outcome = rig.attempt(&[0], &probe.token(2.0), Dtype::F32).0;
                    assert_eq!(outcome.is_err(), old.is_nan());
                }
                rig.reset(0).unwrap();
                assert_eq!(rig.record(0), (0, 0, false));
                rig.snapshot(0).assert_same_bits(&probe.state(0.0), config);
                assert_all_near(&rig.advance(&[0], &probe.token(2.0)), expected, CLOSE);
            }
        }
    }
}

fn the_delta_rule_continues_across_every_split(device: &Device) {
    let values = [(2.0, 1.0), (4.0, 2.25), (6.0, 3.5625), (8.0, 4.890625)];
    for config in heads() {
        assert_continues_across_every_split(device, &Probe::delta_rule(config), &values);
    }
}

fn the_convolution_continues_across_every_split(device: &Device) {
    let values = [(1.0, 4.0), (2.0, 11.0), (3.0, 20.0), (4.0, 30.0), (5.0, 40.0)];
    for config in heads() {
        assert_continues_across_every_split(device, &Probe::convolution(config), &values);
    }
}

/// Lengths around the usual size of a chunk, and none at all.
fn a_sequence_continues_after_any_length(device: &Device) {
    for config in heads() {
        let probe = Probe { beta: 0.0, ..Probe::convolution(config) };
        let mut nomad = Nomad::new(&probe, device);
        for len in [0, 63, 64, 65] {
            nomad.start();
            let mut o = 0.0;
            for t in 0..len + 4 {
                if t == len {
                    nomad.relocate(&probe, 2);
                }
                // The input is t + 1, and zero before the start.
                let v: i32 = (0..4).map(|age| (4 - age) * (t + 1 - age).max(0)).sum();
                o = o / 4.0 + f64::from(v) / 2.0;
                assert_all_near(&nomad.step(&probe, (t + 1) as f32), o, CLOSE);
            }
        }
    }
}

/// In bf16, 0.999 rounds to 1.
fn a_decay_close_to_one_still_forgets(device: &Device) {
    for config in heads() {
        let g = Probe::g_for_decay(0.999);
        let probe = Probe { g, beta: Probe::NO_WRITE, ..Probe::delta_rule(config) };
        let (mut rig, token) = (probe.layer.on(device, 1), probe.token(1.0));
        rig.restore(0, &probe.state(1.0));
        let last = (0..1000).fold(Vec::new(), |_, _| rig.advance(&[0], &token));
        // The rounding of the decay to f32 counts a thousand times.
        assert_all_near(&last, 0.36770, 1e-4);
    }
}

fn the_l2_epsilon_stands_under_the_root(device: &Device) {
    // silu(x) = 0.001.
    let small = (0..9).fold(0.0, |x: f64, _| 0.001 * (1.0 + (-x).exp())) as f32;
    for config in heads() {
        let unit = Probe { beta: Probe::FULL_WRITE, ..Probe::delta_rule(config) };
        let mut rig = unit.layer.on(device, 1);
        // From a zero state, o = (q·k)·v.
        for (x, expected) in [(small, 0.5f64.sqrt()), (0.0, 0.0)] {
            for probe in [Probe { q: vec![x], ..unit.clone() }, Probe { k: x, ..unit.clone() }] {
                rig.reset(0).unwrap();
                assert_all_near(&rig.advance(&[0], &probe.token(1.0)), expected, CLOSE);
            }
        }
    }
}

fn softplus_neither_overflows_nor_loses_its_tail(device: &Device) {
    let values = [(100.0, 100.0), (-10.0, 4.539890e-5), (-20.0, 2.061154e-9), (-1e7, 0.0f64)];
    for config in heads() {
        for (g, expected) in values {
            // This rate brings the logarithm of the decay to −1, where f32 shows all its digits.
            let a_log = (-expected.ln()).min(80.0) as f32;
            let mut probe = Probe { g, ..Probe::delta_rule(config) };
            probe.layer.weights.a_log = vec![a_log];
            let to_softplus = |decay: &f32| -f64::from(*decay).ln() / f64::from(a_log).exp();
            let decays = decay(device, probe);
            let softplus: Vec<_> = decays.iter().map(|decay| to_softplus(decay) as f32).collect();
            assert_all_near(&softplus, expected, CLOSE);
            assert!(expected != 0.0 || decays.iter().all(|&decay| decay == 1.0));
        }
    }
}

fn value_heads_read_their_own_key_head(device: &Device) {
    // Where SiLU is lowest, at −0.278. The L2 epsilon keeps that 6.4e-6 short of −1.
    const NEGATIVE_UNIT: f32 = -1.278;
    for dim in HEAD_DIMS {
        let mut probe = Probe::delta_rule(Config::kda(4, dim).with_key_heads(2));
        probe.q[1] = NEGATIVE_UNIT;
        let output = probe.layer.on(device, 1).advance(&[0], &probe.token(2.0));
        for (head, expected) in output.chunks(dim).zip([1.0, 1.0, -1.0, -1.0]) {
            assert_all_near(head, expected, 1e-5);
        }
    }
}

fn each_rule_has_its_own_decay(device: &Device) {
    for kda in heads() {
        let (bounded, gdn) = (kda.with_lower_bound(-5.0), Config::gdn(1, kda.key_dim));
        for (config, expected) in [(kda, 0.2689414), (bounded, 0.0258539), (gdn, 0.2689414)] {
            let probe = Probe { g: 1.0, ..Probe::delta_rule(config) };
            assert_all_near(&decay(device, probe), expected, CLOSE);
        }
    }
}

/// Random values all but never meet a tie.
fn an_output_halfway_between_two_numbers_goes_to_the_even_one(device: &Device) {
    for dim in HEAD_DIMS {
        let probe = Probe::gate(dim);
        let mut rig = probe.layer.on(device, 1);
        // From here on, the type has only even integers.
        for (dtype, start) in [(Dtype::Bf16, 256.0), (Dtype::F16, 2048.0f32)] {
            let z = [start + 1.0, start + 3.0, (start + 1.0).next_up(), (start + 3.0).next_down()];
            let expected = [0.0, 4.0, 2.0, 2.0].map(|rest| -(start + rest)).repeat(dim / 4);
            rig.reset(0).unwrap();
            assert_eq!(
                rig.advance_as(&[0], &probe.gate_token(&z.repeat(dim / 4)), dtype),
                expected
            );
        }
    }
}
