//! An owned tensor whose element type is chosen at run time.

use std::ops::Range;

use deltastep::{Dtype, Tensor, TensorMut, bf16, f16};

use crate::failure::Failure;
use crate::memory;

/// A flat tensor.
#[derive(Debug, PartialEq)]
pub enum Values {
    F32(Vec<f32>),
    Bf16(Vec<bf16>),
    F16(Vec<f16>),
}

/// Evaluates `$body` with `$elements` bound to the vector inside, whatever its type.
macro_rules! with_elements {
    ($values:expr, $elements:ident => $body:expr) => {
        match $values {
            Values::F32($elements) => $body,
            Values::Bf16($elements) => $body,
            Values::F16($elements) => $body,
        }
    };
}

impl Values {
    /// No elements yet, and room for `len`.
    pub fn with_capacity(dtype: Dtype, len: usize) -> Result<Self, Failure> {
        match dtype {
            Dtype::F32 => memory::reserve(len).map(Self::F32),
            Dtype::Bf16 => memory::reserve(len).map(Self::Bf16),
            Dtype::F16 => memory::reserve(len).map(Self::F16),
            _ => Err(Failure::Input(format!("this command cannot hold {dtype:?} values"))),
        }
    }

    /// `values`, rounded to `dtype`.
    pub fn rounded(dtype: Dtype, values: &[f32]) -> Result<Self, Failure> {
        let mut rounded = Self::with_capacity(dtype, values.len())?;
        rounded.extend(values.iter().copied());
        Ok(rounded)
    }

    /// `len` NaNs: an output in which any element that is never written shows.
    pub fn poisoned(dtype: Dtype, len: usize) -> Result<Self, Failure> {
        let mut poisoned = Self::with_capacity(dtype, len)?;
        poisoned.extend(std::iter::repeat_n(f32::NAN, len));
        Ok(poisoned)
    }

    /// Appends `values`, rounded to this tensor's type.
    pub fn extend(&mut self, values: impl Iterator<Item = f32>) {
        match self {
            Self::F32(elements) => elements.extend(values),
            Self::Bf16(elements) => elements.extend(values.map(bf16::from_f32)),
            Self::F16(elements) => elements.extend(values.map(f16::from_f32)),
        }
    }

    /// Appends elements stored as little-endian bytes, at any alignment.
    pub fn extend_from_le_bytes(&mut self, bytes: &[u8]) {
        fn chunks<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = [u8; N]> {
            bytes.as_chunks().0.iter().copied()
        }
        match self {
            Self::F32(elements) => elements.extend(chunks(bytes).map(f32::from_le_bytes)),
            Self::Bf16(elements) => elements.extend(chunks(bytes).map(bf16::from_le_bytes)),
            Self::F16(elements) => elements.extend(chunks(bytes).map(f16::from_le_bytes)),
        }
    }

    /// All the elements.
    pub fn tensor(&self) -> Tensor<'_> {
        with_elements!(self, elements => elements.as_slice().into())
    }

    /// All the elements, to be written.
    pub fn tensor_mut(&mut self) -> TensorMut<'_> {
        with_elements!(self, elements => elements.as_mut_slice().into())
    }

    /// The elements in `range`.
    pub fn slice(&self, range: Range<usize>) -> Tensor<'_> {
        with_elements!(self, elements => (&elements[range]).into())
    }

    /// The elements in `range` as f32, which holds each of them exactly.
    pub fn widened(&self, range: Range<usize>) -> Vec<f32> {
        with_elements!(self, elements => widened(&elements[range]))
    }

    /// All the elements as f32.
    pub fn to_f32(&self) -> Vec<f32> {
        with_elements!(self, elements => widened(elements))
    }
}

fn widened<E: Copy + Into<f32>>(elements: &[E]) -> Vec<f32> {
    elements.iter().map(|&element| element.into()).collect()
}
