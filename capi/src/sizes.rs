//! What an op has room for, and the memory that this takes.

use deltastep::{Capacity, Footprint};

use crate::op::DeltastepOp;
use crate::prefill;
use crate::raw::{self, Handle};
use crate::status::Failure;

/// What an op has room for.
#[repr(C)]
pub struct DeltastepCapacity {
    /// The sequences that it keeps the state of. 0 means 1, here and in the next two.
    pub slots: usize,
    /// The most slots in one call.
    pub batch: usize,
    /// The most tokens of each in one call of a model.
    pub tokens: usize,
    /// Unless 0, makes room for a flight recorder, whose memory is then sized for so many steps.
    pub recorded_steps: usize,
    /// Unless 0, makes room for a prefill of any length, which runs in pieces of up to so many tokens.
    pub piece_tokens: usize,
    /// `DELTASTEP_PREFILL_EXACT` or `DELTASTEP_PREFILL_FAST`. `deltastep_prefill_mode` tells which it gets.
    pub prefill_mode: u64,
    pub reserved: [u64; 2],
}

/// The memory that an op takes. Sizes may change between releases.
#[repr(C)]
pub struct DeltastepFootprint {
    /// What to open it with, on any device.
    pub host_bytes: usize,
    /// What is enough on a GPU.
    pub cuda_host_bytes: usize,
    /// What the GPU's driver allocates on the device.
    pub device_bytes: u64,
    /// What it allocates on the host.
    pub pinned_bytes: usize,
    /// The largest snapshot of a slot.
    pub snapshot_bytes: usize,
    /// What to give `deltastep_record`.
    pub recording_bytes: usize,
    pub reserved: [u64; 8],
}

impl DeltastepCapacity {
    pub fn get(&self) -> Result<Capacity, Failure> {
        raw::check_reserved(&self.reserved)?;
        let capacity = Capacity::new(self.slots.max(1), self.batch.max(1))
            .with_tokens(self.tokens.max(1))
            .with_prefill(self.piece_tokens)
            .with_prefill_mode(prefill::mode(self.prefill_mode)?);
        Ok(if self.recorded_steps > 0 { capacity.with_recorder() } else { capacity })
    }

    pub fn footprint(&self, own: Footprint) -> DeltastepFootprint {
        DeltastepFootprint {
            host_bytes: own.host_bytes.saturating_add(DeltastepOp::BYTES),
            cuda_host_bytes: own.cuda_host_bytes.saturating_add(DeltastepOp::BYTES),
            device_bytes: own.device_bytes,
            pinned_bytes: own.pinned_bytes,
            snapshot_bytes: own.snapshot_bytes,
            recording_bytes: if self.recorded_steps > 0 {
                own.recording_bytes(self.recorded_steps)
            } else {
                0
            },
            reserved: [0; 8],
        }
    }
}
