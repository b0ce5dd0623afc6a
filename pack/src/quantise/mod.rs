//! Rounding weights to MLX's affine format.

use deltastep_image::Float;

use crate::rows;

/// The type of the scales and biases for weights that were stored as `source`.
pub(crate) fn scale_type(source: Float) -> Float {
    if source == Float::F16 { Float::F16 } else { Float::Bf16 }
}

/// Writes finite `values` over the zeros of `row`, as an affine row of the image.
pub(crate) fn row(values: &[f32], bits: u8, group: u8, float: Float, row: &mut [u8]) {
    let (bits, group) = (usize::from(bits), usize::from(group));
    let (codes, floats) = row.split_at_mut(values.len() * bits / 8);
    let (scales, biases) = floats.split_at_mut(floats.len() / 2);
    let top = ((1 << bits) - 1) as f32;
    for (index, values) in values.chunks(group).enumerate() {
        let store = |array: &mut [u8], value| {
            let mut value = [value];
            rows::narrow(float, &value, &mut array[2 * index..]);
            rows::widen(float, &array[2 * index..], &mut value);
            value[0]
        };
        let bias = store(biases, values.iter().copied().fold(f32::MAX, f32::min));
        let scale = store(scales, (values.iter().copied().fold(f32::MIN, f32::max) - bias) / top);
        for (at, value) in (index * group * bits..).step_by(bits).zip(values) {
            let code = ((value - bias) / scale).round().clamp(0.0, top) as u8;
            (0..bits)
                .for_each(|bit| codes[(at + bit) / 8] |= (code >> bit & 1) << ((at + bit) % 8));
        }
    }
}
