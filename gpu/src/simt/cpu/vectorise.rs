//! Runs a part of a kernel with the widest instructions that the processor has.

use crate::simt::Work;

pub(crate) fn perform<A>(work: &impl Work<A>, argument: &A) {
    #[cfg(target_arch = "x86_64")]
    if super::arithmetic::x86::is_available() {
        // SAFETY: the processor has the instructions.
        return unsafe { work.with_avx2(argument) };
    }
    work.plain(argument);
}

/// As methods, the copies are compiled with their op, and a change to one op rebuilds no other.
trait Copies<A> {
    fn plain(&self, argument: &A);

    /// Here the compiler may use AVX2, and inlines `mul_add`.
    #[cfg(target_arch = "x86_64")]
    unsafe fn with_avx2(&self, argument: &A);
}

impl<A, W: Work<A>> Copies<A> for W {
    #[inline(never)]
    fn plain(&self, argument: &A) {
        self.work(argument);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn with_avx2(&self, argument: &A) {
        self.work(argument);
    }
}

/// Evaluates an expression in a function of its own. Each operation on lanes is 32 to the compiler, so
/// long ones that many ops use would otherwise make up most of the crate's size and build time.
macro_rules! routine {
    ($body:expr) => {
        $crate::simt::call_routine(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use routine;

#[inline(never)]
pub(crate) fn call_routine<R>(body: impl Fn() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if super::arithmetic::x86::is_available() {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(body: impl Fn() -> R) -> R {
            body()
        }
        // SAFETY: the processor has the instructions.
        return unsafe { with_avx2(body) };
    }
    body()
}
