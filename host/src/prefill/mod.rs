//! Prefill: many tokens of one sequence, in pieces that fit the scratch.
//!
//! A piece is a step of one slot with a `form` of its own, so it commits and fails as any step does.
//! It has a `mode`, and if that is exact it is recorded as a step too. `pieces` cuts the caller's tensors
//! up, and `kernels` launches a piece's ops.

mod form;
#[allow(unsafe_code)]
mod kernels;
mod mode;
mod pieces;

pub(crate) use form::Piece;
pub(crate) use kernels::{PieceKernels, PieceNeeds};
pub use mode::PrefillMode;
pub(crate) use pieces::{NO_ROOM, Tokens, check_room};

use crate::Error;
use crate::executor::Executor;

/// A prompt or a history on its way into a slot: its length, and how much of it has been taken.
///
/// In the default [`PrefillMode`], every bit of the state and of the outputs is that of stepping token by
/// token, however the tokens are split. With a limit, each call returns after so many, and other work can
/// run in between:
///
/// ```
/// use deltastep::{Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device, Prefill};
///
/// let (shape, capacity) = (DeltaShape::kda(1, 8).without_convolution(), Capacity::ONE.with_prefill(16));
/// let (device, weights) = (Device::cpu(), DeltaWeights::new(&[0.0f32], &[1.0f32; 8]));
/// let mut arena = vec![0; shape.footprint(capacity).host_bytes];
/// let mut kda = DeltaStep::new(&device, &mut arena[..], shape, capacity, &weights)?;
///
/// let (x, mut output) = ([0.5f32; 100 * 8], [0.0f32; 100 * 8]);
/// let inputs = DeltaInputs::new(&x, &x, &x, &x, &[0.0f32; 100]).with_z(&x);
/// let mut history = Prefill::new(100).with_limit(32);
/// while !history.is_done() {
///     kda.prefill(0, &mut history, &inputs, &mut output)?;
///     // Another slot's step goes here.
/// }
/// assert_eq!(history.taken(), 100);
/// # Ok::<(), deltastep::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefill {
    tokens: usize,
    taken: usize,
    redone: usize,
    limit: usize,
}

impl Prefill {
    /// For so many tokens, which one call takes all of.
    pub const fn new(tokens: usize) -> Self {
        Self { tokens, taken: 0, redone: 0, limit: usize::MAX }
    }

    /// Makes each call take at most so many tokens, which must not be zero.
    #[must_use]
    pub const fn with_limit(self, tokens: usize) -> Self {
        Self { limit: tokens, ..self }
    }

    /// Leaves out so many of the first tokens, which the slot has already, as from a snapshot.
    #[must_use]
    pub const fn with_taken(self, tokens: usize) -> Self {
        Self { taken: tokens, ..self }
    }

    /// The tokens that the slot has taken, and whose outputs are written. This holds after any error too,
    /// and the next call goes on from there.
    pub const fn taken(&self) -> usize {
        self.taken
    }

    /// Whether those are all.
    pub const fn is_done(&self) -> bool {
        self.taken == self.tokens
    }

    /// The tokens that were taken in the exact mode because their piece had failed in the
    /// [fast one](PrefillMode::Fast). They cost the time of both.
    pub const fn redone(&self) -> usize {
        self.redone
    }

    pub(crate) const fn tokens(&self) -> usize {
        self.tokens
    }

    /// What a call that starts now will have taken.
    pub(crate) fn goal(&self) -> Result<usize, Error> {
        Error::check_range("the limit on a call's tokens", self.limit, 1, usize::MAX)?;
        Error::check_range("the number of tokens taken", self.taken, 0, self.tokens)?;
        Ok(self.tokens.min(self.taken.saturating_add(self.limit)))
    }

    /// Counts the `tokens` of a piece, or else leaves the slot as it was before them.
    pub(crate) fn count(
        &mut self,
        tokens: usize,
        mut outcome: Result<(), Error>,
        executor: &mut Executor<'_>,
    ) -> Result<(), Error> {
        match &mut outcome {
            Ok(()) => self.taken += tokens,
            Err(Error::NonFinite { taken, .. } | Error::CacheFull { taken, .. }) => {
                *taken = Some(self.taken);
            }
            Err(Error::Timeout { .. }) => _ = executor.discard(),
            Err(_) => {}
        }
        outcome
    }
}
