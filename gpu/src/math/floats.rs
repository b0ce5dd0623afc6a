//! What a formula asks of its values, so that it serves a warp's lanes and a CPU's vectors alike.

use core::ops::{Add, Mul, Neg, Shl, Sub};

use crate::simt::{F32, Mask, U32};

/// Several floats that are worked on together. The methods mean what those of [`F32`] do.
pub trait Floats:
    Copy
    + From<f32>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<Output = Self>
    + Mul<f32, Output = Self>
{
    /// Their words.
    type Bits: Shl<u32, Output = Self::Bits>;

    /// The outcome of a comparison.
    type Condition: Condition<Self>;

    /// Whether they are a warp's, for which the CPU keeps a long formula apart.
    const IS_WARP: bool;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        value.into()
    }

    fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self;
    fn abs(self) -> Self;
    fn less_than(self, other: impl Into<Self>) -> Self::Condition;
    fn min(self, other: impl Into<Self>) -> Self;
    fn max(self, other: impl Into<Self>) -> Self;
    fn to_bits(self) -> Self::Bits;
    fn from_bits(bits: Self::Bits) -> Self;
}

/// Something that holds, or does not, for each of the floats `F`.
pub trait Condition<F> {
    fn select(self, then: impl Into<F>, otherwise: impl Into<F>) -> F;
}

impl Floats for F32 {
    type Bits = U32;
    type Condition = Mask;

    const IS_WARP: bool = true;

    #[inline(always)]
    fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        self.mul_add(factor, addend)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.abs()
    }

    #[inline(always)]
    fn less_than(self, other: impl Into<Self>) -> Mask {
        self.less_than(other)
    }

    #[inline(always)]
    fn min(self, other: impl Into<Self>) -> Self {
        self.min(other)
    }

    #[inline(always)]
    fn max(self, other: impl Into<Self>) -> Self {
        self.max(other)
    }

    #[inline(always)]
    fn to_bits(self) -> U32 {
        self.to_bits()
    }

    #[inline(always)]
    fn from_bits(bits: U32) -> Self {
        Self::from_bits(bits)
    }
}

impl Condition<F32> for Mask {
    #[inline(always)]
    fn select(self, then: impl Into<F32>, otherwise: impl Into<F32>) -> F32 {
        self.select(then, otherwise)
    }
}
