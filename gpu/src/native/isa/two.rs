//! Two registers that act as one, since a vector is wider than most instruction sets'.

use super::{Register, Spread};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Two<R>(R, R);

impl<R> Two<R> {
    /// Words in each half.
    const HALF: usize = size_of::<R>() / 4;
}

/// Defines methods that work on each half by itself.
macro_rules! by_halves {
    ($($name:ident($($operand:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Self),*) -> Self {
            Self(self.0.$name($($operand.0),*), self.1.$name($($operand.1),*))
        }
    )*};
}

impl<R: Register> Register for Two<R> {
    type Four = R::Four;

    by_halves!(add(other), sub(other), mul(other), div(other), mul_add(factor, addend));
    by_halves!(if_less(limit, then, otherwise), and(other), or(other), xor(other));
    by_halves!(wrapping_add(other), shift_left(counts), shift_right(counts));
    by_halves!(signed_to_f32(), widen_f16(), narrow_f16());

    #[inline(always)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        R::apart(work)
    }

    #[inline(always)]
    fn splat(bits: u32) -> Self {
        Self(R::splat(bits), R::splat(bits))
    }

    #[inline(always)]
    unsafe fn load_halves(halves: *const u16) -> Self {
        // SAFETY: the caller's contract.
        unsafe { Self(R::load_halves(halves), R::load_halves(halves.add(Self::HALF))) }
    }

    #[inline(always)]
    fn unzip(self, other: Self, is_odd: bool) -> Self {
        Self(self.0.unzip(self.1, is_odd), other.0.unzip(other.1, is_odd))
    }

    #[inline(always)]
    fn swap(self, distance: u32) -> Self {
        if distance as usize == Self::HALF {
            Self(self.1, self.0)
        } else {
            Self(self.0.swap(distance), self.1.swap(distance))
        }
    }

    #[inline(always)]
    fn spread(bits: u32) -> Spread {
        R::spread(bits)
    }

    #[inline(always)]
    fn add_products([a, b]: [Self; 2], codes: Self, inputs: [u32; 2], bits: u32) -> [Self; 2] {
        let lower = R::add_products([a.0, b.0], codes.0, inputs, bits);
        let upper = R::add_products([a.1, b.1], codes.1, inputs, bits);
        [Self(lower[0], upper[0]), Self(lower[1], upper[1])]
    }

    #[inline(always)]
    fn total([a, b]: [Self; 2], bits: u32) -> Self {
        Self(R::total([a.0, b.0], bits), R::total([a.1, b.1], bits))
    }
}
