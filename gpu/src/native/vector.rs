//! Sixteen floats, or words, in the registers of any instruction set.

use core::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Shl, Shr, Sub};

use super::Register;
use crate::math::{Condition, Floats};
use crate::simt::Dtype;

/// Lanes in a vector.
pub const WIDTH: u32 = 16;

/// A vector in memory.
pub type Line = [f32; WIDTH as usize];

/// Arithmetic takes its lanes as floats, and the operators on bits as words.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector<R>(pub R);

impl<R: Register> Vector<R> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self::from(0u32)
    }

    /// Each lane's number.
    #[inline(always)]
    pub fn lanes() -> Self {
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.].into()
    }

    #[inline(always)]
    pub fn first(self) -> f32 {
        self.line()[0]
    }

    #[inline(always)]
    pub fn wrapping_add(self, other: impl Into<Self>) -> Self {
        Self(self.0.wrapping_add(other.into().0))
    }

    /// As `Dtype::widen`, but the bits above an f16 must be zero.
    #[inline(always)]
    pub fn widen(self, dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => self,
            Dtype::Bf16 => self << 16,
            Dtype::F16 => Self(self.0.widen_f16()),
        }
    }

    /// As `Dtype::widen_pair`.
    #[inline(always)]
    pub fn widen_pair(self, dtype: Dtype) -> [Self; 2] {
        if dtype == Dtype::Bf16 {
            [self << 16, self & 0xffff_0000u32]
        } else {
            [(self & 0xffff).widen(Dtype::F16), (self >> 16).widen(Dtype::F16)]
        }
    }

    /// As `Dtype::narrow`.
    #[inline(always)]
    pub fn narrow(self, dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => self,
            Dtype::Bf16 => self.wrapping_add(0x7fff).wrapping_add(self >> 16 & 1) >> 16,
            Dtype::F16 => Self(self.0.narrow_f16()),
        }
    }

    /// The value of the lane whose number differs from this one's by `distance`, a power of two.
    #[inline(always)]
    pub fn swap(self, distance: u32) -> Self {
        Self(self.0.swap(distance))
    }

    /// The lower half of `self`, and the upper half of `upper`.
    #[inline(always)]
    pub fn with_upper(self, upper: Self) -> Self {
        Self::lanes().less_than((WIDTH / 2) as f32).select(self, upper)
    }

    /// The even lanes of `self` and then of `other`, and likewise the odd ones.
    #[inline(always)]
    pub fn unzip(self, other: Self) -> [Self; 2] {
        [Self(self.0.unzip(other.0, false)), Self(self.0.unzip(other.0, true))]
    }

    /// Deals out the lanes of `N` vectors, a power of two: result i has those whose place is i mod N.
    #[inline(always)]
    pub fn deal<const N: usize>(mut vectors: [Self; N]) -> [Self; N] {
        for _ in 0..N.ilog2() {
            let before = vectors;
            for i in 0..N / 2 {
                [vectors[i], vectors[N / 2 + i]] = before[2 * i].unzip(before[2 * i + 1]);
            }
        }
        vectors
    }

    /// The sum of the lanes, as a balanced tree, neighbours first.
    #[inline(always)]
    pub fn sum(mut self) -> f32 {
        for level in 0..WIDTH.ilog2() {
            self = self + self.swap(1 << level);
        }
        self.first()
    }

    /// For each lane, the largest value in its aligned group of `lanes`, a power of two.
    #[inline(always)]
    pub fn largest_among(mut self, lanes: u32) -> Self {
        for level in 0..lanes.ilog2() {
            self = self.max(self.swap(1 << level));
        }
        self
    }
}

impl<R: Register> Floats for Vector<R> {
    type Bits = Self;
    type Condition = Less<R>;

    const IS_WARP: bool = false;

    #[inline(always)]
    fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        Self(self.0.mul_add(factor.into().0, addend.into().0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & (u32::MAX >> 1)
    }

    #[inline(always)]
    fn less_than(self, other: impl Into<Self>) -> Less<R> {
        Less(self.0, other.into().0)
    }

    #[inline(always)]
    fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        other.less_than(self).select(other, self)
    }

    #[inline(always)]
    fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.less_than(other).select(other, self)
    }

    #[inline(always)]
    fn to_bits(self) -> Self {
        self
    }

    #[inline(always)]
    fn from_bits(bits: Self) -> Self {
        bits
    }
}

/// Whether the first is less than the second. Each instruction set has another type of mask, so the
/// comparison waits for the selection.
pub struct Less<R>(R, R);

impl<R: Register> Condition<Vector<R>> for Less<R> {
    #[inline(always)]
    fn select(self, then: impl Into<Vector<R>>, otherwise: impl Into<Vector<R>>) -> Vector<R> {
        Vector(self.0.if_less(self.1, then.into().0, otherwise.into().0))
    }
}

/// Remembers whether any value was out of its range, or a NaN.
pub struct Check<R>(Vector<R>);

impl<R: Register> Check<R> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(Vector::zero())
    }

    /// Demands magnitudes below `limit`.
    #[inline(always)]
    pub fn within(&mut self, values: Vector<R>, limit: f32) {
        self.0 = values.abs().less_than(limit).select(self.0, 1.0);
    }

    #[inline(always)]
    pub fn finite(&mut self, values: Vector<R>) {
        self.within(values, f32::INFINITY);
    }

    #[inline(always)]
    pub fn has_passed(self) -> bool {
        self.0.line().iter().fold(0, |any, lane| any | lane.to_bits()) == 0
    }
}

impl<R: Register> From<f32> for Vector<R> {
    #[inline(always)]
    fn from(value: f32) -> Self {
        value.to_bits().into()
    }
}

impl<R: Register> From<u32> for Vector<R> {
    #[inline(always)]
    fn from(bits: u32) -> Self {
        Self(R::splat(bits))
    }
}

impl<R: Register> Neg for Vector<R> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.xor(R::splat(1 << 31)))
    }
}

/// Implements operators lane by lane, with a vector, a line or a plain value on the right.
macro_rules! lanewise {
    ($($operator:ident::$method:ident = $instruction:ident),*) => {$(
        impl<R: Register, T: Into<Self>> $operator<T> for Vector<R> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(self.0.$instruction(other.into().0))
            }
        }
    )*};
}

lanewise!(Add::add = add, Sub::sub = sub, Mul::mul = mul, Div::div = div);
lanewise!(BitAnd::bitand = and, BitOr::bitor = or, Shl::shl = shift_left, Shr::shr = shift_right);
