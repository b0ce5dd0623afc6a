use std::iter::zip;

use deltastep_image::{Float, Layout};
use deltastep_reference::Rng;
use deltastep_reference::affine::Affine;
use half::{bf16, f16};

use super::importance::from_factors;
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

fn quantised(weights: &[f32], importance: &[f32], format: (u8, u8, Float)) -> Vec<u8> {
    let (bits, group, float) = format;
    let row_bytes = Layout::Affine { bits, group, float }.row_bytes(weights.len() as u32);
    let mut row = vec![0xa5; row_bytes as usize];
    super::row(weights, importance, format, &mut row);
    row
}

/// Every sixteenth column's input is three times the others'.
fn uneven(len: usize) -> Vec<f32> {
    let factors: Vec<_> = (0..len).map(|i| if i % 16 == 5 { -3.0 } else { 1.0 }).collect();
    from_factors(&factors).unwrap()
}

fn restored(weights: &[f32], bits: u8, group: u8, float: Float) -> Vec<f64> {
    restored_with(weights, &vec![1.0; weights.len()], (bits, group, float))
}

/// What the f64 reference reads in the row that these weights become.
fn restored_with(weights: &[f32], importance: &[f32], format: (u8, u8, Float)) -> Vec<f64> {
    let (row, (bits, group, float)) = (quantised(weights, importance, format), format);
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
                let plain = error(weights, &min_max(weights, bits, group, float));
                for importance in [vec![1.0; weights.len()], uneven(weights.len())] {
                    let ours = restored_with(weights, &importance, (bits, group, float));
                    let ours = error(weights, &ours);
                    // The search sums in f32.
                    assert!(ours <= plain * 1.0001, "{bits} in {group}, {float}: {ours} > {plain}");
                }
            }
        }
    }
}

#[test]
fn the_columns_that_matter_are_rounded_best() {
    let (weights, importance) = (weights(8192), uneven(8192));
    let error_of_those = |restored: Vec<f64>| {
        let those = zip(&weights, restored).skip(5).step_by(16);
        let (weights, restored): (Vec<f32>, Vec<f64>) = those.unzip();
        error(&weights, &restored)
    };
    for format @ (bits, group, float) in formats() {
        let share = error_of_those(restored_with(&weights, &importance, format))
            / error_of_those(restored(&weights, bits, group, float));
        assert!(share < 0.95, "{bits} bits in {group} with {float}: {share} of the error");
    }
}

#[test]
fn any_finite_norm_gives_importances_that_sum_safely() {
    assert_eq!(from_factors(&[0.0, 0.0]), None);
    for extreme in [f32::MAX, f32::MIN, f32::from_bits(1)] {
        assert_eq!(from_factors(&[extreme.into(), 0.0]), Some(vec![2.02, 0.02]));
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
    let hashes = [vec![1.0; 2048], uneven(2048)].map(|importance| {
        let bytes = formats().flat_map(|format| quantised(&weights, &importance, format));
        bytes.fold(0u64, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()))
    });
    assert_eq!(hashes, [6_150_284_362_395_891_381, 3_742_597_035_345_356_870]);
}
