//! All that one block knows while it runs one op.

use core::hint::cold_path;
use core::ops::Range;

use super::{Batch, MAX_OPERANDS, Share, turns};
use crate::commit::LedgerView;
use crate::program::Gate;
use crate::simt::{Block, Elements, Mask, Shared, Span, Table, Tensor, U32, await_launch_ahead};

/// One block's view of one op in one launch.
pub(crate) struct Context<'c> {
    pub block: &'c Block,
    /// Warps in the block.
    pub warps: u32,
    pub share: Share,
    /// Whether the op has the whole grid, and may use blocks just to save time.
    pub has_grid: bool,
    pub wait: Wait<'c>,
    /// As much as the op asked for, with any contents.
    pub shared: Shared,
    pub batch: &'c Batch,
    pub slots: Table<u16>,
    pub operands: &'c [Tensor; MAX_OPERANDS],
}

/// What stands between an op and its inputs. On the GPU the kind is a constant.
#[derive(Clone, Copy)]
pub(crate) enum Wait<'c> {
    /// The launch ahead in the stream.
    Launch,
    /// The stage ahead in the program.
    Stage(&'c Gate<'c>),
}

impl Context<'_> {
    /// Until this has returned, earlier ops may still be running. All warps call it, between phases,
    /// and later calls cost next to nothing.
    #[inline(always)]
    pub fn await_inputs(&self) {
        match self.wait {
            Wait::Launch => await_launch_ahead(),
            Wait::Stage(gate) => gate.pass(),
        }
    }

    /// After `await_inputs`: false if the block gave up waiting, and the step has failed.
    #[inline(always)]
    pub fn has_inputs(&self) -> bool {
        !matches!(self.wait, Wait::Stage(gate) if gate.has_stalled())
    }

    /// The warps, for a loop that is one phase. A barrier follows it.
    #[inline(always)]
    pub fn phase(&self) -> impl Iterator<Item = u32> + use<> {
        self.block.phase()
    }

    /// A warp's turns at the block's `tasks`.
    #[inline(always)]
    pub fn turns(&self, tasks: Range<u32>, warp: u32) -> impl Iterator<Item = u32> + use<> {
        turns(tasks, warp, self.warps)
    }

    #[inline(always)]
    pub fn sequences(&self) -> u32 {
        self.batch.sequences
    }

    /// Tokens of each sequence.
    #[inline(always)]
    pub fn tokens(&self) -> u32 {
        self.batch.tokens
    }

    /// Rows of each buffer.
    #[inline(always)]
    pub fn rows(&self) -> u32 {
        self.sequences() * self.tokens()
    }

    /// An operand. A vector of weights is the same in every row, and a state has a row for each
    /// bank. In an op with an entry point of its own, `number` must be a constant.
    #[inline(always)]
    pub fn operand(&self, number: u32) -> Tensor {
        self.operands[number as usize % MAX_OPERANDS]
    }

    /// Whether an optional operand was given.
    #[inline(always)]
    pub fn has(&self, number: u32) -> bool {
        self.operand(number).bytes.bytes() != 0
    }

    /// `len` elements of a row of an operand, from `start` on.
    #[inline(always)]
    pub fn row(&self, number: u32, row: u32, start: u32, len: u32) -> Elements {
        self.operand(number).part(row, start, len)
    }

    /// All of an operand that is weights, or indices, whose rows follow each other without a gap.
    #[inline(always)]
    pub fn flat<T: Copy>(&self, number: u32) -> Span<T> {
        self.operand(number).bytes.cast()
    }

    /// The row of a state operand that holds a sequence's committed bank. The spare one differs in
    /// the lowest bit. This waits for memory.
    #[inline(always)]
    pub fn committed_bank(&self, sequence: u32) -> u32 {
        // The shuffle tells `ptxas` that the lanes agree on it, and on what they load from the bank.
        let bank = U32::splat(self.ledger(sequence).read().bank()).in_lane(0);
        2 * u32::from(self.slots.get(sequence)) + bank
    }

    /// Fails the step of a row's sequence, unless `sound` holds in all lanes.
    #[inline(always)]
    pub fn check(&self, row: u32, sound: Mask) {
        if !sound.all() {
            self.fail(row);
        }
    }

    /// Fails the step of a row's sequence.
    #[inline(always)]
    pub fn fail(&self, row: u32) {
        cold_path();
        let sequence = (row / self.tokens().max(1)).min(self.sequences() - 1);
        self.batch.report.fail(sequence);
        self.ledger(sequence).fail();
    }

    /// Fails the step of a row's sequence, because its cache has no room for the tokens.
    #[inline(always)]
    pub fn fail_as_full(&self, row: u32) {
        self.ledger(row / self.tokens().max(1)).note_full();
        self.fail(row);
    }

    /// Fails the step that a `route` belongs to. That is its `row`'s, unless the routes were sorted:
    /// then the operand `owners` has the row that each came from.
    #[inline(always)]
    pub fn fail_route(&self, owners: u32, route: u32, row: u32) {
        let owner =
            if self.has(owners) { self.flat::<f32>(owners).get(route).to_bits() } else { row };
        self.fail(owner);
    }

    #[inline(always)]
    fn ledger(&self, sequence: u32) -> LedgerView {
        LedgerView::of(self.batch.ledgers, self.slots.get(sequence).into())
    }
}
