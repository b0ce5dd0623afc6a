//! The launches of a piece: one or a few for each op, and for exact attention two for each round.

use core::iter;

use deltastep_gpu::native::{self, Bodies};
use deltastep_gpu::op::MAX_OPERANDS;
use deltastep_gpu::ops::sampling::Skip;
use deltastep_gpu::ops::{ENTRIES, Settings, Solo};
use deltastep_gpu::prefill::{Means, SCRATCH, in_round, launches, round_len, scratch_len};
use deltastep_gpu::simt::{Tensor, workspace_bytes};

use super::{Piece, PrefillMode};
use crate::executor::{EntryPoint, Executor, Launcher, PLACES, Region, SoloKernels, max};
use crate::{Capacity, Error};

/// Images from this architecture on use tensor cores.
const TENSOR_CORES: u32 = 80;

/// The memory that the pieces of some ops need, on any device.
#[derive(Clone, Copy)]
pub(crate) struct PieceNeeds {
    pub scratch_bytes: u64,
    /// For one thread of the CPU.
    pub workspace_bytes: u64,
}

impl PieceNeeds {
    pub const NONE: Self = Self { scratch_bytes: 0, workspace_bytes: 0 };

    /// With one more op, for the size and the mode of the capacity's pieces.
    pub const fn with(mut self, op: &Settings, capacity: &Capacity) -> Self {
        let mut untried: &[Means] = match capacity.prefill_mode {
            PrefillMode::Exact => &[Means::NativeBodies, Means::Warps, Means::TensorCores],
            PrefillMode::Fast => {
                &[Means::NativeBodies, Means::Warps, Means::TensorCores, Means::Fast]
            }
        };
        let tokens = capacity.prefill as u32;
        while tokens > 0
            && let [means, others @ ..] = untried
        {
            let all = launches(op, tokens, *means);
            let mut left = all.as_slice();
            while let [Some(op), rest @ ..] = left {
                let plain_bytes = workspace_bytes(4 * op.shared_len(), 0) as u64;
                let native_bytes = native::workspace_bytes(op, tokens) as u64;
                self.workspace_bytes = max(self.workspace_bytes, max(plain_bytes, native_bytes));
                self.scratch_bytes = max(self.scratch_bytes, 4 * scratch_len(op, tokens));
                left = rest;
            }
            untried = others;
        }
        self
    }
}

/// The entry points that the pieces of some ops use: up to `N`.
pub(crate) struct PieceKernels<const N: usize = PLACES> {
    solo: SoloKernels<N>,
    /// Those of the exact mode.
    means: Means,
    mode: PrefillMode,
    max_tokens: u32,
    /// In device memory.
    scratch: Region,
}

impl<const N: usize> PieceKernels<N> {
    /// `scratch` is what [`PieceNeeds`] has asked for these ops. The fast mode has the exact one's kernels too.
    pub fn load(
        executor: &Executor,
        ops: impl Iterator<Item = Settings> + Clone,
        scratch: Region,
    ) -> Result<Self, Error> {
        let (means, capacity) = (means(executor)?, &executor.plan.capacity);
        let mode =
            if means == Means::TensorCores { capacity.prefill_mode } else { PrefillMode::Exact };
        let (best, max_tokens) =
            (if mode == PrefillMode::Fast { Means::Fast } else { means }, capacity.prefill as u32);
        let all = best.and_lesser().iter().flat_map(|&means| {
            ops.clone().flat_map(move |op| launches(&op, max_tokens, means)).flatten()
        });
        Ok(Self { solo: SoloKernels::load(executor, all)?, means, mode, max_tokens, scratch })
    }

    /// The one that was asked for, if the device has it.
    pub fn mode(&self) -> PrefillMode {
        self.mode
    }

    /// Whether it can launch such a piece.
    pub fn takes(&self, piece: Piece) -> bool {
        (1..=self.max_tokens as usize).contains(&piece.tokens)
            && (!piece.is_fast() || piece.mode == self.mode)
    }

    /// Launches them in order, and gives the number of blocks in the last launch, which commits.
    ///
    /// # Safety
    ///
    /// As for [`Launcher::launch`]. These are the ops that it was loaded for, and the launcher has one
    /// sequence, whose rows their operands hold. The mode is its own, or the exact one.
    pub unsafe fn launch(
        &self,
        launcher: &mut Launcher,
        mode: PrefillMode,
        ops: impl Iterator<Item = (Settings, [Tensor; MAX_OPERANDS])>,
    ) -> Result<u32, Error> {
        let means = if mode == PrefillMode::Fast { Means::Fast } else { self.means };
        let (tokens, mut ops, mut blocks) = (launcher.batch.tokens, ops.peekable(), 0);
        while let Some(op) = ops.next() {
            let round_len = round_len(&op.0, self.max_tokens, means);
            let partner = ops.next_if(|_| round_len.is_some());
            let len = round_len.unwrap_or(tokens).max(1);
            let turns = (0..tokens.div_ceil(len)).flat_map(|round| {
                iter::once(&op).chain(&partner).map(move |(settings, operands)| {
                    (in_round(*settings, round * len, len), operands)
                })
            });
            let mut turns = turns.peekable();
            while let Some((settings, operands)) = turns.next() {
                let is_last = turns.peek().is_none() && ops.peek().is_none();
                // SAFETY: the caller's contract.
                blocks = unsafe { self.launch_op(launcher, means, &settings, *operands, is_last)? };
            }
        }
        Ok(blocks)
    }

    /// The same for one op, which may be the one that `commits`.
    unsafe fn launch_op(
        &self,
        launcher: &mut Launcher,
        means: Means,
        op: &Settings,
        mut operands: [Tensor; MAX_OPERANDS],
        commits: bool,
    ) -> Result<u32, Error> {
        let all = launches(op, self.max_tokens, means.for_operands(op, &operands));
        let (mut all, mut blocks) = (all.into_iter().flatten().peekable(), 0);
        while let Some(settings) = all.next() {
            if scratch_len(&settings, 1) > 0 {
                let bytes = self.scratch.span(launcher.addresses.memory);
                operands[SCRATCH as usize] = Tensor { bytes, ..Tensor::EMPTY };
            }
            launcher.batch.commits = commits && all.peek().is_none();
            // SAFETY: the caller's contract.
            blocks = unsafe { self.solo.launch(launcher, settings, operands)? };
        }
        Ok(blocks)
    }
}

/// On a GPU that depends on the image which the driver accepts, so this loads it.
fn means(executor: &Executor) -> Result<Means, Error> {
    let any_entry = const { &ENTRIES[Settings::Skip(Skip::new()).entry().unwrap()] };
    Ok(match executor.function::<Solo>(&EntryPoint::op(any_entry, 0))?.architecture {
        Some(TENSOR_CORES..) => Means::TensorCores,
        Some(_) => Means::Warps,
        None if executor.bodies == Bodies::PLAIN => Means::EMULATED,
        None => Means::NativeBodies,
    })
}
