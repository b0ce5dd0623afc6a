//! The ops that have a native body, and the way into any op from a piece of a launch.

use super::{LINE_BYTES, NativeKernel, Piece, Threads};
use crate::delta;
use crate::op::{Batch, Context, MAX_OPERANDS, MAX_WARPS, Share, Wait};
use crate::ops::{Settings, Solo, SoloParams, attention, linear};
use crate::simt::{self, Table, Tensor};

/// The workspace that an op's native body needs, for launches of up to so many rows.
pub const fn workspace_bytes(settings: &Settings, max_rows: u32) -> usize {
    bytes_for(match settings {
        Settings::Linear(op) => linear::native::room_lines(op, max_rows),
        Settings::Step(op) => delta::native::room_lines(&op.layout),
        Settings::Attention(op) => attention::native::room_lines(&op.layout),
        _ => 0,
    })
}

/// The same for the step's own launch.
pub const fn step_workspace_bytes(layout: &delta::Layout) -> usize {
    bytes_for(delta::native::room_lines(layout))
}

/// A processor that has no native bodies may have no memory to spare either.
const fn bytes_for(lines: u32) -> usize {
    let has_bodies = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    simt::workspace_bytes(if has_bodies { lines * LINE_BYTES } else { 0 }, 0)
}

impl Piece {
    /// Runs a `share` of an op, with its native body if it has one.
    pub fn run_op(
        &self,
        settings: &Settings,
        operands: &[Tensor; MAX_OPERANDS],
        batch: &Batch,
        share: Share,
    ) {
        let cx = &Context {
            block: &self.block,
            warps: self.block.warp_count(),
            share,
            has_grid: false,
            wait: Wait::Launch,
            shared: self.block.all_shared(),
            batch,
            slots: Table::in_copy(&batch.slots),
            operands,
        };
        match settings {
            Settings::Linear(op) => self.perform(op, cx),
            Settings::Step(op) => self.perform(op, cx),
            Settings::Attention(op) => self.perform(op, cx),
            Settings::Merge(op) => self.perform(op, cx),
            Settings::Read(op) => self.perform(op, cx),
            _ => settings.perform(cx),
        }
    }
}

impl Settings {
    /// The blocks of the program kernel that the op can keep busy.
    pub(crate) fn busy_blocks(&self, batch: &Batch) -> u32 {
        let warps = self.warps(batch.sequences, batch.tokens);
        warps.div_ceil(MAX_WARPS.into()).min(u16::MAX.into()) as u32
    }
}

impl NativeKernel for Solo {
    fn run_natively(params: &SoloParams, threads: &mut Threads<'_>) {
        let SoloParams { settings, operands, batch, .. } = params;
        threads.share(threads.blocks(), &|piece| {
            piece.run_op(settings, operands, batch, piece.share())
        });
        threads.leave(batch, true);
    }
}
