//! Four floats in each lane: the widest access that a thread can make.

use core::ops::{Add, Mul, Sub};

use super::{F32, Mask, U32, routine};

/// Four neighbouring elements of a vector in each lane.
#[derive(Clone, Copy)]
pub(crate) struct Quad(pub [F32; 4]);

impl Quad {
    #[inline(always)]
    pub fn splat(value: impl Into<F32>) -> Self {
        Self([value.into(); 4])
    }

    #[inline(always)]
    pub fn from_bits([a, b, c, d]: [U32; 4]) -> Self {
        Self([F32::from_bits(a), F32::from_bits(b), F32::from_bits(c), F32::from_bits(d)])
    }

    #[inline(always)]
    pub fn to_bits(self) -> [U32; 4] {
        let [a, b, c, d] = self.0;
        [a.to_bits(), b.to_bits(), c.to_bits(), d.to_bits()]
    }

    #[inline(always)]
    pub fn select(mask: Mask, mut then: Self, otherwise: Self) -> Self {
        for i in 0..4 {
            then.0[i] = mask.select(then.0[i], otherwise.0[i]);
        }
        then
    }

    /// `self * factor + addend`, rounded once.
    #[inline(always)]
    pub fn mul_add(mut self, factor: impl Into<Self>, addend: Self) -> Self {
        let factor = factor.into();
        for i in 0..4 {
            self.0[i] = self.0[i].mul_add(factor.0[i], addend.0[i]);
        }
        self
    }

    /// Adds the four products with `other` to `sum`, in order.
    #[inline(always)]
    pub fn dot(self, other: Self, mut sum: F32) -> F32 {
        for i in 0..4 {
            sum = self.0[i].mul_add(other.0[i], sum);
        }
        sum
    }

    /// Whether all four are smaller in magnitude than `limit`. False for a NaN.
    #[inline(always)]
    pub fn is_within(self, limit: f32) -> Mask {
        routine!({
            let mut within = Mask::splat(true);
            for i in 0..4 {
                within &= self.0[i].abs().less_than(limit);
            }
            within
        })
    }

    #[inline(always)]
    pub fn is_finite(self) -> Mask {
        self.is_within(f32::INFINITY)
    }
}

impl Default for Quad {
    #[inline(always)]
    fn default() -> Self {
        Self::splat(0.0)
    }
}

impl<T: Into<F32>> From<T> for Quad {
    #[inline(always)]
    fn from(value: T) -> Self {
        Self::splat(value)
    }
}

/// Applies a function of lanes to each element of a quad. As a macro, it is sure to inline it.
macro_rules! each {
    ($function:ident($quad:expr)) => {{
        let mut quad: $crate::simt::Quad = $quad;
        for i in 0..4 {
            quad.0[i] = $function(quad.0[i]);
        }
        quad
    }};
}
pub(crate) use each;

/// Implements operators element by element, with a quad, lanes or a plain value on the right.
macro_rules! elementwise {
    ($($operator:ident::$method:ident),*) => {$(
        impl<R: Into<Self>> $operator<R> for Quad {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: R) -> Self {
                let other = other.into();
                for i in 0..4 {
                    self.0[i] = self.0[i].$method(other.0[i]);
                }
                self
            }
        }
    )*};
}

elementwise!(Add::add, Sub::sub, Mul::mul);
