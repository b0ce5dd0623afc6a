//! Seeded matrices in every format.

use deltastep::{Dtype, Format, Matrix, MatrixData, MatrixShape};
use deltastep_reference::Rng;

use super::{Id, NAME, Twin, widened};
use crate::Values;

/// The relative L2 error that a quantised map must keep to against its dequantised weights.
const QUANTISED_TOLERANCE: f64 = 1e-3;

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// As floats.
    Float(Dtype),
    /// As scale·code + bias.
    Affine {
        /// Bits in a code.
        bits: usize,
        /// Inputs that share a scale and a bias.
        group: usize,
        /// The type of both.
        scale_dtype: Dtype,
    },
}

impl Twin {
    /// A random matrix that keeps values at about their size.
    pub fn matrix(
        &mut self,
        outputs: usize,
        inputs: usize,
        storage: Storage,
        rng: &mut Rng,
    ) -> Id<Matrix> {
        let shape = self.shape(outputs, inputs, storage);
        let (arrays, values) = Arrays::seeded(outputs, inputs, storage, self.matrix_gain, rng);
        self.weight(
            values,
            move |b| b.matrix(NAME, shape),
            move |load, matrix| load.matrix(matrix, arrays.data()),
        )
    }

    /// A stack of such matrices.
    pub fn experts(
        &mut self,
        experts: usize,
        outputs: usize,
        inputs: usize,
        storage: Storage,
        rng: &mut Rng,
    ) -> Id<Matrix> {
        let shape = self.shape(outputs, inputs, storage).with_experts(experts);
        let (stack, values): (Vec<_>, Vec<_>) = (0..experts)
            .map(|_| Arrays::seeded(outputs, inputs, storage, self.matrix_gain, rng))
            .unzip();
        self.weight(
            values.concat(),
            move |b| b.matrix(NAME, shape),
            move |load, matrix| {
                (0..).zip(&stack).try_for_each(|(e, arrays)| load.expert(matrix, e, arrays.data()))
            },
        )
    }

    /// Also makes room in the tolerance for the format.
    fn shape(&mut self, outputs: usize, inputs: usize, storage: Storage) -> MatrixShape {
        let format = match storage {
            Storage::Float(dtype) => Format::Float(dtype),
            Storage::Affine { bits, group, scale_dtype } => {
                self.loosen(QUANTISED_TOLERANCE);
                Format::affine(bits, group, scale_dtype)
            }
        };
        MatrixShape::new(outputs, inputs, format)
    }
}

/// A matrix as a checkpoint holds it.
enum Arrays {
    Float(Values),
    Affine { words: Vec<u32>, scales: Values, biases: Values },
}

impl Arrays {
    /// Also returns the weights that they stand for.
    fn seeded(
        outputs: usize,
        inputs: usize,
        storage: Storage,
        gain: f32,
        rng: &mut Rng,
    ) -> (Self, Vec<f64>) {
        let (len, size) = (outputs * inputs, gain * (3.0 / inputs as f32).sqrt());
        match storage {
            Storage::Float(dtype) => {
                let values = Values::new(&rng.uniform(len, -size, size), dtype);
                let weights = widened(&values.widened());
                (Self::Float(values), weights)
            }
            Storage::Affine { bits, group, scale_dtype } => {
                // A group runs from its bias to about minus that, so scales have both signs.
                let biases = rng.uniform(len / group, -2.0 * size, 2.0 * size);
                let spans = biases.iter().zip(rng.uniform(len / group, -2.5, -1.5));
                let steps = ((1 << bits) - 1) as f32;
                let scales: Vec<_> = spans.map(|(bias, span)| bias * span / steps).collect();
                let [scales, biases] = [scales, biases].map(|it| Values::new(&it, scale_dtype));

                let codes: Vec<_> = (0..len).map(|_| rng.below(1 << bits) as u32).collect();
                let [scale, bias] = [&scales, &biases].map(|it| widened(&it.widened()));
                let weight = |i: usize| scale[i / group] * f64::from(codes[i]) + bias[i / group];
                let words = bit_stream(&codes, bits);
                (Self::Affine { words, scales, biases }, (0..len).map(weight).collect())
            }
        }
    }

    fn data(&self) -> MatrixData<'_> {
        match self {
            Self::Float(values) => MatrixData::float(values),
            Self::Affine { words, scales, biases } => {
                MatrixData::affine(&words[..], scales, biases)
            }
        }
    }
}

/// Packs codes of `bits` bits, lowest bit first.
fn bit_stream(codes: &[u32], bits: usize) -> Vec<u32> {
    let mut words = vec![0; (codes.len() * bits).div_ceil(32)];
    for at in 0..codes.len() * bits {
        words[at / 32] |= (codes[at / bits] >> (at % bits) & 1) << (at % 32);
    }
    words
}
