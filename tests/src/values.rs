//! Owned tensors of any element type, and their comparison.

use std::fmt::Debug;

use deltastep::{Dtype, Tensor, TensorMut, bf16, f16};

/// Every element type.
pub const DTYPES: [Dtype; 3] = [Dtype::F32, Dtype::Bf16, Dtype::F16];

/// What outputs hold before a step. No arithmetic makes this NaN, and all three types keep its
/// bits.
pub const POISON: f32 = f32::from_bits(0xffd5_0000);

/// The elements of a tensor.
#[derive(Clone, Debug)]
pub enum Values {
    /// As f32.
    F32(Vec<f32>),
    /// As bf16.
    Bf16(Vec<bf16>),
    /// As f16.
    F16(Vec<f16>),
}

/// Evaluates `$body` on the vector, whatever its type.
macro_rules! each {
    ($values:expr, $vector:ident => $body:expr) => {
        match $values {
            Values::F32($vector) => $body,
            Values::Bf16($vector) => $body,
            Values::F16($vector) => $body,
        }
    };
}

impl Values {
    /// Rounds to nearest even, by code that the kernels do not share.
    pub fn new(values: &[f32], dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Self::F32(values.to_vec()),
            Dtype::Bf16 => Self::Bf16(values.iter().copied().map(bf16::from_f32).collect()),
            Dtype::F16 => Self::F16(values.iter().copied().map(f16::from_f32_const).collect()),
            _ => panic!("the tests do not know {dtype:?}"),
        }
    }

    /// `len` times [`POISON`].
    pub fn poisoned(len: usize, dtype: Dtype) -> Self {
        Self::new(&vec![POISON; len], dtype)
    }

    /// The elements as f32, which is exact.
    pub fn widened(&self) -> Vec<f32> {
        match self {
            Self::F32(values) => values.clone(),
            Self::Bf16(values) => values.iter().copied().map(f32::from).collect(),
            Self::F16(values) => values.iter().copied().map(f32::from).collect(),
        }
    }

    /// The element type.
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::F32(_) => Dtype::F32,
            Self::Bf16(_) => Dtype::Bf16,
            Self::F16(_) => Dtype::F16,
        }
    }

    /// The elements as they lie in memory.
    pub fn bytes(&self) -> &[u8] {
        each!(self, values => bytemuck::cast_slice(values))
    }

    /// The same, to write to.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        each!(self, values => bytemuck::cast_slice_mut(values))
    }
}

impl<'a> From<&'a Values> for Tensor<'a> {
    fn from(values: &'a Values) -> Self {
        each!(values, values => values.as_slice().into())
    }
}

impl<'a> From<&'a mut Values> for TensorMut<'a> {
    fn from(values: &'a mut Values) -> Self {
        each!(values, values => values.as_mut_slice().into())
    }
}

/// Panics at the first element that differs in any bit.
#[track_caller]
pub fn assert_same_bits(actual: &[f32], expected: &[f32], context: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "lengths differ: {context:?}");
    let differs = |&i: &usize| actual[i].to_bits() != expected[i].to_bits();
    if let Some(first) = (0..actual.len()).find(differs) {
        let (count, len) = ((0..actual.len()).filter(differs).count(), actual.len());
        let (actual, expected) = (actual[first], expected[first]);
        panic!(
            "{count} of {len} elements differ; element {first} is {actual:e} ({:#010x}) and not \
             {expected:e} ({:#010x}): {context:?}",
            actual.to_bits(),
            expected.to_bits(),
        );
    }
}

/// Panics if an element has been written.
#[track_caller]
pub fn assert_poisoned(values: &[f32], context: impl Debug) {
    assert_same_bits(values, &vec![POISON; values.len()], context);
}
