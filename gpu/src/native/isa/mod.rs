//! The instruction sets: what a body needs of each, and which of them the processor has.
//!
//! The types that implement [`Register`] are private to this module, and only [`Set::perform`] hands
//! one to a body. A [`Set`] comes only from [`available`]. So wherever a register's methods run, the
//! processor has their instructions, which is the contract that the files here refer to.

#![cfg_attr(
    not(any(target_feature = "sse2", target_feature = "neon")),
    allow(unused, reason = "the target has none of the instruction sets")
)]

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm;
#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon"),
    all(target_arch = "x86_64", target_feature = "sse2")
)))]
mod other;
mod two;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub(super) use arm::{Set, available, prefetch};
#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon"),
    all(target_arch = "x86_64", target_feature = "sse2")
)))]
pub(super) use other::{Set, available, prefetch};
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(super) use x86::{Set, available, prefetch};

/// How four 16-bit integers lie in the two words that [`Register::add_products`] takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spread {
    /// The first and the third in one word, and the second and the fourth in the other.
    Halves,
    /// Each as low + 256·high in signed bytes: the four low ones, and then the four high ones.
    Bytes,
}

/// Words of 32 bits, each a float or an integer as the method has it. Every bit pattern is a value.
pub(crate) trait Register: Copy {
    /// Four registers of the processor. A long formula on fewer waits for each of its steps in turn.
    type Four: Register;

    /// Runs `work` as a function of its own, in which the compiler may use the instructions.
    fn apart<T>(work: impl FnOnce() -> T) -> T;

    fn splat(bits: u32) -> Self;

    /// A 16-bit integer for each word.
    ///
    /// # Safety
    ///
    /// `halves` points to that many, which need not be aligned.
    unsafe fn load_halves(halves: *const u16) -> Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// Rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `otherwise` for a NaN.
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self;

    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn wrapping_add(self, other: Self) -> Self;
    fn shift_left(self, counts: Self) -> Self;
    fn shift_right(self, counts: Self) -> Self;

    fn signed_to_f32(self) -> Self;
    /// The value of the f16 in each word, whose upper half is zero.
    fn widen_f16(self) -> Self;
    /// The reverse, rounded to nearest even.
    fn narrow_f16(self) -> Self;

    /// The even or the odd words of `self`, and then those of `other`.
    fn unzip(self, other: Self, is_odd: bool) -> Self;
    /// Exchanges the words whose places differ by `distance`, a power of two.
    fn swap(self, distance: u32) -> Self;

    /// What suits the products with codes of so many bits.
    fn spread(bits: u32) -> Spread;
    /// Adds each word's four codes times four `inputs` to `sums`, whose form is the register's own.
    /// They start as zeros, and take up to eight calls.
    fn add_products(sums: [Self; 2], codes: Self, inputs: [u32; 2], bits: u32) -> [Self; 2];
    /// The integers that `sums` stand for.
    fn total(sums: [Self; 2], bits: u32) -> Self;
}

/// Defines methods of [`Register`] that are one expression of intrinsics each.
macro_rules! instructions {
    ($($name:ident($($parameters:tt)*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> Self {
            // SAFETY: the processor has the instructions, by the contract of `isa`.
            unsafe { $body }
        }
    )*};
}
use instructions;
