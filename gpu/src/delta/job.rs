//! Which heads a block works on, and where each one's data lies.

use core::mem::offset_of;
use core::ops::Range;

use super::stage::Stage;
use super::{DEPTH, Layout, Params, Variant};
use crate::commit::{Ledger, LedgerView};
use crate::op::Context;
use crate::simt::{Block, Elements, Shared, Span, Table, Tensor};

/// The jobs of one block, in the order of its turns.
#[derive(Clone, Copy)]
pub(super) struct Jobs<'p> {
    pub params: &'p Params,
    /// That of `params`, with constants wherever the kernel is specialised.
    pub layout: Layout,
    pub state_warps: u32,
    /// For each state warp.
    pub landings: u32,
    pub block: u32,
    pub sm: u32,
    pub launch: Launch<'p>,
    slots: Table<u16>,
    is_tuned: bool,
    first: u32,
    /// 0 for the block that gives the output, and from 1 on for its writers.
    writer: u32,
    /// The stages, and then the landings.
    shared: Shared,
}

/// What the jobs are part of. On the GPU the kind is a constant.
#[derive(Clone, Copy)]
pub(super) enum Launch<'p> {
    /// The step's own launch, which they commit.
    Own { qkv: Table<Tensor> },
    /// One token of a program. Tokens after the first find their state in the spare bank.
    Program { cx: &'p Context<'p>, token: u32, jobs: u32 },
}

/// What one block of a program does for one token.
pub(super) struct Part {
    /// At least one.
    pub jobs: Range<u32>,
    pub writer: u32,
    pub token: u32,
}

/// One value head of one row of the batch.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub row: u32,
    pub head: u32,
    pub slot: u32,
}

/// One head's S in one bank.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// Counts the banks of all slots, so a slot's other bank differs in the lowest bit.
    pub bank: u32,
    pub head: u32,
}

impl Place {
    /// Where a job's committed state lies.
    #[inline(always)]
    pub fn new(job: Job, ledger: &Ledger) -> Self {
        Self { bank: 2 * job.slot + ledger.bank(), head: job.head }
    }
}

impl<'p> Jobs<'p> {
    #[inline(always)]
    pub fn new(block: &Block, params: &'p Params, variant: Variant) -> Self {
        let layout = variant.specialise(params.layout);
        let writer = params.split.per_stride.divide(block.index());
        Self {
            params,
            layout,
            state_warps: variant.state_warps(&layout),
            landings: variant.landings,
            block: block.index(),
            sm: block.sm(),
            launch: Launch::Own { qkv: block.table(offset_of!(Params, qkv), &params.qkv) },
            slots: block.table(offset_of!(Params, slots), &params.slots),
            is_tuned: variant.is_tuned(),
            first: block.index() - writer * params.split.stride,
            writer,
            shared: block.shared(variant.shared_bytes(&layout) / 4),
        }
    }

    #[inline(always)]
    pub fn in_program(cx: &'p Context, params: &'p Params, variant: Variant, part: Part) -> Self {
        let Part { jobs, writer, token } = part;
        let layout = variant.specialise(params.layout);
        Self {
            params,
            layout,
            state_warps: variant.state_warps(&layout),
            landings: variant.landings,
            block: cx.block.index(),
            sm: cx.block.sm(),
            launch: Launch::Program { cx, token, jobs: jobs.end - jobs.start },
            slots: cx.slots,
            is_tuned: variant.is_tuned(),
            first: jobs.start,
            writer,
            shared: cx.shared.part(0, variant.shared_bytes(&layout) / 4),
        }
    }

    /// The raw q (`part` 0), k (1) or v (2).
    #[inline(always)]
    pub fn qkv(&self, part: u32) -> Tensor {
        match self.launch {
            Launch::Own { qkv } => qkv.get(part),
            Launch::Program { cx, token, .. } => cx.operand(part).every(cx.tokens(), token),
        }
    }

    /// At least one, since no more blocks take turns than there are jobs.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        if let Launch::Program { jobs, .. } = self.launch {
            return jobs;
        }
        let last_job = self.params.rows * self.layout.value_heads - 1;
        self.params.split.per_stride.divide(last_job - self.first) + 1
    }

    #[inline(always)]
    pub fn get(&self, turn: u32) -> Job {
        let index = self.first + turn * self.params.split.stride;
        let row = self.params.per_row.divide(index);
        Job { row, head: index - row * self.layout.value_heads, slot: self.slots.get(row).into() }
    }

    #[inline(always)]
    pub fn gives_output(&self) -> bool {
        self.writer == 0
    }

    /// Whether a state warp of this block stores its tiles. Writers share the warps out in runs.
    #[inline(always)]
    pub fn stores_state(&self, warp: u32) -> bool {
        let (writers, warps) = (self.params.split.writers, self.state_warps);
        writers == 0 || (warp * writers + warps).wrapping_sub(self.writer * warps) < warps
    }

    #[inline(always)]
    pub fn stores_windows(&self) -> bool {
        self.writer == self.params.split.writers
    }

    /// This block's number among all that work on a job's row, and how many those are.
    #[inline(always)]
    pub fn share(&self, job: Job) -> (u32, u32) {
        let heads = self.layout.value_heads;
        (self.writer * heads + job.head, heads * (1 + self.params.split.writers))
    }

    #[inline(always)]
    pub fn stage(&self, turn: u32) -> Stage {
        let len = Stage::len(&self.layout);
        Stage::new(self.shared.part(turn % DEPTH * len, len), &self.layout)
    }

    /// Where one of the tiles in flight arrives.
    #[inline(always)]
    pub fn landing(&self, index: u32) -> Shared {
        let len = self.layout.tile_len();
        self.shared.part(DEPTH * Stage::len(&self.layout) + index * len, len)
    }

    #[inline(always)]
    pub fn ledger(&self, job: Job) -> LedgerView {
        LedgerView::of(self.params.ledgers, job.slot)
    }

    /// The bank with the state before this token, given the `committed` one.
    #[inline(always)]
    pub fn source(&self, committed: u32) -> Span<f32> {
        self.bank(committed ^ u32::from(matches!(self.launch, Launch::Program { token: 1.., .. })))
    }

    /// The bank for the state after it.
    #[inline(always)]
    pub fn spare(&self, committed: u32) -> Span<f32> {
        self.bank(committed ^ 1)
    }

    #[inline(always)]
    fn bank(&self, bank: u32) -> Span<f32> {
        let start = u64::from(bank) * u64::from(self.params.bank_len);
        self.params.banks.part(start, self.layout.bank_len())
    }

    /// A tile of the state before this token.
    #[inline(always)]
    pub fn tile(&self, place: Place, tile: u32) -> Span<f32> {
        self.tile_in(self.source(place.bank), place.head, tile)
    }

    #[inline(always)]
    pub fn tile_in(&self, bank: Span<f32>, head: u32, tile: u32) -> Span<f32> {
        let len = self.layout.tile_len();
        bank.part((head * self.layout.tiles() + tile) * len, len)
    }

    #[inline(always)]
    pub fn head_weights(&self, head: u32) -> Span<f32> {
        self.params.weights.part(self.layout.head_weights(head), self.layout.head_weights_len())
    }

    /// One head of `len` elements in a row of a tensor.
    #[inline(always)]
    pub fn head_in(&self, tensor: &Tensor, row: u32, head: u32, len: u32) -> Elements {
        tensor.part(row, head * len, len).aligned_if(self.is_tuned)
    }
}
