//! RMSNorm, the L2 norm and LayerNorm.

use deltastep::Dtype::{Bf16, F32};
use deltastep::{Device, L2Norm, LayerNorm, Linear, Norm, RmsNorm};
use deltastep_check::{Schedule, Storage, Twin};
use deltastep_reference::Rng;
use deltastep_tests::{assert_same_bits, test_on};

use super::{assert_fails, assert_near, mapped, once};

test_on!([cpu, gpu]:
    mamba2s_norm_gates_first_and_keeps_its_groups_apart,
    a_shift_adds_one_to_the_weight_once,
    the_l2_epsilon_stands_under_the_root,
    a_row_without_spread_gives_zeros,
    squares_that_overflow_fail_and_do_not_give_zeros,
    the_widest_group_is_normed_as_one,
    a_norm_has_the_bits_of_one_fused_into_a_linear_map,
);

const EPS: f32 = 1e-6;
const PLAIN: RmsNorm = RmsNorm::new(EPS);

fn mamba2s_norm_gates_first_and_keeps_its_groups_apart(device: &Device) {
    let mut t = Twin::new();
    let (x, z, y, r) = (t.input(4, F32), t.input(4, F32), t.output(4, F32), t.output(2, F32));
    t.op(
        move |b, h| {
            let norm = PLAIN.with_group(2).with_gate_before(h.get(z)).with_inverse_rms(h.get(r));
            b.rms_norm(norm, h.get(x), h.get(y));
        },
        |_| (),
    );
    let outputs = once(device, &t, &[&[3.0, 4.0, 30.0, 40.0], &[1.0, 2.0, 1.0, 2.0]]).unwrap();
    assert_near(&outputs[0], &[0.420_285, 1.350_319, 0.420_285, 1.350_319]);
    assert_near(&outputs[1], &[0.191_633_1, 0.019_163_31]);
}

fn a_shift_adds_one_to_the_weight_once(device: &Device) {
    for (norm, weight) in [(PLAIN.with_shift(), 0.25), (PLAIN, 1.25)] {
        let mut t = Twin::new();
        let (x, y, w) = (t.input(2, F32), t.output(2, F32), t.vector(vec![weight; 2]));
        t.op(move |b, h| b.rms_norm(norm.with_weight(h.get(w)), h.get(x), h.get(y)), |_| ());
        let output = once(device, &t, &[&[3.0, 4.0]]).unwrap().concat();
        assert_near(&output, &[1.060_66, std::f64::consts::SQRT_2]);
    }
}

fn the_l2_epsilon_stands_under_the_root(device: &Device) {
    let mut heads = [0.0; 256];
    heads[0] = 0.001;
    let output = mapped(device, &heads, |b, x, y| b.l2_norm(L2Norm::new(128), x, y)).unwrap();
    assert_near(&output[..1], &[std::f64::consts::FRAC_1_SQRT_2]);
    assert_eq!(output[1..], [0.0; 255]);
}

fn a_row_without_spread_gives_zeros(device: &Device) {
    assert_eq!(mapped(device, &[0.0; 3], |b, x, y| b.rms_norm(PLAIN, x, y)).unwrap(), [0.0; 3]);
    // The sums of such a row are rounded, and the root of so small an epsilon would show it.
    for width in [1, 7, 1001, 9001] {
        let row = vec![1234.567; width];
        let output = mapped(device, &row, |b, x, y| b.layer_norm(LayerNorm::new(1e-12), x, y));
        assert!(output.unwrap().iter().all(|&y| y == 0.0), "{width} wide");
    }
}

fn squares_that_overflow_fail_and_do_not_give_zeros(device: &Device) {
    for width in [2, 9001] {
        let mut row = vec![1.0; width];
        row[width - 1] = 1e20;
        assert_fails(mapped(device, &row, |b, x, y| b.rms_norm(PLAIN, x, y)));
        assert_fails(mapped(device, &row, move |b, x, y| b.l2_norm(L2Norm::new(width), x, y)));
        assert_fails(mapped(device, &row, |b, x, y| b.layer_norm(LayerNorm::new(EPS), x, y)));
    }
}

fn the_widest_group_is_normed_as_one(device: &Device) {
    let mut row = vec![0.0; 1 << 20];
    let last = row.len() - 1;
    (row[0], row[last]) = (3.0, -4.0);
    let output = mapped(device, &row, move |b, x, y| b.l2_norm(L2Norm::new(last + 1), x, y));
    let output = output.unwrap();
    assert_near(&[output[0], output[last]], &[0.6, -0.8]);
    assert!(output[1..last].iter().all(|&y| y == 0.0));
}

fn a_norm_has_the_bits_of_one_fused_into_a_linear_map(device: &Device) {
    for width in [96, 2560, 9216] {
        let (mut t, rng) = (Twin::new(), &mut Rng::new(5));
        let (x, normed) = (t.input(width, Bf16), t.scratch(width, F32));
        let (apart, fused) = (t.output(8, F32), t.output(8, F32));
        let weight = t.vector(rng.uniform(width, -0.5, 0.5));
        let matrix = t.matrix(8, width, Storage::Float(Bf16), rng);
        t.op(
            move |b, h| {
                let (map, weight) = (Linear::new(h.get(matrix)), h.get(weight));
                b.rms_norm(PLAIN.with_weight(weight).with_shift(), h.get(x), h.get(normed));
                b.linear(map, h.get(normed), h.get(apart));
                b.linear(
                    map.with_norm(Norm::new(weight, EPS).with_shift()),
                    h.get(x),
                    h.get(fused),
                );
            },
            |_| (),
        );
        let outputs = &t.run(device, &Schedule::new(3)).unwrap().sequences[0].outputs;
        assert_same_bits(&outputs[0], &outputs[1], width);
    }
}
