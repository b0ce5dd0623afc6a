//! One op's traffic with its GPU: copies, and launches through the mailbox.
//!
//! The mailbox is pinned memory that the kernel addresses directly. The host writes the inputs,
//! launches, and spins until every block has left its receipt there, which is sooner than the
//! driver would tell.

use core::sync::atomic::{AtomicU64, Ordering};

use deltastep_gpu::report::Receipt;

use super::driver::fetch;
use super::gpu::{Current, Gpu};
use super::kernel::GpuLauncher;
use super::queue::{PATIENCE_US, Queue, spin};
use crate::executor::{Addresses, Exchange, Plan, Region};
use crate::{Error, Stream};

/// As long as a Jetson's own watchdog.
const DEFAULT_TIMEOUT_US: u64 = 5_000_000;

/// A launch that faults leaves no receipts, so a longer wait asks the driver this often.
const FAULT_CHECK_US: u64 = 500;

/// What one launch took on the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepProfile {
    /// The time between two events around the launch. It includes the kernel's reads and writes of
    /// host memory, and a few microseconds that the events themselves take.
    pub device_us: f32,
    /// How many different SMs ran a block, by their `%smid`.
    pub sms_used: usize,
}

pub(crate) struct Session<'g> {
    queue: Queue<'g>,
    /// Where the kernel finds the mailbox: the pinned memory, or else its copy on the device.
    mailbox_address: u64,
    receipts: Region,
    /// In the pinned memory, after the mailbox.
    staging: Region,
    pub timeout_us: u64,
    /// Of the last timed launch.
    pub profile: Option<StepProfile>,
}

impl<'g> Session<'g> {
    pub fn new(gpu: &'g Gpu, plan: &Plan) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        let (staging, mailbox_copy) = (plan.staging(), plan.caches.then(plan.inputs.end()));
        let device_bytes = if gpu.maps_memory { plan.caches.end() } else { mailbox_copy.end() };
        let queue = Queue::new(gpu, device_bytes, staging.end())?;
        let mailbox_address = if gpu.maps_memory {
            // SAFETY: the memory was allocated as mapped.
            fetch(|out| unsafe { driver.mapped_address(out, queue.pinned, 0) })?
        } else {
            queue.memory + mailbox_copy.offset
        };
        let mut session = Self {
            queue,
            mailbox_address,
            receipts: plan.receipts,
            staging,
            timeout_us: DEFAULT_TIMEOUT_US,
            profile: None,
        };
        if !gpu.maps_memory {
            session.clear(mailbox_copy)?;
        }
        Ok(session)
    }

    pub fn addresses(&self) -> Addresses {
        Addresses { memory: self.queue.memory, mailbox: self.mailbox_address }
    }

    pub fn gpu(&self) -> &'g Gpu {
        self.queue.gpu
    }

    pub fn mailbox(&mut self) -> Result<&mut [u8], Error> {
        self.pinned(Region::first(self.staging.offset))
    }

    /// Has `launch` start step number `sequence`, and waits for it. It gives the number of blocks in
    /// its last launch.
    pub fn run(
        &mut self,
        exchange: Exchange,
        sequence: u64,
        launch: impl FnOnce(GpuLauncher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        let (gpu, mailbox, [start, end]) =
            (self.queue.gpu, self.mailbox_address, self.queue.timers);
        let (stream, receipts, mut blocks) = (gpu.stream, self.receipts(), 0);
        self.queue.lend(|driver, queue| {
            // SAFETY: all of it lies in the queue's allocations, which outlive the work.
            unsafe {
                if !gpu.maps_memory {
                    let Region { offset, bytes } = exchange.inputs;
                    let from = queue.pinned.add(offset as usize);
                    driver.copy_in(mailbox + offset, from, bytes as usize, stream)?;
                }
                if exchange.timed {
                    driver.record_event(start, stream)?;
                }
                blocks = launch(GpuLauncher { driver, stream })?;
                if exchange.timed {
                    driver.record_event(end, stream)?;
                }
                if !gpu.maps_memory {
                    let Region { offset, bytes } = exchange.results;
                    let to = queue.pinned.add(offset as usize);
                    driver.copy_out(to, mailbox + offset, bytes as usize, stream)?;
                }
            }
            if !gpu.maps_memory || exchange.timed {
                return queue.drain(driver, self.timeout_us);
            }
            let (mut signed, mut next_check_us) = (0, FAULT_CHECK_US);
            spin(self.timeout_us, |elapsed_us| {
                let is_signed = |block| receipts.get(block).sequence() == sequence;
                while signed < blocks && is_signed(signed) {
                    signed += 1;
                }
                if signed < blocks && elapsed_us >= next_check_us {
                    next_check_us = elapsed_us + FAULT_CHECK_US;
                    queue.is_idle(driver)?;
                }
                Ok(signed == blocks)
            })
        })?;
        if exchange.timed {
            let driver = gpu.enter()?;
            // SAFETY: both events have been reached.
            let elapsed_ms = fetch(|out| unsafe { driver.elapsed_ms(out, start, end) })?;
            let sms_used = receipts.sms_used(blocks);
            self.profile = Some(StepProfile { device_us: 1e3 * elapsed_ms, sms_used });
        }
        Ok(())
    }

    /// Has `launch` put a step on the caller's stream, without the mailbox.
    pub fn enqueue(
        &mut self,
        stream: Stream<'_>,
        launch: impl FnOnce(GpuLauncher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        self.queue.reclaim()?;
        launch(GpuLauncher { driver: &self.queue.gpu.enter()?, stream: stream.handle }).map(drop)
    }

    /// Zeroes device memory.
    pub fn clear(&mut self, region: Region) -> Result<(), Error> {
        // SAFETY: the region comes from the plan that sized the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.fill(queue.memory + region.offset, 0, region.bytes as usize, queue.gpu.stream)
        })
    }

    /// Has `fill` write the staging area, and copies that to device memory.
    pub fn upload(&mut self, region: Region, fill: impl FnOnce(&mut [u8])) -> Result<(), Error> {
        let staged = &mut self.pinned(self.staging)?[..region.bytes as usize];
        fill(staged);
        let (from, bytes) = (staged.as_ptr(), staged.len());
        // SAFETY: the region comes from the plan that sized the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.copy_in(queue.memory + region.offset, from, bytes, queue.gpu.stream)
        })
    }

    /// Copies device memory to the staging area.
    pub fn download(&mut self, region: Region) -> Result<&[u8], Error> {
        let bytes = region.bytes as usize;
        let to = self.pinned(self.staging)?[..bytes].as_mut_ptr();
        // SAFETY: the region comes from the plan that sized the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.copy_out(to, queue.memory + region.offset, bytes, queue.gpu.stream)
        })?;
        Ok(&self.pinned(self.staging)?[..bytes])
    }

    fn transfer(
        &mut self,
        start: impl FnOnce(&Current<'_>, &Queue<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.queue.lend(|driver, queue| {
            start(driver, queue)?;
            queue.drain(driver, PATIENCE_US)
        })
    }

    fn pinned(&mut self, region: Region) -> Result<&mut [u8], Error> {
        self.queue.reclaim()?;
        let len = self.staging.end() as usize;
        // SAFETY: the memory is ours and initialised, and the GPU does not have it.
        Ok(&mut unsafe { core::slice::from_raw_parts_mut(self.queue.pinned, len) }[region.range()])
    }

    fn receipts(&self) -> Receipts {
        Receipts(self.queue.pinned.wrapping_add(self.receipts.offset as usize).cast())
    }
}

/// The mailbox's word for each block. Not kept beyond a call on the session.
#[derive(Clone, Copy)]
struct Receipts(*mut u64);

impl Receipts {
    /// Acquires what the block released: its outputs, its failures and its state.
    fn get(self, block: u32) -> Receipt {
        // SAFETY: the plan has an aligned word for each block, which the GPU writes atomically.
        Receipt(unsafe { AtomicU64::from_ptr(self.0.add(block as usize)) }.load(Ordering::Acquire))
    }

    fn sms_used(self, blocks: u32) -> usize {
        let mut used = [0u64; Receipt::MAX_SMS as usize / 64];
        for sm in (0..blocks).map(|block| self.get(block).sm() as usize) {
            used[sm / 64] |= 1 << (sm % 64);
        }
        used.iter().map(|word| word.count_ones() as usize).sum()
    }
}
