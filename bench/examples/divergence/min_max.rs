//! The baseline: an image in which each group's codes run evenly from its least weight to its
//! greatest. It shares no code with the quantiser.

use std::fs::File;
use std::iter::zip;
use std::path::Path;

use deltastep::{bf16, f16};
use deltastep_image::{Float, Image, Layout, Tensor, Writer};
use deltastep_reference::affine::Affine;

use crate::Result;

/// Writes a copy of `quantised` whose affine tensors are those of `exact`, in f32, rounded anew.
pub fn write(exact: &Path, quantised: &Path, copy: &Path) -> Result<()> {
    let (exact, quantised) = (open(exact)?, open(quantised)?);
    let mut writer = Writer::new(File::create(copy)?, *quantised.about())?;
    for (original, record) in zip(exact.records(), quantised.records()) {
        let (original, record) = (original?, record?);
        writer.layer(&record.name, record.layer, &record.inputs)?;
        for (original, tensor) in zip(&original.tensors, &record.tensors) {
            let bytes = match tensor.layout {
                Layout::Affine { bits, group, float } => {
                    let floats = read(&exact, original)?;
                    let rows = floats.chunks(original.row_bytes() as usize);
                    rows.flat_map(|row| round(row, bits.into(), group.into(), float)).collect()
                }
                _ => read(&quantised, tensor)?,
            };
            writer.tensor(tensor.role, tensor.layout, &bytes)?;
        }
    }
    writer.finish()?;
    Ok(())
}

fn round(row: &[u8], bits: usize, group: usize, float: Float) -> Vec<u8> {
    let narrow = |value| match float {
        Float::F16 => (f16::from_f32(value).to_f32(), f16::from_f32(value).to_le_bytes()),
        _ => (bf16::from_f32(value).to_f32(), bf16::from_f32(value).to_le_bytes()),
    };
    let weights: Vec<_> = row.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let affine = Affine::quantize(&weights, bits, group, |value| narrow(value).0);
    let floats = affine.scales.into_iter().chain(affine.biases).flat_map(|value| narrow(value).1);
    affine.codes.into_iter().flat_map(u32::to_le_bytes).chain(floats).collect()
}

fn open(path: &Path) -> Result<Image<File>> {
    Ok(Image::open(File::open(path)?, &mut vec![0; 1 << 20])?)
}

fn read(image: &Image<File>, tensor: &Tensor) -> Result<Vec<u8>> {
    let mut bytes = vec![0; tensor.bytes() as usize];
    image.read(tensor, 0, &mut bytes)?;
    Ok(bytes)
}
