//! What every op is written against.
//!
//! An op is a struct of settings that implements `Op`. It holds no address: its buffers, weights
//! and state are numbered operands, which it gets from its `Context`. The same code runs inside the
//! program kernel and as an entry point of its own.
//!
//! An op cuts its work into tasks that are independent of each other, and each block takes a
//! `Share` of them. No bit of a result may depend on that share, on the number of warps, or on the
//! other rows of the launch.

mod batch;
mod context;
mod tasks;

pub use batch::Batch;
pub(crate) use context::{Context, Wait};
pub use tasks::{Count, Share};
pub(crate) use tasks::{Pairs, turns};

use crate::simt::{STARTS_EARLY, Work};

/// The most operands of one op.
pub const MAX_OPERANDS: usize = 12;

/// Warps in a block of the program kernel, which leaves each thread 128 registers.
pub const MAX_WARPS: u32 = 16;

/// The most floats of shared memory for one op. With the program kernel's own, that fits a Xavier.
pub const MAX_SHARED_LEN: u32 = 22 << 10;

/// The same for an op of the fast prefill. That fits every GPU with the tensor cores for it.
pub const MAX_FAST_SHARED_LEN: u32 = 24 << 10;

/// An op. Each also has a `const fn shared_len(&self) -> u32`, the floats of shared memory that it
/// needs.
pub(crate) trait Op {
    /// Warps in a block of its own entry point.
    const WARPS: u32;

    /// Whether `run` calls [`Context::await_inputs`] itself, after what it can do without them.
    const AWAITS_INPUTS: bool = false;

    /// How many such blocks it can keep busy.
    fn blocks(&self, sequences: u32, tokens: u32) -> u32;

    /// Has the L2 cache fetch weights or state, while earlier ops may still be running. So it must
    /// not read what they write. Each of `warps` warps calls it, unless the op awaits its inputs.
    #[inline(always)]
    fn prefetch(&self, _cx: &Context, _warp: u32, _warps: u32) {}

    /// The work of one block. It writes only within phases.
    fn run(&self, cx: &Context);
}

impl<O: Op> Work<Context<'_>> for O {
    #[inline(always)]
    fn work(&self, cx: &Context) {
        if !O::AWAITS_INPUTS {
            // With nothing to wait for, the loads follow at once, and this would only delay them.
            if STARTS_EARLY || matches!(cx.wait, Wait::Stage(_)) {
                for warp in cx.block.warps() {
                    self.prefetch(cx, warp, cx.warps);
                }
            }
            cx.await_inputs();
            if !cx.has_inputs() {
                return;
            }
        }
        self.run(cx);
    }
}
