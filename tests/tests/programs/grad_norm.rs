//! The backward pass of gated RMSNorm.

use deltastep::Dtype::F32;
use deltastep::{Buffer, Builder, Capacity, Device, Gate, RmsNorm, RmsNormGradients};
use deltastep_check::{Room, Schedule, Twin};
use deltastep_reference::{Rng, check, delta, rows, slopes};
use deltastep_tests::{assert_same_bits, test_on};

use crate::rows::mistakes::{NORM, Parts, assert_refused};
use crate::rows::{assert_fails, once};

test_on!([cpu, gpu]:
    the_gradients_agree_with_finite_differences,
    gradients_have_the_same_bits_in_the_place_of_inputs,
    a_gate_that_is_wide_open_keeps_its_slope,
    a_weights_gradient_that_overflows_in_the_sum_fails,
);

const EPS: f32 = 0.125;

/// From x, z and the output's gradient to the gradients of x, z and the weight.
fn backward(norm: RmsNorm, gate: Gate, width: usize, weight: &[f32]) -> Twin {
    let mut t = Twin::new();
    let [x, z, e] = [(); 3].map(|()| t.input(width, F32));
    let [dx, dz] = [(); 2].map(|()| t.output(width, F32));
    let (w, dw) = (t.vector(weight.to_vec()), t.slot_output(weight.len(), F32));
    t.op(
        move |b, h| {
            let norm = norm.with_weight(h.get(w)).with_gate(gate, h.get(z));
            let gradients = RmsNormGradients::new(h.get(dx)).with_z(h.get(dz));
            b.rms_norm_backward(norm, h.get(x), h.get(e), gradients.with_weight(h.get(dw)));
        },
        |_| (),
    );
    t
}

fn the_gradients_agree_with_finite_differences(device: &Device) {
    const TOKENS: usize = 3;
    const GROUP: usize = 10;
    const WIDTH: usize = 2 * GROUP;
    let widened = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
    let rng = &mut Rng::new(8);
    for (gate, exact_gate) in
        [(Gate::Sigmoid, delta::Gate::Sigmoid), (Gate::Silu, delta::Gate::Silu)]
    {
        for weights in [GROUP, WIDTH] {
            let [x, z, e] = [(); 3].map(|()| rng.uniform(TOKENS * WIDTH, -3.0, 3.0));
            let weight = rng.uniform(weights, -1.0, 1.0);
            let twin =
                backward(RmsNorm::new(EPS).with_group(GROUP).with_shift(), gate, WIDTH, &weight);
            let room = &mut Room::default();
            let mut rig = twin.start(device, Capacity::ONE.with_tokens(TOKENS), room).unwrap();
            let gradients = rig.advance(&[0], TOKENS, &[&x, &z, &e]).unwrap();

            let [x, z, e, weight] = [x, z, e, weight].map(|values| widened(&values));
            let loss = |x: &[f64], z: &[f64], weight: &[f64]| -> f64 {
                let (weight, plain) = (weight.to_vec(), rows::RmsNorm::plain(GROUP, EPS.into()));
                let norm = rows::RmsNorm { weight, shift: 1.0, gate: exact_gate, ..plain };
                norm.forward(x, z).output.iter().zip(&e).map(|(y, e)| y * e).sum()
            };
            check(&gradients[0], &slopes(&x, |x| loss(x, &z, &weight)), 1e-5).unwrap();
            check(&gradients[1], &slopes(&z, |z| loss(&x, z, &weight)), 1e-5).unwrap();
            check(&gradients[2], &slopes(&weight, |weight| loss(&x, &z, weight)), 1e-5).unwrap();
        }
    }
}

fn gradients_have_the_same_bits_in_the_place_of_inputs(device: &Device) {
    for (width, group) in [(300, 300), (300, 100), (8200, 8200)] {
        let mut t = Twin::new();
        let inputs = [(); 3].map(|()| t.input(width, F32));
        let outputs = [(); 4].map(|()| t.output(width, F32));
        let weight = t.vector(vec![0.75; group]);
        t.op(
            move |b, h| {
                let [x, z, e] = inputs.map(|it| h.get(it));
                let [dx, dz, first, second] = outputs.map(|it| h.get(it));
                let norm = NORM.with_group(group).with_weight(h.get(weight));
                let gated = |z| norm.with_gate(Gate::Silu, z);
                b.rms_norm_backward(gated(z), x, e, RmsNormGradients::new(dx).with_z(dz));
                b.copy(z, first);
                b.copy(e, second);
                let crosswise = RmsNormGradients::new(first).with_z(second);
                b.rms_norm_backward(gated(first), x, second, crosswise);
            },
            |_| (),
        );
        let outputs = &t.run(device, &Schedule::new(2)).unwrap().sequences[0].outputs;
        assert_same_bits(&outputs[2..].concat(), &outputs[..2].concat(), group);
    }
}

fn a_gate_that_is_wide_open_keeps_its_slope(device: &Device) {
    // Here x·r is 1, and σ(30) is 1 in f32 too.
    let twin = backward(NORM, Gate::Sigmoid, 1, &[1.0]);
    let gradients = once(device, &twin, &[&[1024.0], &[30.0], &[1.0]]).unwrap();
    check(&gradients[1], &[(-30.0f64).exp()], 1e-6).unwrap();
}

fn a_weights_gradient_that_overflows_in_the_sum_fails(device: &Device) {
    let twin = backward(NORM.with_group(1), Gate::Sigmoid, 2, &[1e-30]);
    let with = |e: [f32; 2]| once(device, &twin, &[&[1024.0; 2], &[30.0; 2], &e]);
    assert_eq!(with([2e38, -2e38]).unwrap()[2], [0.0]);
    assert_fails(with([2e38, 2e38]));
}

#[test]
fn a_mistake_names_the_op() {
    fn add(b: &mut Builder<'_>, p: Parts, norm: RmsNorm, [dz, dw]: [Option<Buffer>; 2]) {
        let gradients = RmsNormGradients::new(p.y);
        let gradients = dz.map_or(gradients, |dz| gradients.with_z(dz));
        let gradients = dw.map_or(gradients, |dw| gradients.with_weight(dw));
        b.rms_norm_backward(norm, p.x, p.x, gradients);
    }
    assert_refused(
        "rms_norm_backward",
        &[
            (
                |b, p| add(b, p, NORM.with_gate_before(p.x), [None; 2]),
                "the gate must be after the norm",
            ),
            (
                |b, p| add(b, p, NORM.with_inverse_rms(p.y), [None; 2]),
                "`inverse_rms` must be left to the forward pass",
            ),
            (|b, p| add(b, p, NORM, [Some(p.y), None]), "z's gradient must be given with a gate"),
            (
                |b, p| add(b, p, NORM, [None, Some(p.y)]),
                "the weight's gradient must be given with a weight",
            ),
            (
                |b, p| add(b, p, NORM.with_weight(p.w), [None, Some(p.y)]),
                "the weight's gradient must be a slot output",
            ),
            (
                |b, p| add(b, p, NORM.with_gate(Gate::Silu, p.x), [Some(p.y), None]),
                "`z's gradient` overlaps `x's gradient`",
            ),
        ],
    );
}
