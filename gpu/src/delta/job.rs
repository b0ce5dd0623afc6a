//! Which heads a block works on, and where each one's data lies.

use core::mem::offset_of;

use super::stage::Stage;
use super::{DEPTH, Layout, Params, VECTOR_WARPS};
use crate::commit::LedgerView;
use crate::simt::{Block, Shared, Span, Table, Tensor};

/// The jobs of one block, in the order of its turns.
#[derive(Clone, Copy)]
pub(super) struct Jobs<'p> {
    params: &'p Params,
    layout: Layout,
    block: u32,
    blocks: u32,
    slots: Table<u16>,
    qkv: Table<Tensor>,
    shared: Shared,
}

impl<'p> Jobs<'p> {
    /// `layout` is that of `params`, with constants wherever the kernel is specialised.
    #[inline(always)]
    pub fn new(block: &Block, params: &'p Params, layout: Layout) -> Self {
        Self {
            params,
            layout,
            block: block.index(),
            blocks: block.count(),
            slots: block.table(offset_of!(Params, slots), &params.slots),
            qkv: block.table(offset_of!(Params, qkv), &params.qkv),
            shared: block.shared(DEPTH * Stage::len(&layout)),
        }
    }

    /// At least one, since a launch has no more blocks than jobs.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        let last_job = self.params.rows * self.layout.value_heads - 1;
        self.params.per_block.divide(last_job - self.block) + 1
    }

    #[inline(always)]
    pub fn get(&self, turn: u32) -> Job<'p> {
        let (params, layout) = (self.params, self.layout);
        let index = self.block + turn * self.blocks;
        let row = params.per_row.divide(index);
        let stage_len = Stage::len(&layout);
        Job {
            params,
            layout,
            row,
            head: index - row * layout.value_heads,
            slot: self.slots.get(row).into(),
            qkv: self.qkv,
            stage: Stage::new(self.shared.part(turn % DEPTH * stage_len, stage_len), &layout),
        }
    }

    /// Fetches what the first job will read into the L2 cache, as warp `warp` of `warps`.
    ///
    /// If the launch ahead is stepping the same slot, this may pick the wrong bank. That costs
    /// little, since the right one has then just been written.
    #[inline(always)]
    pub fn prefetch_first(&self, warp: u32, warps: u32) {
        let (job, layout) = (self.get(0), &self.layout);
        let bank = job.ledger().read().bank();
        if warp < 3 {
            let strip = layout.strip(warp, job.head_of(warp));
            job.params.weights.part(strip.weights, strip.width * (layout.taps + 1)).prefetch(0, 1);
            for bank in 0..2 {
                job.bank(bank).part(strip.window, strip.width * (layout.taps - 1)).prefetch(0, 1);
            }
        } else if warp == 3 {
            job.head_weights().prefetch(0, 1);
        } else if warp == 4 {
            job.norm_weight().prefetch(0, 1);
        } else {
            job.state(bank).prefetch(warp - VECTOR_WARPS, warps - VECTOR_WARPS);
        }
    }

    /// Tells the host that the block is done.
    #[inline(always)]
    pub fn sign(&self, sm: u32) {
        self.params.report.sign(self.block, sm);
    }
}

/// One value head of one row of the batch.
pub(super) struct Job<'p> {
    pub params: &'p Params,
    pub layout: Layout,
    pub row: u32,
    pub head: u32,
    pub stage: Stage,
    pub qkv: Table<Tensor>,
    slot: u32,
}

impl Job<'_> {
    #[inline(always)]
    pub fn ledger(&self) -> LedgerView {
        LedgerView::of(self.params.ledgers, self.slot)
    }

    /// The head that the job takes q (`part` 0), k (1) or v (2) from.
    #[inline(always)]
    pub fn head_of(&self, part: u32) -> u32 {
        if part == 2 { self.head } else { self.params.per_key_head.divide(self.head) }
    }

    /// Whether the job is the first of those that read this part, and so keeps its window.
    #[inline(always)]
    pub fn owns(&self, part: u32) -> bool {
        part == 2
            || self.head_of(part) * self.layout.value_heads == self.head * self.layout.key_heads
    }

    #[inline(always)]
    pub fn bank(&self, bank: u32) -> Span<f32> {
        let len = self.layout.bank_len();
        self.params.banks.part(u64::from(2 * self.slot + bank) * u64::from(len), len)
    }

    /// The head's S in a bank.
    #[inline(always)]
    pub fn state(&self, bank: u32) -> Span<f32> {
        let len = self.layout.head_len();
        self.bank(bank).part(self.head * len, len)
    }

    #[inline(always)]
    pub fn head_weights(&self) -> Span<f32> {
        let layout = &self.layout;
        self.params.weights.part(layout.head_weights(self.head), layout.head_weights_len())
    }

    #[inline(always)]
    pub fn norm_weight(&self) -> Span<f32> {
        self.params.weights.part(self.layout.norm_weight(), self.layout.value_width())
    }
}
