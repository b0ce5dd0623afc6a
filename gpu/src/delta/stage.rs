//! The shared memory through which a job's vectors pass from warp to warp.

use super::{Layout, VECTOR_WARPS};
use crate::simt::{F32, Shared};

/// Each vector warp's verdict, then β, then padding.
const NOTES: u32 = 8;

/// In order: the notes, the decay, q, k, v, the gain and o.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    memory: Shared,
    key_width: u32,
    value_width: u32,
}

impl Stage {
    /// Floats in a stage.
    #[inline(always)]
    pub const fn len(layout: &Layout) -> u32 {
        NOTES + 3 * (layout.key_width() + layout.value_width())
    }

    #[inline(always)]
    pub fn new(memory: Shared, layout: &Layout) -> Self {
        Self { memory, key_width: layout.key_width(), value_width: layout.value_width() }
    }

    #[inline(always)]
    pub fn decay(&self) -> Shared {
        self.memory.part(NOTES, self.key_width)
    }

    /// q (`part` 0), k (1) or v (2).
    #[inline(always)]
    pub fn qkv(&self, part: u32) -> Shared {
        let width = if part == 2 { self.value_width } else { self.key_width };
        self.memory.part(NOTES + (1 + part) * self.key_width, width)
    }

    /// The norm's weight times the gate.
    #[inline(always)]
    pub fn gain(&self) -> Shared {
        self.memory.part(NOTES + 3 * self.key_width + self.value_width, self.value_width)
    }

    #[inline(always)]
    pub fn o(&self) -> Shared {
        self.memory.part(NOTES + 3 * self.key_width + 2 * self.value_width, self.value_width)
    }

    /// Notes whether all that a vector warp saw was finite.
    #[inline(always)]
    pub fn set_sound(&self, warp: u32, sound: bool) {
        self.memory.set(warp, if sound { 1.0 } else { 0.0 });
    }

    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        let mut all = 1.0;
        for warp in 0..VECTOR_WARPS {
            all *= self.memory.get(warp);
        }
        all == 1.0
    }

    #[inline(always)]
    pub fn set_beta(&self, beta: F32) {
        self.memory.set(VECTOR_WARPS, beta);
    }

    #[inline(always)]
    pub fn beta(&self) -> f32 {
        self.memory.get(VECTOR_WARPS)
    }
}
