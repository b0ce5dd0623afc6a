use std::iter::zip;

use deltastep_image::{Float, Layout};
use deltastep_reference::Rng;
use deltastep_reference::affine::Affine;
use half::{bf16, f16};

use crate::rows;

const BITS: [u8; 6] = [2, 3, 4, 5, 6, 8];
const GROUPS: [u8; 3] = [32, 64, 128];
const FLOATS: [Float; 2] = [Float::Bf16, Float::F16];

/// Bell-shaped with heavy tails, like trained weights.
fn weights(len: usize) -> Vec<f32> {
    let draws = Rng::new(1).uniform(4 * len, -1.0, 1.0);
    let weight = |&[a, b, c, size]: &[f32; 4]| 0.03 * (a + b + c) / (1.5 + size);
    draws.as_chunks().0.iter().map(weight).collect()
}

fn quantised(weights: &[f32], bits: u8, group: u8, float: Float) -> Vec<u8> {
    let row_bytes = Layout::Affine { bits, group, float }.row_bytes(weights.len() as u32);
    let mut row = vec![0xa5; row_bytes as usize];
    super::row(weights, bits, group, float, &mut row);
    row
}

/// What the f64 reference reads in the row that these weights become.
fn restored(weights: &[f32], bits: u8, group: u8, float: Float) -> Vec<f64> {
    let row = quantised(weights, bits, group, float);
    let (bits, group) = (usize::from(bits), usize::from(group));
    let (codes, float_bytes) = row.split_at(weights.len() * bits / 8);
    let codes = codes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let mut scales = vec![0.0; float_bytes.len() / 2];
    rows::widen(float, float_bytes, &mut scales);
    let biases = scales.split_off(scales.len() / 2);
    Affine { bits, group, codes, scales, biases }.dequantize()
}

fn min_max(weights: &[f32], bits: u8, group: u8, float: Float) -> Vec<f64> {
    let narrow = |value| match float {
        Float::F16 => f16::from_f32(value).to_f32(),
        _ => bf16::from_f32(value).to_f32(),
    };
    Affine::quantize(weights, bits.into(), group.into(), narrow).dequantize()
}

fn error(weights: &[f32], restored: &[f64]) -> f64 {
    zip(weights, restored).map(|(&it, back)| (f64::from(it) - back).powi(2)).sum::<f64>().sqrt()
}

fn formats() -> impl Iterator<Item = (u8, u8, Float)> {
    let with_floats = |bits, group| FLOATS.map(|float| (bits, group, float));
    BITS.into_iter().flat_map(move |bits| GROUPS.map(|group| with_floats(bits, group))).flatten()
}

#[test]
fn it_beats_min_max_rounding_in_every_format() {
    let weights = weights(8192);
    for (bits, group, float) in formats() {
        let ours = error(&weights, &restored(&weights, bits, group, float));
        let share = ours / error(&weights, &min_max(&weights, bits, group, float));
        let most = if bits <= 4 { 0.94 } else { 0.985 };
        assert!(share < most, "{bits} bits in {group} with {float}: {share} of the error");
    }
}

#[test]
fn no_group_is_worse_than_under_min_max_rounding() {
    let centred = weights(1024);
    let shifted = centred.iter().map(|weight| weight + 3.0).collect();
    let spiked = zip(&centred, 0..).map(|(&it, i)| if i % 50 == 7 { -40.0 } else { it }).collect();
    let tiny = centred.iter().map(|weight| weight * 1e-4).collect();
    for weights in [centred, shifted, spiked, tiny] {
        for (bits, group, float) in formats() {
            for weights in weights.chunks(group.into()) {
                let ours = error(weights, &restored(weights, bits, group, float));
                let plain = error(weights, &min_max(weights, bits, group, float));
                // The search sums in f32.
                assert!(ours <= plain * 1.0001, "{bits} in {group}, {float}: {ours} > {plain}");
            }
        }
    }
}

#[test]
fn weights_that_lie_on_a_grid_come_back_exactly() {
    for (bits, group, float) in formats() {
        let top = (1 << bits) - 1;
        let code = |i: usize| if i.is_multiple_of(8) { top } else { (i % 8 - 1) * 37 % top };
        let on_grid: Vec<f32> = (0..256).map(|i| 0.125 * code(i) as f32 - 1.5).collect();
        for weights in [on_grid, vec![0.0; 256], vec![-0.75; 256]] {
            assert_eq!(error(&weights, &restored(&weights, bits, group, float)), 0.0);
        }
    }
}

#[test]
fn weights_whose_squares_leave_f32_are_still_rounded_well() {
    for size in [1e-30, 1e30] {
        let weights: Vec<f32> = weights(256).iter().map(|weight| weight * size).collect();
        let error_of = |restored: &[f64]| error(&weights, restored);
        assert!(error_of(&restored(&weights, 8, 64, Float::Bf16)) < 0.02 * error_of(&[0.0; 256]));
    }
}

/// The same source must give an image of the same identity on any machine.
#[test]
fn the_bytes_are_the_same_everywhere() {
    let weights = weights(2048);
    let bytes = formats().flat_map(|(bits, group, float)| quantised(&weights, bits, group, float));
    let hash = bytes.fold(0u64, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()));
    assert_eq!(hash, 6_150_284_362_395_891_381);
}
