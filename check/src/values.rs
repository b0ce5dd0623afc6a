//! Owned tensors whose element type is chosen at run time.

use std::collections::TryReserveError;
use std::convert::identity;
use std::ops::Range;

use deltastep::{Dtype, Element, Tensor, TensorMut, bf16, f16};

/// Every type of float.
pub const DTYPES: [Dtype; 3] = [Dtype::F32, Dtype::Bf16, Dtype::F16];

/// What outputs hold before a step. No arithmetic makes this NaN, and all three types keep its
/// bits.
pub const POISON: f32 = f32::from_bits(0xffd5_0000);

/// The elements of a tensor. They come and go as f32, and are rounded to nearest even by code that
/// the kernels do not share.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    /// As f32.
    F32(Vec<f32>),
    /// As bf16.
    Bf16(Vec<bf16>),
    /// As f16.
    F16(Vec<f16>),
    /// As indices, of which f32 holds those below 2²⁴. The largest stands for [`POISON`].
    U32(Vec<u32>),
}

/// Evaluates `$body` with `$elements` bound to the vector inside, whatever its type.
macro_rules! with_elements {
    ($values:expr, $elements:ident => $body:expr) => {
        match $values {
            Values::F32($elements) => $body,
            Values::Bf16($elements) => $body,
            Values::F16($elements) => $body,
            Values::U32($elements) => $body,
        }
    };
}

impl Values {
    /// No elements yet.
    pub fn empty(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Self::F32(Vec::new()),
            Dtype::Bf16 => Self::Bf16(Vec::new()),
            Dtype::F16 => Self::F16(Vec::new()),
            Dtype::U32 => Self::U32(Vec::new()),
            _ => panic!("no tensor holds {dtype:?}"),
        }
    }

    /// `values`, rounded to `dtype`.
    pub fn new(values: &[f32], dtype: Dtype) -> Self {
        let mut rounded = Self::empty(dtype);
        rounded.extend(values.iter().copied());
        rounded
    }

    /// `len` times [`POISON`]: an output in which any element that is never written shows.
    pub fn poisoned(len: usize, dtype: Dtype) -> Self {
        Self::new(&vec![POISON; len], dtype)
    }

    /// Makes room for `len` more elements.
    ///
    /// # Errors
    ///
    /// The allocator refused.
    pub fn try_reserve(&mut self, len: usize) -> Result<(), TryReserveError> {
        with_elements!(self, elements => elements.try_reserve_exact(len))
    }

    /// Appends `values`, rounded to this tensor's type.
    pub fn extend(&mut self, values: impl Iterator<Item = f32>) {
        with_elements!(self, elements => append(elements, values));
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
            Self::U32(elements) => elements.extend(chunks(bytes).map(u32::from_le_bytes)),
        }
    }

    /// The element type.
    pub fn dtype(&self) -> Dtype {
        fn of<E: Element>(_: &[E]) -> Dtype {
            E::DTYPE
        }
        with_elements!(self, elements => of(elements))
    }

    /// The elements in `range`.
    pub fn slice(&self, range: Range<usize>) -> Tensor<'_> {
        with_elements!(self, elements => (&elements[range]).into())
    }

    /// The same, to write.
    pub fn slice_mut(&mut self, range: Range<usize>) -> TensorMut<'_> {
        with_elements!(self, elements => (&mut elements[range]).into())
    }

    /// All the elements as f32, which is exact.
    pub fn widened(&self) -> Vec<f32> {
        with_elements!(self, elements => widened(elements))
    }

    /// The same for those in `range`.
    pub fn widened_slice(&self, range: Range<usize>) -> Vec<f32> {
        with_elements!(self, elements => widened(&elements[range]))
    }

    /// The elements as they lie in memory.
    pub fn bytes(&self) -> &[u8] {
        with_elements!(self, elements => bytemuck::cast_slice(elements))
    }

    /// The same, to write to.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        with_elements!(self, elements => bytemuck::cast_slice_mut(elements))
    }
}

impl<'a> From<&'a Values> for Tensor<'a> {
    fn from(values: &'a Values) -> Self {
        with_elements!(values, elements => elements.as_slice().into())
    }
}

impl<'a> From<&'a mut Values> for TensorMut<'a> {
    fn from(values: &'a mut Values) -> Self {
        with_elements!(values, elements => elements.as_mut_slice().into())
    }
}

/// What a buffer of `dtype` holds once an op, whose arithmetic is f32, has written `value` to it.
pub fn rounded(value: f64, dtype: Dtype) -> f64 {
    match dtype {
        Dtype::Bf16 => bf16::narrow(value as f32).into(),
        Dtype::F16 => f16::narrow(value as f32).into(),
        _ => (value as f32).into(),
    }
}

/// An element's way from and to f32.
trait Convert: Copy {
    fn narrow(value: f32) -> Self;
    fn widen(self) -> f32;
}

macro_rules! conversions {
    ($($element:ty: $narrow:expr, $widen:expr;)*) => {$(
        impl Convert for $element {
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }

            fn widen(self) -> f32 {
                $widen(self)
            }
        }
    )*};
}

conversions! {
    f32: identity, identity;
    bf16: bf16::from_f32, bf16::to_f32;
    f16: f16::from_f32_const, f16::to_f32;
}

impl Convert for u32 {
    fn narrow(value: f32) -> Self {
        if value.is_nan() { Self::MAX } else { value as Self }
    }

    fn widen(self) -> f32 {
        if self == Self::MAX { POISON } else { self as f32 }
    }
}

fn append<E: Convert>(elements: &mut Vec<E>, values: impl Iterator<Item = f32>) {
    elements.extend(values.map(E::narrow));
}

fn widened<E: Convert>(elements: &[E]) -> Vec<f32> {
    elements.iter().copied().map(E::widen).collect()
}
