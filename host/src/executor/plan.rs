//! How much memory an op takes, and where each piece of it lies.
//!
//! One `const fn` does both, so the size of an arena and its use cannot disagree.

use core::ops::Range;

use deltastep_gpu::commit::Ledger;
use deltastep_gpu::program::{Params, Vigil};
use deltastep_gpu::report::Report;
use deltastep_gpu::simt::Span;

use super::Capacity;
use crate::{bytes, recording};

/// Every piece starts on a cache line of the GPU.
pub(crate) const ALIGN: u64 = 128;

/// Weights and state pass through pinned memory of this size on their way to and from a GPU.
pub(crate) const STAGING_BYTES: u64 = 64 << 10;

/// The most blocks in a launch: above what any GPU runs at once.
pub(crate) const MAX_BLOCKS: u32 = 1024;

/// The memory that an op takes, apart from the stack. A size that does not fit in a `usize` is
/// `usize::MAX`. Sizes may change between releases, so take them from here and not from a literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Footprint {
    /// An arena that is enough on any device. A GPU touches only `cuda_host_bytes` of it.
    pub host_bytes: usize,
    /// An arena that is enough on a GPU.
    pub cuda_host_bytes: usize,
    /// What a GPU allocates. Without mapped memory it adds a copy of the mailbox,
    /// which is less than `pinned_bytes`.
    pub device_bytes: u64,
    /// The pinned host memory that the driver allocates for a GPU.
    pub pinned_bytes: usize,
    /// The part of `device_bytes` that holds both banks of all slots.
    pub state_bytes: u64,
    /// The part of `device_bytes` that holds the weights.
    pub weights_bytes: u64,
    /// The part of `device_bytes` that a program's scratch buffers and a prefill share.
    pub scratch_bytes: u64,
    /// The part of `device_bytes` that holds the attention caches of all slots.
    pub cache_bytes: u64,
    /// The largest snapshot of a slot.
    pub snapshot_bytes: usize,
    pub(crate) recording: recording::Sizes,
}

impl Footprint {
    /// The memory in which a flight recorder always has at least the last `steps` calls of a slot,
    /// and at most about twice as many. Each token of a prefill counts as a call.
    pub const fn recording_bytes(&self, steps: usize) -> usize {
        saturate(self.recording.total_bytes(steps as u64))
    }
}

/// A piece of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub offset: u64,
    pub bytes: u64,
}

impl Region {
    /// The piece of `bytes` that starts at the next cache line after this one.
    pub const fn then(self, bytes: u64) -> Self {
        Self { offset: self.end().next_multiple_of(ALIGN), bytes }
    }

    pub const fn first(bytes: u64) -> Self {
        Self { offset: 0, bytes }
    }

    pub const fn end(self) -> u64 {
        self.offset + self.bytes
    }

    /// Piece `index` of those of `bytes` each that make up this one.
    pub const fn nth(self, index: usize, bytes: u64) -> Self {
        Self { offset: self.offset + index as u64 * bytes, bytes }
    }

    /// The `bytes` from `start` on.
    pub const fn part(self, start: u64, bytes: u64) -> Self {
        Self { offset: self.offset + start, bytes }
    }

    /// This piece of an allocation.
    pub fn of(self, allocation: &[u8]) -> &[u8] {
        bytes::part(allocation, self.range())
    }

    pub fn of_mut(self, allocation: &mut [u8]) -> &mut [u8] {
        bytes::part_mut(allocation, self.range())
    }

    /// The allocation exists, and so fits in a `usize`.
    const fn range(self) -> Range<usize> {
        self.offset as usize..self.end() as usize
    }

    /// The kernel's view of it, in an allocation at `base`.
    pub const fn span<T: Copy>(self, base: u64) -> Span<T> {
        Span::new(base + self.offset, self.bytes / size_of::<T>() as u64)
    }
}

/// What an op or a program needs at its capacity.
pub(crate) struct Needs {
    pub weights_bytes: u64,
    pub bank_bytes: u64,
    pub scratch_bytes: u64,
    /// Device memory that it cuts up by itself.
    pub extra_bytes: u64,
    /// Of all slots.
    pub cache_bytes: u64,
    /// Of all inputs, each on a cache line of its own.
    pub input_bytes: u64,
    /// Of all outputs, likewise.
    pub output_bytes: u64,
    pub max_blocks: u64,
    pub recording: recording::Sizes,
    /// For one block on the CPU executor.
    pub workspace_bytes: u64,
    /// What it keeps in the arena on any device.
    pub kept_bytes: u64,
}

/// The pieces of an op's three allocations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub capacity: Capacity,
    pub bank_bytes: u64,
    pub recording: recording::Sizes,

    // Device memory.
    pub ledgers: Region,
    /// A resident kernel's own words.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub vigil: Region,
    pub weights: Region,
    pub banks: Region,
    pub scratch: Region,
    pub extra: Region,
    /// Last, as nothing has to clear them.
    pub caches: Region,

    // The mailbox. What the device writes comes first, so that one copy can fetch it.
    pub receipts: Region,
    /// A word for each row, and one for a barrier that did not open.
    pub failures: Region,
    pub output: Region,
    pub inputs: Region,

    // The arena. A GPU uses the first piece only; the CPU keeps the other two allocations here.
    /// A bit for each slot, to find one that a batch names twice.
    pub marks: Region,
    /// One for each thread.
    pub workspaces: Region,
    pub cpu_mailbox: Region,
    pub cpu_memory: Region,
    /// At the end of the arena, on any device.
    pub kept_bytes: u64,
}

impl Plan {
    pub const LEDGER_BYTES: u64 = Ledger::WORDS as u64 * 8;

    /// The program kernel's argument, with room for its function and its grid.
    pub const STANDING_BYTES: u64 = size_of::<Params>() as u64 + ALIGN;

    /// `capacity` has been checked.
    pub const fn new(needs: &Needs, capacity: Capacity) -> Self {
        let slots = capacity.slots as u64;
        let ledgers = Region::first(slots * Self::LEDGER_BYTES);
        let vigil = ledgers.then(8 * Vigil::DEVICE_WORDS);
        let weights = vigil.then(needs.weights_bytes);
        let banks = weights.then((slots + capacity.all_slots() as u64) * needs.bank_bytes);
        let scratch = banks.then(needs.scratch_bytes);
        let extra = scratch.then(needs.extra_bytes);
        let caches = extra.then(needs.cache_bytes);

        let blocks =
            if needs.max_blocks < MAX_BLOCKS as u64 { needs.max_blocks } else { MAX_BLOCKS as u64 };
        let receipts = Region::first(8 * blocks);
        let failures = receipts.then(8 * (capacity.batch as u64 + 1));
        let output = failures.then(needs.output_bytes);
        let inputs = output.then(needs.input_bytes);

        let marks = Region::first(slots.div_ceil(8));
        let workspace_bytes = needs.workspace_bytes.next_multiple_of(ALIGN);
        let workspaces = marks.then(capacity.threads as u64 * workspace_bytes);
        let cpu_mailbox = workspaces.then(inputs.end());
        let cpu_memory = cpu_mailbox.then(caches.end());
        Self {
            capacity,
            bank_bytes: needs.bank_bytes,
            recording: needs.recording,
            ledgers,
            vigil,
            weights,
            banks,
            scratch,
            extra,
            caches,
            receipts,
            failures,
            output,
            inputs,
            marks,
            workspaces,
            cpu_mailbox,
            cpu_memory,
            kept_bytes: needs.kept_bytes,
        }
    }

    /// The arena on the CPU, with room to align it.
    pub const fn host_bytes(&self) -> u64 {
        self.cpu_memory.end() + ALIGN - 1 + self.kept_bytes
    }

    /// The arena on a GPU.
    pub const fn cuda_host_bytes(&self) -> u64 {
        self.marks.bytes + self.kept_bytes
    }

    /// Follows the mailbox in pinned memory.
    pub const fn staging(&self) -> Region {
        self.inputs.then(STAGING_BYTES)
    }

    /// The host's word for a resident kernel.
    pub const fn doorbell(&self) -> Region {
        self.staging().then(8)
    }

    /// That kernel's word for the host.
    pub const fn farewell(&self) -> Region {
        self.doorbell().then(8)
    }

    /// That kernel's launch, which only the host reads. Here it does not weigh on every move of an op.
    pub const fn standing(&self) -> Region {
        self.farewell().then(Self::STANDING_BYTES)
    }

    pub const fn pinned_bytes(&self) -> u64 {
        self.standing().end()
    }

    pub const fn footprint(&self) -> Footprint {
        Footprint {
            host_bytes: saturate(self.host_bytes()),
            cuda_host_bytes: saturate(self.cuda_host_bytes()),
            device_bytes: self.caches.end(),
            pinned_bytes: saturate(self.pinned_bytes()),
            state_bytes: self.banks.bytes,
            weights_bytes: self.weights.bytes,
            scratch_bytes: self.scratch.bytes,
            cache_bytes: self.caches.bytes,
            snapshot_bytes: saturate(self.recording.snapshot_bytes),
            recording: self.recording,
        }
    }

    /// Where launch number `sequence` reports, in the mailbox at `mailbox`.
    pub const fn report(&self, mailbox: u64, sequence: u64) -> Report {
        let (failures, receipts) = (self.failures.span(mailbox), self.receipts.span(mailbox));
        Report { sequence, failures, receipts }
    }
}

/// `Ord::max` cannot run in a constant.
pub(crate) const fn max(a: u64, b: u64) -> u64 {
    if a > b { a } else { b }
}

pub(crate) const fn saturate(bytes: u64) -> usize {
    if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
}
