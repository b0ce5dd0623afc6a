//! Between a layout's bytes and f32.

use std::iter::zip;

use deltastep_image::{Float, Layout};
use half::{bf16, f16};

/// The values of whole rows of `columns`.
pub(crate) fn decode(layout: Layout, columns: u32, bytes: &[u8], values: &mut [f32]) {
    match layout {
        Layout::Bytes => zip(values, bytes).for_each(|(value, &byte)| *value = byte.into()),
        Layout::Float(float) => widen(float, bytes, values),
        Layout::Affine { bits, group, float } => {
            let [codes_bytes, ..] = layout.row_parts_bytes(columns);
            let mut floats = vec![0.0; 2 * (columns / u32::from(group)) as usize];
            let rows = bytes.chunks_exact(layout.row_bytes(columns) as usize);
            for (row, values) in zip(rows, values.chunks_exact_mut(columns as usize)) {
                let (codes, float_bytes) = row.split_at(codes_bytes as usize);
                widen(float, float_bytes, &mut floats);
                let (scales, biases) = floats.split_at(floats.len() / 2);
                dequantise(bits, codes, scales, biases, values);
            }
        }
    }
}

/// scale·code + bias, for groups of equal size.
pub(crate) fn dequantise(bits: u8, codes: &[u8], scales: &[f32], biases: &[f32], out: &mut [f32]) {
    let (bits, group) = (usize::from(bits), out.len() / scales.len());
    let groups = zip(codes.chunks_exact(group * bits / 8), out.chunks_exact_mut(group));
    for ((codes, values), (&scale, &bias)) in zip(groups, zip(scales, biases)) {
        // Eight codes fill whole bytes.
        for (codes, values) in zip(codes.chunks_exact(bits), values.as_chunks_mut::<8>().0) {
            let word = codes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            for (i, value) in values.iter_mut().enumerate() {
                *value = scale * f32::from((word >> (i * bits) & ((1 << bits) - 1)) as u8) + bias;
            }
        }
    }
}

/// The values of little-endian floats.
pub(crate) fn widen(float: Float, bytes: &[u8], values: &mut [f32]) {
    fn each<const N: usize>(bytes: &[u8], values: &mut [f32], read: impl Fn([u8; N]) -> f32) {
        zip(values, bytes.as_chunks().0).for_each(|(value, &bytes)| *value = read(bytes));
    }
    match float {
        Float::F32 => each(bytes, values, f32::from_le_bytes),
        Float::Bf16 => each(bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        Float::F16 => each(bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32()),
    }
}

/// Rounds to the nearest little-endian floats, ties to even.
pub(crate) fn narrow(float: Float, values: &[f32], bytes: &mut [u8]) {
    fn each<const N: usize>(values: &[f32], bytes: &mut [u8], write: impl Fn(f32) -> [u8; N]) {
        zip(bytes.as_chunks_mut().0, values).for_each(|(bytes, &value)| *bytes = write(value));
    }
    match float {
        Float::F32 => each(values, bytes, f32::to_le_bytes),
        Float::Bf16 => each(values, bytes, |value| bf16::from_f32(value).to_le_bytes()),
        Float::F16 => each(values, bytes, |value| f16::from_f32(value).to_le_bytes()),
    }
}

/// The place of the first NaN or infinity.
pub(crate) fn first_non_finite(values: &[f32]) -> Option<usize> {
    // A loop that cannot stop early is vectorised.
    let all_are_finite = values.iter().fold(true, |all, value| all & value.is_finite());
    if all_are_finite { None } else { values.iter().position(|value| !value.is_finite()) }
}
