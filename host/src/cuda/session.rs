//! One op's steps on its GPU, through the mailbox.
//!
//! The mailbox is pinned memory that the kernel addresses directly. The host writes the inputs,
//! launches, and looks until every block has left its receipt there, which is sooner than the driver
//! would tell.

use core::sync::atomic::{AtomicU64, Ordering};

use deltastep_gpu::report::Receipt;

use super::driver::fetch;
use super::gpu::Gpu;
use super::kernel::GpuLauncher;
use super::queue::Queue;
use super::resident::Resident;
use crate::executor::{Addresses, Exchange, Function, Plan, Region};
use crate::{Deadline, Error, Residence, Stream};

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
    pub(super) queue: Queue<'g>,
    pub(crate) resident: Resident,
    /// Where the kernel finds the mailbox: the pinned memory, or else its copy on the device.
    mailbox_address: u64,
    receipts: Region,
    /// In the pinned memory, after the mailbox.
    pub(super) staging: Region,
    /// The device memory that the staging area has, or is getting, without anybody waiting.
    pub(super) fetched: Option<Region>,
    running: Option<Running>,
    /// Of the last timed launch.
    pub profile: Option<StepProfile>,
}

/// A step that has not been seen to end.
#[derive(Clone, Copy)]
struct Running {
    sequence: u64,
    blocks: u32,
    /// The first blocks, whose receipts have come.
    signed: u32,
    next_check: Deadline,
    way: Way,
}

/// How a step was started, and so how its end shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Mapped,
    Resident,
    /// Only the driver can tell that the results have been copied.
    Copied,
    Timed,
}

impl<'g> Session<'g> {
    pub fn new(gpu: &'g Gpu, plan: &Plan) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        let mailbox_copy = plan.caches.then(plan.inputs.end());
        let device_bytes = if gpu.maps_memory { plan.caches.end() } else { mailbox_copy.end() };
        let queue = Queue::new(gpu, device_bytes, plan.pinned_bytes())?;
        let mailbox_address = if gpu.maps_memory {
            // SAFETY: the memory was allocated as mapped.
            fetch(|out| unsafe { driver.mapped_address(out, queue.pinned, 0) })?
        } else {
            queue.memory + mailbox_copy.offset
        };
        let mut session = Self {
            resident: Resident::new(plan, &queue, mailbox_address),
            queue,
            mailbox_address,
            receipts: plan.receipts,
            staging: plan.staging(),
            fetched: None,
            running: None,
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

    /// Succeeds if the GPU has none of the memory, apart from a fetch's.
    pub fn reclaim(&mut self) -> Result<(), Error> {
        if self.running.is_some() { Err(Error::Busy) } else { self.queue.reclaim() }
    }

    pub fn mailbox(&mut self) -> Result<&mut [u8], Error> {
        self.reclaim()?;
        // SAFETY: the GPU does not have the mailbox.
        Ok(unsafe { self.pinned(Region::first(self.staging.offset)) })
    }

    /// A part of the mailbox that holds inputs, which no kernel writes.
    pub fn inputs(&self, region: Region) -> &[u8] {
        let len = region.bytes.min(self.staging.offset.saturating_sub(region.offset)) as usize;
        // SAFETY: it lies in the pinned memory, which is initialised, and the host is not writing it.
        unsafe {
            core::slice::from_raw_parts(self.queue.pinned.wrapping_add(region.offset as usize), len)
        }
    }

    /// Has `launch` start step number `sequence`. It gives the number of blocks in its last launch.
    pub fn start(
        &mut self,
        exchange: Exchange,
        sequence: u64,
        launch: impl FnOnce(GpuLauncher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        self.resident.dismiss();
        let (maps_memory, mailbox) = (self.gpu().maps_memory, self.mailbox_address);
        let blocks = self.queue.lend(|driver, queue| {
            let (stream, [start, end]) = (queue.work.stream, queue.timers);
            // SAFETY: all of it lies in the queue's allocations, which outlive the work.
            unsafe {
                if !maps_memory {
                    let Region { offset, bytes } = exchange.inputs;
                    let from = queue.pinned.add(offset as usize);
                    driver.copy_in(mailbox + offset, from, bytes as usize, stream)?;
                }
                if exchange.timed {
                    driver.record_event(start, stream)?;
                }
                let blocks = launch(GpuLauncher { driver, stream })?;
                if exchange.timed {
                    driver.record_event(end, stream)?;
                }
                if !maps_memory {
                    let Region { offset, bytes } = exchange.results;
                    let to = queue.pinned.add(offset as usize);
                    driver.copy_out(to, mailbox + offset, bytes as usize, stream)?;
                }
                if exchange.timed || !maps_memory {
                    queue.work.fence(driver)?;
                }
                Ok(blocks)
            }
        })?;
        let plain = if maps_memory { Way::Mapped } else { Way::Copied };
        self.follow(sequence, blocks, if exchange.timed { Way::Timed } else { plain });
        Ok(())
    }

    /// Calls on the resident kernel, which suits this step, and starts it if need be.
    pub fn ring(&mut self, sequence: u64, slot: u16) -> Result<(), Error> {
        self.reclaim()?;
        let blocks = self.resident.ring(&mut self.queue, sequence, slot)?;
        self.follow(sequence, blocks, Way::Resident);
        Ok(())
    }

    /// Whether the last step has ended. With [`Error::Stalled`] it never will.
    pub fn poll(&mut self) -> Result<bool, Error> {
        let Some(mut running) = self.running else { return Ok(true) };
        let has_ended = self.look(&mut running);
        let is_over = matches!(has_ended, Ok(true) | Err(Error::Stalled));
        self.running = (!is_over).then_some(running);
        has_ended
    }

    /// Has `launch` put a step on the caller's stream, without the mailbox.
    pub fn enqueue(
        &mut self,
        stream: Stream<'_>,
        launch: impl FnOnce(GpuLauncher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        self.reclaim()?;
        self.resident.dismiss();
        launch(GpuLauncher { driver: &self.queue.gpu.enter()?, stream: stream.handle }).map(drop)
    }

    pub fn set_priority(&mut self, priority: u8) -> Result<(), Error> {
        self.reclaim()?;
        self.resident.dismiss();
        self.queue.set_priority(priority)
    }

    /// Asks the resident kernel to leave, and waits until it has.
    pub fn vacate(&mut self) -> Result<(), Error> {
        self.reclaim()?;
        self.resident.dismiss();
        self.queue.residents.drain(self.queue.gpu)
    }

    /// No step may be running.
    pub fn set_mode(&mut self, mode: Option<(Function, Residence)>) -> Result<(), Error> {
        if mode.is_some() {
            self.queue.lodge()?;
        }
        self.resident.set_mode(mode);
        Ok(())
    }

    /// # Safety
    ///
    /// The region is a piece of the pinned memory that the GPU does not have.
    pub(super) unsafe fn pinned(&mut self, Region { offset, bytes }: Region) -> &mut [u8] {
        // SAFETY: the caller's contract, and the memory is initialised.
        unsafe {
            core::slice::from_raw_parts_mut(self.queue.pinned.add(offset as usize), bytes as usize)
        }
    }

    fn follow(&mut self, sequence: u64, blocks: u32, way: Way) {
        let next_check = Deadline::after_us(FAULT_CHECK_US);
        self.running = Some(Running { sequence, blocks, signed: 0, next_check, way });
    }

    fn look(&mut self, running: &mut Running) -> Result<bool, Error> {
        let (gpu, receipts) = (self.gpu(), self.receipts());
        match running.way {
            Way::Copied => return self.queue.work.is_idle(gpu),
            Way::Timed => return self.time(running.blocks),
            Way::Resident => self.resident.follow_up(&mut self.queue)?,
            Way::Mapped => {}
        }
        let mut is_idle = false;
        if !receipts.are_in(running) && running.next_check.has_passed() {
            let Queue { work, residents, .. } = &mut self.queue;
            is_idle = if running.way == Way::Resident { residents } else { work }.is_idle(gpu)?;
            // Not after a fault, which the next call is to report too.
            running.next_check = Deadline::after_us(FAULT_CHECK_US);
        }
        if receipts.are_in(running) {
            self.queue.work.is_busy = false;
            return Ok(true);
        }
        // A resident kernel that has only just left will be followed by another.
        let is_lost = is_idle && !(running.way == Way::Resident && self.resident.has_missed_call());
        if is_lost { Err(Error::Stalled) } else { Ok(false) }
    }

    /// Whether a timed step has ended, and then its profile.
    fn time(&mut self, blocks: u32) -> Result<bool, Error> {
        let (gpu, [start, end]) = (self.gpu(), self.queue.timers);
        if !self.queue.work.is_idle(gpu)? {
            return Ok(false);
        }
        let driver = gpu.enter()?;
        // SAFETY: both events have been reached.
        let elapsed_ms = fetch(|out| unsafe { driver.elapsed_ms(out, start, end) })?;
        let sms_used = self.receipts().sms_used(blocks);
        self.profile = Some(StepProfile { device_us: 1e3 * elapsed_ms, sms_used });
        Ok(true)
    }

    fn receipts(&self) -> Receipts {
        Receipts(self.queue.pinned.wrapping_add(self.receipts.offset as usize).cast())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.resident.dismiss();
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

    fn are_in(self, step: &mut Running) -> bool {
        while step.signed < step.blocks && self.get(step.signed).sequence() == step.sequence {
            step.signed += 1;
        }
        step.signed == step.blocks
    }

    fn sms_used(self, blocks: u32) -> usize {
        let mut used = [0u64; Receipt::MAX_SMS as usize / 64];
        for sm in (0..blocks).map(|block| self.get(block).sm() as usize) {
            used[sm / 64] |= 1 << (sm % 64);
        }
        used.iter().map(|word| word.count_ones() as usize).sum()
    }
}
