//! How much an op or a program has room for.

use deltastep_gpu::delta::MAX_BATCH;

use crate::error::attempt;
use crate::{Error, PrefillMode};

/// How many sequences an op keeps the state of, and how many of them it steps at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub(crate) slots: usize,
    pub(crate) batch: usize,
    pub(crate) tokens: usize,
    pub(crate) prefill: usize,
    pub(crate) prefill_mode: PrefillMode,
    pub(crate) threads: usize,
    pub(crate) records: bool,
    pub(crate) profiles: bool,
}

impl Capacity {
    /// One sequence.
    pub const ONE: Self = Self::new(1, 1);

    /// The most slots.
    pub const MAX_SLOTS: usize = 1 << u16::BITS;

    /// The most rows in a batch.
    pub const MAX_BATCH: usize = MAX_BATCH;

    /// The most that the batch times the tokens may be.
    pub const MAX_ROWS: usize = 1 << 16;

    /// The most tokens in a piece of a prefill.
    pub const MAX_PIECE_TOKENS: usize = 1 << 12;

    /// The most threads.
    pub const MAX_THREADS: usize = 256;

    /// `slots` sequences, of which one call steps up to `batch`. A batch names no slot twice, so
    /// `batch` is at most `slots`.
    pub const fn new(slots: usize, batch: usize) -> Self {
        Self {
            slots,
            batch,
            tokens: 1,
            prefill: 0,
            prefill_mode: PrefillMode::Exact,
            threads: 1,
            records: false,
            profiles: false,
        }
    }

    /// Lets one call of a [`Program`](crate::Program) take up to this many tokens of each sequence.
    /// A [`DeltaStep`](crate::DeltaStep) takes one, whatever this says.
    #[must_use]
    pub const fn with_tokens(self, tokens: usize) -> Self {
        Self { tokens, ..self }
    }

    /// Makes room for a [`Prefill`](crate::Prefill) of any length, which then runs in pieces of up to so
    /// many tokens. Its scratch grows with them, and each piece reads the weights once: 64 to 256 suit a
    /// GPU, and 16 to 64 the CPU. Zero makes no room.
    #[must_use]
    pub const fn with_prefill(self, tokens: usize) -> Self {
        Self { prefill: tokens, ..self }
    }

    /// Asks for a mode of that prefill. A device that lacks it gets the exact one, as
    /// [`Program::prefill_mode`](crate::Program::prefill_mode) then tells. The footprint has room for both.
    #[must_use]
    pub const fn with_prefill_mode(self, mode: PrefillMode) -> Self {
        Self { prefill_mode: mode, ..self }
    }

    /// Makes room for `threads` threads to share a step on the CPU, the calling one included. Each
    /// adds a workspace to [`Footprint::host_bytes`](crate::Footprint::host_bytes). See
    /// [`Threads`](crate::Threads).
    #[must_use]
    pub const fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Makes room for a flight recorder: one more bank and set of caches, in which a snapshot stands
    /// still while the recorder copies it out over many steps.
    #[must_use]
    pub const fn with_recorder(self) -> Self {
        Self { records: true, ..self }
    }

    /// Makes room for the [profiler](crate::Program::set_profiling) of a program: 8 KiB for each op.
    #[must_use]
    pub const fn with_profiler(self) -> Self {
        Self { profiles: true, ..self }
    }

    /// With the recorder's, which is the last and has one bank.
    pub(crate) const fn all_slots(&self) -> usize {
        self.slots + self.records as usize
    }

    /// The most rows of a step: the batch times the tokens.
    pub const fn rows(&self) -> usize {
        self.batch.saturating_mul(self.tokens)
    }

    /// Those of a buffer that steps and pieces both use.
    pub(crate) const fn rows_or_piece(&self) -> usize {
        if self.prefill > self.rows() { self.prefill } else { self.rows() }
    }

    pub(crate) const fn check(&self) -> Result<(), Error> {
        attempt!(Error::check_range("the number of slots", self.slots, 1, Self::MAX_SLOTS));
        attempt!(Error::check_range("the number of threads", self.threads, 1, Self::MAX_THREADS));
        attempt!(Error::check_range(
            "the size of a piece",
            self.prefill,
            0,
            Self::MAX_PIECE_TOKENS
        ));
        let max = if self.slots < Self::MAX_BATCH { self.slots } else { Self::MAX_BATCH };
        attempt!(Error::check_range("the size of a batch", self.batch, 1, max));
        Error::check_range("the number of tokens", self.tokens, 1, Self::MAX_ROWS / self.batch)
    }
}
