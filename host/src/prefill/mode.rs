//! The two ways to compute a piece.

use core::fmt;

/// How a prefill computes. [`Capacity::with_prefill_mode`](crate::Capacity::with_prefill_mode) asks for one,
/// and `prefill_mode` tells which a step, a program or a model has got. Steps are the same in both.
///
/// It displays as `exact` or `fast`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PrefillMode {
    /// Every bit of the state and of the outputs is that of stepping token by token, on any device and
    /// however the tokens are split.
    #[default]
    Exact,
    /// In f16 on the tensor cores, from Orin on. Any other device, the CPU too, gets [`Self::Exact`].
    ///
    /// Results are close to the exact ones, but their bits depend on the device and on where the pieces
    /// end. So the flight recorder does not keep these pieces. One that fails, as by an overflow of f16,
    /// is [taken again](crate::Prefill::redone) in the exact mode.
    Fast,
}

impl fmt::Display for PrefillMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "exact",
            Self::Fast => "fast",
        })
    }
}
