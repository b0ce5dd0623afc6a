//! Borrowed slices of any of the element types.

use deltastep_gpu::simt;
use half::{bf16, f16};

use crate::Error;

/// How the elements of a tensor are stored. Arithmetic is always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dtype {
    /// `f32`.
    F32,
    /// [`bf16`].
    Bf16,
    /// [`f16`](struct@f16).
    F16,
    /// `u32`, for indices only.
    U32,
}

impl Dtype {
    /// The size of an element.
    pub const fn bytes(self) -> usize {
        self.for_kernel().bytes() as usize
    }

    /// Its number in snapshots and recordings.
    pub(crate) const fn code(self) -> u32 {
        match self {
            Self::F32 => 0,
            Self::Bf16 => 1,
            Self::F16 => 2,
            Self::U32 => 3,
        }
    }

    /// The type of floats that has this number, or else f32.
    pub(crate) const fn float_of(code: u32) -> Self {
        match code {
            1 => Self::Bf16,
            2 => Self::F16,
            _ => Self::F32,
        }
    }

    /// Refuses indices where numbers belong.
    pub(crate) fn check_float(self, tensor: &'static str) -> Result<(), Error> {
        let expected = if self == Self::U32 { Self::F32 } else { self };
        Error::check_dtype(tensor, expected, self)
    }

    /// To a kernel, an index is a float that it only moves.
    pub(crate) const fn for_kernel(self) -> simt::Dtype {
        match self {
            Self::F32 | Self::U32 => simt::Dtype::F32,
            Self::Bf16 => simt::Dtype::Bf16,
            Self::F16 => simt::Dtype::F16,
        }
    }
}

mod sealed {
    pub trait Sealed: Sized {
        fn bytes(slice: &[Self]) -> &[u8];
        fn bytes_mut(slice: &mut [Self]) -> &mut [u8];
    }
}

/// A type that tensors are made of: `f32`, [`bf16`], [`f16`](struct@f16), or `u32` for indices.
pub trait Element: Copy + sealed::Sealed {
    /// Its name at run time.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {
            fn bytes(slice: &[Self]) -> &[u8] {
                bytemuck::cast_slice(slice)
            }

            fn bytes_mut(slice: &mut [Self]) -> &mut [u8] {
                bytemuck::cast_slice_mut(slice)
            }
        }

        impl Element for $element {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}

elements!(f32 => F32, bf16 => Bf16, f16 => F16, u32 => U32);

/// A slice to read, in row-major order. Made from a reference to an array or a slice, such as
/// `&vector[..]`.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) dtype: Dtype,
}

impl Tensor<'_> {
    pub(crate) const EMPTY: Self = Self { bytes: &[], dtype: Dtype::F32 };

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    /// Checks that these are `len` finite numbers.
    pub(crate) fn check_weights(&self, tensor: &'static str, len: usize) -> Result<(), Error> {
        self.dtype.check_float(tensor)?;
        Error::check_length(tensor, len, self.len())?;
        match (0..if self.is_finite() { 0 } else { len })
            .find(|&index| !self.get(index).is_finite())
        {
            Some(index) => Err(Error::NonFiniteWeight { tensor, index }),
            None => Ok(()),
        }
    }

    /// By the bits of the exponents and without a branch, as a model has billions.
    fn is_finite(&self) -> bool {
        let halves = self.bytes.as_chunks().0.iter().map(|&it| u16::from_ne_bytes(it));
        let words = self.bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it));
        match self.dtype {
            Dtype::F32 | Dtype::U32 => {
                words.fold(true, |all, bits| all & f32::from_bits(bits).is_finite())
            }
            Dtype::Bf16 => halves.fold(true, |all, bits| all & bf16::from_bits(bits).is_finite()),
            Dtype::F16 => halves.fold(true, |all, bits| all & f16::from_bits(bits).is_finite()),
        }
    }

    /// One element as f32, which is exact.
    pub(crate) fn get(&self, index: usize) -> f32 {
        let element = &self.bytes[index * self.dtype.bytes()..][..self.dtype.bytes()];
        match self.dtype {
            Dtype::F32 | Dtype::U32 => bytemuck::pod_read_unaligned(element),
            Dtype::Bf16 => bytemuck::pod_read_unaligned::<bf16>(element).to_f32(),
            Dtype::F16 => bytemuck::pod_read_unaligned::<f16>(element).to_f32(),
        }
    }
}

impl<'a, E: Element> From<&'a [E]> for Tensor<'a> {
    fn from(slice: &'a [E]) -> Self {
        Self { bytes: E::bytes(slice), dtype: E::DTYPE }
    }
}

impl<'a, E: Element, const N: usize> From<&'a [E; N]> for Tensor<'a> {
    fn from(array: &'a [E; N]) -> Self {
        array.as_slice().into()
    }
}

/// A slice to write, in row-major order. Results are rounded to its type, to nearest even.
///
/// Made from a mutable reference to an array or a slice. To pass a `&mut [E]` and keep it, write
/// `&mut *output`.
#[derive(Debug)]
pub struct TensorMut<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) dtype: Dtype,
}

impl TensorMut<'_> {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }
}

impl<'a, E: Element> From<&'a mut [E]> for TensorMut<'a> {
    fn from(slice: &'a mut [E]) -> Self {
        Self { bytes: E::bytes_mut(slice), dtype: E::DTYPE }
    }
}

impl<'a, E: Element, const N: usize> From<&'a mut [E; N]> for TensorMut<'a> {
    fn from(array: &'a mut [E; N]) -> Self {
        array.as_mut_slice().into()
    }
}
