//! How a resident kernel waits for its next step, and leaves.
//!
//! The host rings a doorbell in the mailbox. Block 0 alone listens there, and alone decides between
//! a step and leaving, so no step can start in some blocks only. It tells the others through a relay
//! in device memory. When it leaves it tells the host which step was its last, and the host starts a
//! new kernel for a call that came too late.
//!
//! Each word has one writer. Leaving is always safe, so a clock may decide it, even one that runs on
//! while another process has the GPU. The number of looks is bounded as well.

use crate::simt::{Block, Span};

/// Far more than a GPU or a CPU manages, so the clock comes first.
const LOOKS_PER_NS: u64 = 1;

/// The other blocks give up only if block 0 has been lost, after some minutes.
const SPARE_LOOKS: u64 = 1 << 28;

const RELAY: u32 = 0;
const START_NS: u32 = 1;

/// A word that names a step. From the lowest bit: its first slot, the low bits of its sequence number,
/// the epoch of the kernel that is to run it, and whether that kernel has left since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Call(pub u64);

impl Call {
    /// Epochs are below this. Zero is that of no kernel.
    pub const EPOCHS: u16 = 1 << 15;

    const HAS_LEFT: u64 = 1 << 63;

    /// The call for a step.
    #[inline(always)]
    pub const fn new(epoch: u16, sequence: u64, slot: u16) -> Self {
        Self((epoch as u64) << 48 | (sequence as u32 as u64) << 16 | slot as u64)
    }

    /// Whether both are of the same kernel and step.
    #[inline(always)]
    pub const fn is_step(self, other: Self) -> bool {
        self.epoch() == other.epoch() && self.sequence() == other.sequence()
    }

    /// The kernel that it is for.
    #[inline(always)]
    pub const fn epoch(self) -> u16 {
        (self.0 >> 48) as u16 % Self::EPOCHS
    }

    /// Whether that kernel has left after it.
    #[inline(always)]
    pub const fn has_left(self) -> bool {
        self.0 & Self::HAS_LEFT != 0
    }

    #[inline(always)]
    pub(super) const fn sequence(self) -> u32 {
        (self.0 >> 16) as u32
    }

    /// The first slot of its batch.
    #[inline(always)]
    pub const fn slot(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    const fn next(self) -> Self {
        Self::new(self.epoch(), self.sequence() as u64 + 1, 0)
    }

    #[inline(always)]
    const fn and_leaves(self) -> Self {
        Self(self.0 | Self::HAS_LEFT)
    }
}

/// A resident kernel's words and limits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Vigil {
    /// The host's last [`Call`]. One of another epoch asks the kernel to leave.
    pub doorbell: Span<u64>,
    /// The last call that a kernel took before it left.
    pub farewell: Span<u64>,
    /// [`Self::DEVICE_WORDS`] of device memory.
    pub words: Span<u64>,
    /// The call before the kernel's first, which has rung by the time that it starts.
    pub before: Call,
    /// It leaves after so long without a call.
    pub idle_ns: u64,
    /// It takes no call after so long, unless it has taken none.
    pub lifetime_ns: u64,
}

impl Vigil {
    /// The relay, and when the kernel started.
    pub const DEVICE_WORDS: u64 = 2;

    /// For a launch that is one step.
    pub const NONE: Self = Self {
        doorbell: Span::EMPTY,
        farewell: Span::EMPTY,
        words: Span::EMPTY,
        before: Call(0),
        idle_ns: 0,
        lifetime_ns: 0,
    };

    /// Whether the kernel waits for calls.
    #[inline(always)]
    pub const fn is_resident(&self) -> bool {
        self.before.epoch() != 0
    }

    #[inline(always)]
    pub(super) fn call_of(&self, sequence: u64) -> Call {
        Call::new(self.before.epoch(), sequence, 0)
    }

    /// What block 0 has last decided.
    #[inline(always)]
    pub(super) fn last_call(&self) -> Call {
        Call(self.words.acquire(RELAY))
    }

    /// Block 0's wait for the call after `last`. If none comes it gives `last`, marked as left.
    #[inline(always)]
    pub(super) fn listen(&self, block: &Block, last: Call) -> Call {
        let (now_ns, is_first) = (block.now_ns(), last.is_step(self.before));
        if is_first {
            self.words.replace(START_NS, now_ns);
        }
        let start_ns = if is_first { now_ns } else { self.words.acquire(START_NS) };
        let life_ns = self.lifetime_ns.saturating_sub(now_ns.wrapping_sub(start_ns));
        let wait_ns = life_ns.min(self.idle_ns);
        for _ in 0..(wait_ns * LOOKS_PER_NS).max(is_first.into()) {
            let call = Call(self.doorbell.acquire_from_host(0));
            if call.is_step(last.next()) {
                self.words.announce(RELAY, call.0);
                return call;
            } else if call.epoch() != last.epoch() || block.now_ns().wrapping_sub(now_ns) >= wait_ns
            {
                break;
            }
        }
        self.words.announce(RELAY, last.and_leaves().0);
        self.farewell.publish(0, last.and_leaves().0);
        last.and_leaves()
    }

    /// The same for the other blocks. Block 0 may have taken a call and left before they look.
    #[inline(always)]
    pub(super) fn follow(&self, last: Call) -> Call {
        for _ in 0..self.idle_ns * LOOKS_PER_NS + SPARE_LOOKS {
            let call = self.last_call();
            if call.is_step(last.next()) {
                return Call(call.0 & !Call::HAS_LEFT);
            } else if call.is_step(last) && call.has_left() {
                break;
            }
        }
        last.and_leaves()
    }
}
