//! Values with one element for each lane of a warp.

use core::ops::{Add, BitAnd, BitAndAssign, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::target::{self, WIDTH};
use super::{WARP, routine};

/// One `T` for each lane.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<T>(pub(super) [T; WIDTH]);

pub(crate) type F32 = Lanes<f32>;
pub(crate) type U32 = Lanes<u32>;

/// A condition for each lane, as all ones or all zeros, which vector units select by directly.
#[derive(Clone, Copy)]
pub(crate) struct Mask(pub(super) U32);

/// Each lane's number, 0 to 31.
#[inline(always)]
pub(crate) fn lane() -> U32 {
    target::lane()
}

/// `core::array::from_fn`, but sure to be inlined: the CPU executor relies on that to vectorise.
#[inline(always)]
pub(super) fn from_fn<T: Copy, const N: usize>(f: impl Fn(usize) -> T) -> [T; N] {
    let mut array = [f(0); N];
    for i in 0..N {
        array[i] = f(i);
    }
    array
}

impl<T: Copy> Lanes<T> {
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([value; WIDTH])
    }

    #[inline(always)]
    pub(super) fn map<U: Copy>(self, f: impl Fn(T) -> U) -> Lanes<U> {
        Lanes(from_fn(|i| f(self.0[i])))
    }

    #[inline(always)]
    pub(super) fn zip<U: Copy>(self, other: Self, f: impl Fn(T, T) -> U) -> Lanes<U> {
        Lanes(from_fn(|i| f(self.0[i], other.0[i])))
    }
}

impl<T: Copy + PartialOrd> Lanes<T> {
    /// False for a NaN.
    #[inline(always)]
    pub fn less_than(self, other: impl Into<Self>) -> Mask {
        Mask(self.zip(other.into(), |a, b| if a < b { u32::MAX } else { 0 }))
    }

    #[inline(always)]
    pub fn equals(self, other: impl Into<Self>) -> Mask {
        Mask(self.zip(other.into(), |a, b| if a == b { u32::MAX } else { 0 }))
    }

    /// The smaller of the two. A NaN in `self` is passed on.
    #[inline(always)]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.zip(other.into(), |a, b| if b < a { b } else { a })
    }

    /// The larger of the two. A NaN in `self` is passed on.
    #[inline(always)]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.zip(other.into(), |a, b| if a < b { b } else { a })
    }
}

impl<T: Copy> From<T> for Lanes<T> {
    #[inline(always)]
    fn from(value: T) -> Self {
        Self::splat(value)
    }
}

impl F32 {
    /// `self * factor + addend`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        target::mul_add(self, factor.into(), addend.into())
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.map(f32::abs)
    }

    #[inline(always)]
    pub fn is_finite(self) -> Mask {
        self.abs().less_than(f32::INFINITY)
    }

    #[inline(always)]
    pub fn to_bits(self) -> U32 {
        self.map(f32::to_bits)
    }

    #[inline(always)]
    pub fn from_bits(bits: U32) -> Self {
        bits.map(f32::from_bits)
    }

    /// The value of the lane whose number differs from this one's in the bits of `distance`.
    #[inline(always)]
    pub fn swap(self, distance: u32) -> Self {
        target::swap(self, distance)
    }

    /// For each lane, the value of the lane that it names.
    #[inline(always)]
    pub fn of_lane(self, source: U32) -> Self {
        routine!(target::of_lane(self, source))
    }

    /// The sum over the warp, as a balanced tree, neighbours first. Addition commutes, so all lanes
    /// end with the same bits.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        routine!({
            let mut sum = self;
            for level in 0..WARP.ilog2() {
                sum = sum + sum.swap(1 << level);
            }
            sum.uniform()
        })
    }

    /// Of two lanes that are `distance` apart, the lower ends with their sum of `self`, and the upper
    /// with their sum of `upper`: one level of two trees, for one shuffle.
    #[inline(always)]
    pub fn join(self, upper: Self, distance: u32) -> Self {
        let is_lower = (lane() & distance).less_than(1);
        is_lower.select(self, upper) + is_lower.select(upper, self).swap(distance)
    }

    /// The value, if all lanes hold the same one.
    #[inline(always)]
    pub fn uniform(self) -> f32 {
        self.0[0]
    }
}

/// The GPU's approximations, to about two last bits. They differ between devices, and so are for the fast
/// prefill alone.
impl F32 {
    /// The larger of the two, in one instruction. It passes no NaN on.
    #[inline(always)]
    pub fn quick_max(self, other: Self) -> Self {
        self.zip(other, f32::max)
    }

    #[inline(always)]
    pub fn quick_exp2(self) -> Self {
        routine!(self.map(target::exp2))
    }

    /// Near 1, its error is that of a number near 1.
    #[inline(always)]
    pub fn quick_log2(self) -> Self {
        routine!(self.map(target::log2))
    }

    #[inline(always)]
    pub fn quick_inverse(self) -> Self {
        routine!(self.map(target::inverse))
    }

    #[inline(always)]
    pub fn quick_inverse_root(self) -> Self {
        routine!(self.map(target::inverse_root))
    }
}

impl U32 {
    /// For a check of bounds. On the GPU, which makes none, it is the lane's own.
    #[inline(always)]
    pub(super) fn largest(self) -> u32 {
        self.0.into_iter().fold(0, u32::max)
    }

    /// The nearest float, with the bits read as a signed number.
    #[inline(always)]
    pub fn signed_to_f32(self) -> F32 {
        self.map(|bits| bits as i32 as f32)
    }

    /// Adds the products of four unsigned bytes with four signed ones.
    #[inline(always)]
    pub fn add_products(self, unsigned: Self, signed: Self) -> Self {
        routine!(target::add_products(self, unsigned, signed))
    }

    /// Adds the product of 16 rows of 32 unsigned bytes with 8 columns of 32 signed ones, if the block
    /// [has tensor cores](super::Block::has_tensor_cores).
    ///
    /// Lane 4g + t has bytes 4t to 4t + 3 of rows g and g + 8 and of column g, and then the four that
    /// lie 16 further on. Its sums are those of columns 2t and 2t + 1: in row g, and then in row g + 8.
    #[inline(always)]
    pub fn add_tile_products(sums: [Self; 4], rows: [Self; 4], columns: [Self; 2]) -> [Self; 4] {
        routine!(target::add_tile_products(sums, rows, columns, false))
    }

    /// The same for signed rows and unsigned columns.
    #[inline(always)]
    pub fn add_signed_tile_products(
        sums: [Self; 4],
        rows: [Self; 4],
        columns: [Self; 2],
    ) -> [Self; 4] {
        routine!(target::add_tile_products(sums, rows, columns, true))
    }

    /// Shifts right, and keeps the sign.
    #[inline(always)]
    pub fn signed_shift(self, bits: u32) -> Self {
        self.map(|word| (word as i32 >> bits) as u32)
    }

    /// 1 where it is `value`, and else 0, for numbers below 4. A product with this is not turned into a
    /// selection, and so takes the multiplier in place of the busier unit for logic.
    #[inline(always)]
    pub fn is(self, value: u32) -> Self {
        (Self::splat(1) << (self * 8)).bytes(0.into(), 0x4440 + value)
    }

    /// Four of the eight bytes of `self` and then `other`. Each hexadecimal digit of `choice` names one.
    #[inline(always)]
    pub fn bytes(self, other: Self, choice: u32) -> Self {
        target::choose_bytes(self, other, choice)
    }

    /// For each lane, the value of the lane that it names.
    #[inline(always)]
    pub fn of_lane(self, source: Self) -> Self {
        F32::from_bits(self).of_lane(source).to_bits()
    }

    /// The value of one lane.
    #[inline(always)]
    pub fn in_lane(self, source: u32) -> u32 {
        F32::from_bits(self).of_lane(source.into()).uniform().to_bits()
    }
}

/// The correctly rounded square root, which `core` lacks.
#[inline(always)]
pub(crate) fn sqrt(x: f32) -> f32 {
    target::sqrt(x)
}

impl Mask {
    #[inline(always)]
    pub fn splat(value: bool) -> Self {
        Self(U32::splat(if value { u32::MAX } else { 0 }))
    }

    #[inline(always)]
    pub fn select(self, then: impl Into<F32>, otherwise: impl Into<F32>) -> F32 {
        let (then, otherwise) = (then.into(), otherwise.into());
        Lanes(from_fn(|i| if self.has(i) { then.0[i] } else { otherwise.0[i] }))
    }

    /// `select`, for integers.
    #[inline(always)]
    pub fn select_bits(self, then: impl Into<U32>, otherwise: impl Into<U32>) -> U32 {
        self.select(F32::from_bits(then.into()), F32::from_bits(otherwise.into())).to_bits()
    }

    /// Whether the condition holds in the whole warp.
    #[inline(always)]
    pub fn all(self) -> bool {
        target::all(self)
    }

    /// Bit i is set if the condition holds in lane i.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        routine!(target::ballot(self))
    }

    #[inline(always)]
    pub(super) fn has(&self, element: usize) -> bool {
        self.0.0[element] != 0
    }
}

impl BitAnd for Mask {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Mask {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Mask {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(self.0 ^ u32::MAX)
    }
}

impl BitAndAssign for Mask {
    #[inline(always)]
    fn bitand_assign(&mut self, other: Self) {
        *self = *self & other;
    }
}

impl Neg for F32 {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(Neg::neg)
    }
}

/// Implements operators lane by lane, with lanes or a plain value on the right.
macro_rules! lanewise {
    ($($operator:ident::$method:ident for $element:ty = $scalar:expr;)*) => {$(
        impl<R: Into<Self>> $operator<R> for Lanes<$element> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: R) -> Self {
                self.zip(other.into(), $scalar)
            }
        }
    )*};
}

lanewise! {
    Add::add for f32 = Add::add;
    Sub::sub for f32 = Sub::sub;
    Mul::mul for f32 = Mul::mul;
    Div::div for f32 = Div::div;
    BitOr::bitor for u32 = BitOr::bitor;
    BitXor::bitxor for u32 = BitXor::bitxor;
    Add::add for u32 = u32::wrapping_add;
    Sub::sub for u32 = u32::wrapping_sub;
    Mul::mul for u32 = u32::wrapping_mul;
    BitAnd::bitand for u32 = BitAnd::bitand;
    Shl::shl for u32 = u32::wrapping_shl;
    Shr::shr for u32 = u32::wrapping_shr;
}
