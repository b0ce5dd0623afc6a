//! Results of the step's stages and of Mamba-2 that can be worked out by hand.

use deltastep::Dtype::F32;
use deltastep::{
    Capacity, Convolution, DecayGate, DeltaUpdate, Device, Error, Mamba2Operands, Mamba2Step,
    StateShape, UpdateOperands,
};
use deltastep_check::{Rig, Room, Twin};
use deltastep_reference::check;
use deltastep_tests::test_on;

test_on!([cpu, gpu]:
    a_convolution_continues_through_every_split,
    a_huge_input_fails_at_once_and_stays_out_of_the_window,
    the_decay_gates_keep_their_formulas_and_their_tails,
    an_update_continues_through_every_split,
    a_tiny_decay_is_never_inverted,
    a_slow_decay_keeps_forgetting,
    value_heads_read_their_own_key_head,
    mamba2_clamps_its_time_step_and_reads_the_new_state,
);

const LN_HALF: f32 = -std::f32::consts::LN_2;

/// The first output of one sequence of `tokens`, in one launch.
fn output_of(twin: &Twin, device: &Device, tokens: usize, inputs: &[&[f32]]) -> Vec<f32> {
    let (capacity, room) = (Capacity::ONE.with_tokens(tokens), &mut Room::default());
    twin.start(device, capacity, room).unwrap().advance(&[0], tokens, inputs).unwrap().remove(0)
}

/// Cuts the `inputs` into launches in every way, and holds the outputs to `expected`.
fn assert_every_split(
    twin: &Twin,
    device: &Device,
    inputs: &[f32],
    expected: &[f32],
    launch: impl Fn(&mut Rig<'_>, &[f32]) -> Result<Vec<Vec<f32>>, Error>,
) {
    let (capacity, room) = (Capacity::ONE.with_tokens(inputs.len()), &mut Room::default());
    let mut rig = twin.start(device, capacity, room).unwrap();
    for cuts in 0..1 << (inputs.len() - 1) {
        rig.reset(0).unwrap();
        let (mut start, mut outputs) = (0, Vec::new());
        for end in
            (1..=inputs.len()).filter(|&end| end == inputs.len() || cuts >> (end - 1) & 1 == 1)
        {
            outputs.extend(launch(&mut rig, &inputs[start..end]).unwrap().remove(0));
            start = end;
        }
        assert!(check(&outputs, expected, 1e-6).is_ok(), "{outputs:?}, cut at {cuts:b}");
    }
}

/// One channel, without an activation.
fn convolution(taps: &[f32]) -> Twin {
    let mut t = Twin::new();
    let (x, y, weights) = (t.input(1, F32), t.output(1, F32), t.taps(1, taps.to_vec()));
    let state = t.state(StateShape::convolution(1, taps.len()), 0.0..0.0);
    t.op(
        move |b, h| b.convolve(Convolution::new(h.get(weights)), h.get(state), h.get(x), h.get(y)),
        |_| (),
    );
    t
}

fn a_convolution_continues_through_every_split(device: &Device) {
    let (x, y) = ([1.0, 2.0, 3.0, 4.0, 5.0], [4.0, 11.0, 20.0, 30.0, 40.0]);
    let twin = convolution(&[1.0, 2.0, 3.0, 4.0]);
    assert_every_split(&twin, device, &x, &y, |rig, x| rig.advance(&[0], x.len(), &[x]));
}

fn a_huge_input_fails_at_once_and_stays_out_of_the_window(device: &Device) {
    let (twin, room) = (convolution(&[4.0, 0.5]), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE, room).unwrap();
    assert_eq!(rig.advance(&[0], 1, &[&[2.0]]), Ok(vec![vec![1.0]]));
    assert!(matches!(rig.advance(&[0], 1, &[&[1e38]]), Err(Error::NonFinite { .. })));
    assert_eq!(rig.advance(&[0], 1, &[&[2.0]]), Ok(vec![vec![9.0]]));
}

fn the_decay_gates_keep_their_formulas_and_their_tails(device: &Device) {
    let gate = |lower_bound: Option<f32>, g: f32| {
        let mut t = Twin::new();
        let (x, y, a_log) = (t.input(1, F32), t.output(1, F32), t.vector(vec![0.0]));
        t.op(
            move |b, h| {
                let gate = DecayGate::new(h.get(a_log));
                let gate = lower_bound.map_or(gate, |bound| gate.with_lower_bound(bound));
                b.decay_gate(gate, h.get(x), h.get(y));
            },
            |_| (),
        );
        output_of(&t, device, 1, &[&[g]])[0]
    };
    for (g, softplus) in [(100.0, 100.0), (-10.0, 4.539890e-5), (-20.0, 2.061154e-9), (-1e7, 0.0)] {
        check(&[-gate(None, g)], &[softplus], 1e-6).unwrap();
    }
    check(&[gate(None, 1.0).exp()], &[0.2689414], 1e-6).unwrap();
    check(&[gate(Some(-5.0), 1.0).exp()], &[0.0258539], 1e-5).unwrap();
}

/// Heads of one by one, with a scale of 1.
fn update(key_heads: usize, heads: usize) -> Twin {
    let mut t = Twin::new();
    let inputs = [key_heads, key_heads, heads, heads, heads].map(|width| t.input(width, F32));
    let (y, state) = (t.output(heads, F32), t.state(StateShape::delta_rule(heads, 1, 1), 0.0..0.0));
    t.op(
        move |b, h| {
            let [q, k, v, log_decay, beta] = inputs.map(|input| h.get(input));
            let operands = UpdateOperands::new(q, k, v, log_decay, beta);
            b.delta_update(DeltaUpdate::new(1.0), h.get(state), operands, h.get(y));
        },
        |_| (),
    );
    t
}

fn an_update_continues_through_every_split(device: &Device) {
    let (v, expected) = ([2.0, 4.0, 6.0, 8.0], [1.0, 2.25, 3.5625, 4.890625]);
    assert_every_split(&update(1, 1), device, &v, &expected, |rig, v| {
        let [ones, log_decay, beta] = &[1.0, LN_HALF, 0.5].map(|value| vec![value; v.len()]);
        rig.advance(&[0], v.len(), &[ones, ones, v, log_decay, beta])
    });
}

fn a_tiny_decay_is_never_inverted(device: &Device) {
    let [ones, v, log_decay, beta] = &[1.0, 2.0, 1e-12f32.ln(), 0.5].map(|value| [value; 64]);
    assert_eq!(output_of(&update(1, 1), device, 64, &[ones, ones, v, log_decay, beta]), ones);
}

fn a_slow_decay_keeps_forgetting(device: &Device) {
    let (twin, room) = (update(1, 1), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE.with_tokens(1000), room).unwrap();
    rig.restart(0, &[vec![1.0]]).unwrap();
    let [ones, log_decay, beta] = &[1.0, 0.999f32.ln(), 0.0].map(|value| [value; 1000]);
    rig.advance(&[0], 1000, &[ones, ones, ones, log_decay, beta]).unwrap();
    check(&rig.states(0).unwrap()[0], &[0.36770], 1e-4).unwrap();
}

fn value_heads_read_their_own_key_head(device: &Device) {
    let inputs: [&[f32]; 5] = [&[1.0, -1.0], &[1.0; 2], &[2.0; 4], &[LN_HALF; 4], &[0.5; 4]];
    assert_eq!(output_of(&update(2, 4), device, 1, &inputs), [1.0, 1.0, -1.0, -1.0]);
}

fn mamba2_clamps_its_time_step_and_reads_the_new_state(device: &Device) {
    let mut t = Twin::new();
    let (inputs, y) = ([4, 2, 2, 4].map(|width| t.input(width, F32)), t.output(4, F32));
    let [a_log, d] = [0.0, 10.0].map(|value| t.vector(vec![value; 4]));
    let state = t.state(StateShape::mamba2(4, 1, 1), 0.0..0.0);
    t.op(
        move |builder, h| {
            let step = Mamba2Step::new(h.get(a_log), h.get(d)).with_time_step_limit(0.5, 2.0);
            let [x, b, c, dt] = inputs.map(|input| h.get(input));
            builder.mamba2_step(step, h.get(state), Mamba2Operands::new(x, b, c, dt), h.get(y));
        },
        |_| (),
    );
    let inputs: [&[f32]; 4] = [&[1.0; 4], &[1.0, 3.0], &[1.0, -1.0], &[-9.0, 9.0, -9.0, 9.0]];
    assert_eq!(output_of(&t, device, 1, &inputs), [10.5, 12.0, 8.5, 4.0]);
}
