//! A step's shape and weights as a recording holds them.

use super::{DeltaShape, DeltaWeights, Gate};
use crate::bytes::{Fields, Pen};
use crate::state::Fingerprint;
use crate::{Dtype, Tensor};

const GATES: [Gate; 3] = [Gate::None, Gate::Sigmoid, Gate::Silu];

impl DeltaShape {
    pub(crate) const WORDS: usize = 10;

    /// It has been checked, so zero can stand for no convolution and no lower bound.
    pub(crate) fn words(&self) -> [u32; Self::WORDS] {
        [
            self.decay_per_head.into(),
            self.key_heads() as u32,
            self.value_heads() as u32,
            self.key_dim() as u32,
            self.value_dim() as u32,
            self.taps() as u32,
            self.lower_bound.map_or(0, f32::to_bits),
            GATES.iter().take_while(|&&gate| gate != self.gate()).count() as u32,
            self.negative_eigenvalues.into(),
            self.norm_eps.to_bits(),
        ]
    }

    pub(crate) fn from_words(words: [u32; Self::WORDS]) -> Option<Self> {
        let [per_head, key_heads, heads, key_dim, value_dim, taps, bound, gate, negative, eps] =
            words;
        let shape = Self::kda(heads as usize, key_dim as usize)
            .with_key_heads(key_heads as usize)
            .with_value_dim(value_dim as usize)
            .with_gate(*GATES.get(gate as usize)?)
            .with_norm_eps(f32::from_bits(eps));
        let mut shape =
            if taps == 0 { shape.without_convolution() } else { shape.with_taps(taps as usize) };
        shape.lower_bound = (bound != 0).then_some(f32::from_bits(bound));
        (shape.decay_per_head, shape.negative_eigenvalues) = (per_head != 0, negative != 0);
        shape.check().ok().map(|()| shape)
    }
}

impl<'a> DeltaWeights<'a> {
    pub(crate) const fn most_recorded_bytes(shape: &DeltaShape) -> u64 {
        let convolution = shape.channels() * (shape.taps() + 1);
        let floats = shape.value_heads()
            + shape.value_dim()
            + convolution
            + shape.decay_len()
            + shape.value_len();
        4 * (7 + floats as u64)
    }

    pub(crate) fn add_to(&self, fingerprint: &mut Fingerprint, shape: &DeltaShape) {
        fingerprint.add_words(shape.words().into_iter().chain([self.shifts_norm.into()]));
        self.tensors().into_iter().for_each(|tensor| fingerprint.add(tensor));
    }

    /// The norm's shift, and then each tensor's length and its values as f32.
    pub(crate) fn record(&self, pen: &mut Pen<'_>) {
        pen.u32(self.shifts_norm.into());
        for tensor in self.tensors() {
            pen.u32(tensor.len() as u32);
            (0..tensor.len()).for_each(|index| _ = pen.u32(tensor.get(index).to_bits()));
        }
    }

    pub(crate) fn recorded(fields: &mut Fields<'a>) -> Option<Self> {
        let shifts_norm = fields.u32()? != 0;
        let mut next = || {
            let bytes = 4 * u64::from(fields.u32()?);
            Some(Tensor { bytes: fields.bytes(bytes)?, dtype: Dtype::F32 })
        };
        let (a_log, norm_weight) = (next()?, next()?);
        let [conv_weight, conv_bias, dt_bias, gate_bias] =
            [next()?, next()?, next()?, next()?].map(|tensor| (tensor.len() > 0).then_some(tensor));
        Some(Self { a_log, norm_weight, conv_weight, conv_bias, dt_bias, gate_bias, shifts_norm })
    }

    fn tensors(&self) -> [Tensor<'a>; 6] {
        let Self { a_log, norm_weight, conv_weight, conv_bias, dt_bias, gate_bias, .. } = *self;
        [Some(a_log), Some(norm_weight), conv_weight, conv_bias, dt_bias, gate_bias]
            .map(|it| it.unwrap_or(Tensor::EMPTY))
    }
}
