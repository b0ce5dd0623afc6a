//! The shared memory through which a job's vectors pass from warp to warp.

use super::Layout;
use super::job::Place;
use crate::simt::{Mask, Shared};

// The notes at the start of a stage: five verdicts, β, and where the next job's state lies.
const VERDICTS: u32 = 5;
const BETA: u32 = 5;
const NEXT_BANK: u32 = 6;
const NEXT_HEAD: u32 = 7;
const NOTES: u32 = 8;

/// In order: the notes, the decay, q, k, v, the gain, Dᵀk and Dᵀq.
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
        NOTES + 3 * layout.key_width() + 4 * layout.value_width()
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

    /// Dᵀk and then Dᵀq, each as wide as v.
    #[inline(always)]
    pub fn sums(&self) -> Shared {
        self.memory.part(NOTES + 3 * self.key_width + 2 * self.value_width, 2 * self.value_width)
    }

    /// Notes whether all that a warp saw was finite.
    #[inline(always)]
    pub fn set_verdict(&self, number: u32, sound: Mask) {
        self.memory.set(number, if sound.all() { 1.0 } else { 0.0 });
    }

    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        let mut all = 1.0;
        for number in 0..VERDICTS {
            all *= self.memory.get(number);
        }
        all == 1.0
    }

    #[inline(always)]
    pub fn set_beta(&self, beta: f32) {
        self.memory.set(BETA, beta);
    }

    #[inline(always)]
    pub fn beta(&self) -> f32 {
        self.memory.get(BETA)
    }

    #[inline(always)]
    pub fn set_next(&self, place: Place) {
        self.memory.set(NEXT_BANK, f32::from_bits(place.bank));
        self.memory.set(NEXT_HEAD, f32::from_bits(place.head));
    }

    /// The committed state of the block's next job, if it has one.
    #[inline(always)]
    pub fn next(&self) -> Place {
        Place {
            bank: self.memory.get(NEXT_BANK).to_bits(),
            head: self.memory.get(NEXT_HEAD).to_bits(),
        }
    }
}
