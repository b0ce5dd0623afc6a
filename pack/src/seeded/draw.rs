//! Random weights.
//!
//! Every layer starts with a norm, every decay is below 1, and a matrix keeps the magnitude of its
//! input. So activations are bounded, however many tokens pass.

use std::iter::zip;
use std::ops::Range;

use deltastep_image::{Class, Float, Layout, Need, Role};
use deltastep_reference::Rng;

use crate::rows;
use crate::weights::Weights;

/// The weights of one tensor. Each row has a generator of its own, so they can be drawn in any order.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub need: Need,
    /// Tells the tensors of an image apart.
    pub seed: u32,
}

impl Draw {
    /// Quantised weights are drawn as codes, which is far quicker than rounding floats.
    pub fn weights(self, name: &str, layout: Layout) -> Weights {
        let shape = self.need.shape;
        Weights::new(name, (shape.all_rows(), shape.columns), layout, move |rows, bytes| {
            let mut values = vec![0.0; shape.columns as usize];
            for (number, row) in zip(rows, bytes.chunks_mut(layout.row_bytes(shape.columns) as _)) {
                let mut rng = Rng::new(Rng::new(u64::from(self.seed) << 32 | number).next_u64());
                match layout {
                    Layout::Affine { bits, float, .. } => {
                        let [codes_bytes, ..] = layout.row_parts_bytes(shape.columns);
                        let (codes, floats) = row.split_at_mut(codes_bytes as usize);
                        fill_bytes(&mut rng, codes);
                        self.fill_grids(&mut rng, bits, float, floats);
                    }
                    Layout::Float(float) => {
                        fill_values(&mut rng, self.range(), &mut values);
                        rows::narrow(float, &values, row);
                    }
                    Layout::Bytes => fill_bytes(&mut rng, row),
                }
            }
            Ok(())
        })
    }

    fn range(self) -> Range<f32> {
        match self.need.role {
            Role::ALog => -2.0..1.0,
            Role::DtBias => -5.0..-1.0,
            Role::Conv => -0.5..0.5,
            // Small beside the scores, so that the experts stay evenly used.
            Role::ScoreBias => -0.01..0.01,
            _ if self.need.class == Class::Matrix => {
                let bound = (3.0 / self.need.shape.columns as f32).sqrt();
                -bound..bound
            }
            // A norm's weight, which is sound with 1 added or without.
            _ => 0.4..0.6,
        }
    }

    /// Scales and then biases, for grids that are centred on zero and span about the range.
    fn fill_grids(self, rng: &mut Rng, bits: u8, float: Float, bytes: &mut [u8]) {
        let mut values = vec![0.0; bytes.len() / float.bytes() as usize];
        let (scales, biases) = values.split_at_mut(bytes.len() / 2 / float.bytes() as usize);
        let (least, top) = (self.range().start, f32::from(u8::MAX >> (8 - bits)));
        fill_values(rng, 1.1 * least..0.8 * least, biases);
        zip(scales, biases).for_each(|(scale, bias)| *scale = -2.0 * *bias / top);
        rows::narrow(float, &values, bytes);
    }
}

fn fill_bytes(rng: &mut Rng, bytes: &mut [u8]) {
    // Rows of codes are whole words.
    bytes.as_chunks_mut().0.fill_with(|| (rng.next_u64() as u32).to_le_bytes());
}

/// Evenly spread, with 16 random bits each.
fn fill_values(rng: &mut Rng, range: Range<f32>, values: &mut [f32]) {
    let step = (range.end - range.start) / f32::from(u16::MAX);
    for values in values.chunks_mut(4) {
        let bits = rng.next_u64();
        for (i, value) in values.iter_mut().enumerate() {
            *value = range.start + step * f32::from((bits >> (16 * i)) as u16);
        }
    }
}
