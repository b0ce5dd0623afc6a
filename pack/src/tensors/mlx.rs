//! MLX's three arrays as one matrix.

use std::iter::zip;
use std::ops::Range;

use deltastep_image::{Float, Layout};
use safetensors::Dtype;

use super::{Stored, check_shape, foreign};
use crate::error::{Result, refuse};
use crate::rows;
use crate::weights::Weights;

/// The matrices of `shape` that codes, scales and biases stand for. The sizes of the arrays tell the
/// bits and the group, so each matrix may have its own.
pub(super) fn weights(arrays: [&Stored; 3], shape: &[u32], size: (u64, u32)) -> Result<Weights> {
    let [codes, scales, biases] = arrays;
    let (name, columns) = (&codes.name, size.1 as usize);
    if codes.dtype != Dtype::U32 {
        let method = foreign::quantised("such quantised");
        refuse!(
            "the tensor `{name}` has scales, but is {} and not MLX's U32: {method}",
            codes.dtype
        );
    }
    let width = |array: &Stored| array.shape.last().copied().unwrap_or(0);
    let bits =
        [2, 3, 4, 5, 6, 8].into_iter().find(|&b| columns * usize::from(b) / 32 == width(codes));
    let group =
        [32, 64, 128].into_iter().find(|&g| width(scales).checked_mul(g.into()) == Some(columns));
    let (Some(bits), Some(group)) = (bits, group) else {
        refuse!(
            "the quantised tensor `{name}` has the shape {:?} and scales of {:?}, which is not \
             {shape:?} at 2, 3, 4, 5, 6 or 8 bits in groups of 32, 64 or 128; check that the \
             settings belong to these weights",
            codes.shape,
            scales.shape,
        );
    };
    for (array, width) in [(codes, width(codes)), (scales, width(scales)), (biases, width(scales))]
    {
        check_shape(array, &[&shape[..shape.len() - 1], &[width as u32]].concat())?;
    }
    let float = scales.float()?;
    if biases.dtype != scales.dtype {
        refuse!("the scales and the biases of `{name}` differ in type; convert the model again");
    }

    let layout = Layout::Affine { bits, group, float };
    let (arrays, parts_bytes) = (arrays.map(Stored::clone), layout.row_parts_bytes(size.1));
    let read = move |rows, bytes: &mut [u8]| interleave(&arrays, parts_bytes, rows, bytes);
    if float != Float::F32 {
        return Ok(Weights::new(name, size, layout, read));
    }
    // An image has 16-bit scales, and narrowing these would be a second rounding.
    let mut weights = Weights::computed(name, size, float, move |rows, values| {
        let mut bytes = vec![0; ((rows.end - rows.start) * layout.row_bytes(size.1)) as usize];
        read(rows, &mut bytes)?;
        rows::decode(layout, size.1, &bytes, values);
        Ok(())
    });
    weights.was_quantised = true;
    Ok(weights)
}

/// Lays out each row as its part of each array in turn.
fn interleave(
    arrays: &[Stored; 3],
    parts_bytes: [u64; 3],
    rows: Range<u64>,
    out: &mut [u8],
) -> Result<()> {
    let (row_bytes, mut at) = (parts_bytes.iter().sum::<u64>() as usize, 0);
    for (array, part_bytes) in zip(arrays, parts_bytes) {
        let mut parts = vec![0; ((rows.end - rows.start) * part_bytes) as usize];
        array.read(rows.start * part_bytes, &mut parts)?;
        for (row, part) in zip(out.chunks_mut(row_bytes), parts.chunks(part_bytes as usize)) {
            row[at..][..part.len()].copy_from_slice(part);
        }
        at += part_bytes as usize;
    }
    Ok(())
}
