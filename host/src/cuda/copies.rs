//! One op's copies to, from and within its GPU's memory. Regions come from the plan that sized it.

use super::Session;
use super::gpu::Current;
use super::queue::Queue;
use crate::Error;
use crate::executor::Region;

impl Session<'_> {
    /// Zeroes device memory.
    pub fn clear(&mut self, region: Region) -> Result<(), Error> {
        // SAFETY: the region lies in the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.fill(queue.memory + region.offset, 0, region.bytes as usize, queue.work.stream)
        })
    }

    /// Copies device memory to other device memory, from offset `to` on.
    pub fn duplicate(&mut self, from: Region, to: u64) -> Result<(), Error> {
        // SAFETY: both lie in the allocation.
        self.transfer(|driver, Queue { memory, work, .. }| unsafe {
            driver.copy(memory + to, memory + from.offset, from.bytes as usize, work.stream)
        })
    }

    /// Has `fill` write the staging area, and copies that to device memory.
    pub fn upload(&mut self, region: Region, fill: impl FnOnce(&mut [u8])) -> Result<(), Error> {
        let staged = self.staged(region)?;
        fill(staged);
        let (from, bytes) = (staged.as_ptr(), staged.len());
        // SAFETY: the region lies in the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.copy_in(queue.memory + region.offset, from, bytes, queue.work.stream)
        })
    }

    /// Copies device memory to the staging area.
    pub fn download(&mut self, region: Region) -> Result<&[u8], Error> {
        let staged = self.staged(region)?;
        let (to, bytes) = (staged.as_mut_ptr(), staged.len());
        // SAFETY: the region lies in the allocation.
        self.transfer(|driver, queue| unsafe {
            driver.copy_out(to, queue.memory + region.offset, bytes, queue.work.stream)
        })?;
        self.staged(region).map(|staged| &*staged)
    }

    /// [`Self::download`] without a wait, and while a step may be running that does not write the
    /// region. It gives nothing until it is asked again after the copy has ended.
    pub fn try_download(&mut self, region: Region) -> Result<Option<&[u8]>, Error> {
        let (gpu, staging) = (self.gpu(), self.staging_for(region));
        if !self.queue.fetches.is_idle(gpu)? {
            return Ok(None);
        } else if self.fetched.take() == Some(region) {
            // SAFETY: the copy has ended.
            return Ok(Some(unsafe { self.pinned(staging) }));
        }
        let (driver, Queue { memory, pinned, fetches, .. }) = (gpu.enter()?, &mut self.queue);
        fetches.begin();
        // SAFETY: the region lies in the allocation, and the staging area is free: whoever else uses
        // it waits for the copy, and does so only between steps.
        unsafe {
            let to = pinned.add(staging.offset as usize);
            driver.copy_out(to, *memory + region.offset, staging.bytes as usize, fetches.stream)?;
        }
        self.fetched = Some(region);
        fetches.fence(&driver).map(|()| None)
    }

    fn transfer(
        &mut self,
        start: impl FnOnce(&Current<'_>, &Queue<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.reclaim()?;
        // The driver may need an SM for this, or put two streams in one queue.
        self.resident.dismiss();
        self.fetched = None;
        self.queue.lend(|driver, queue| start(driver, queue))?;
        self.queue.work.drain(self.queue.gpu)
    }

    /// As much of the staging area as the region takes.
    fn staged(&mut self, region: Region) -> Result<&mut [u8], Error> {
        self.reclaim()?;
        self.resident.dismiss();
        self.queue.fetches.drain(self.queue.gpu)?;
        self.fetched = None;
        // SAFETY: no work is left that uses it.
        Ok(unsafe { self.pinned(self.staging_for(region)) })
    }

    fn staging_for(&self, region: Region) -> Region {
        debug_assert!(region.bytes <= self.staging.bytes);
        self.staging.part(0, region.bytes.min(self.staging.bytes))
    }
}
