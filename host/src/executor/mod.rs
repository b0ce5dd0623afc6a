//! The one path to the hardware.
//!
//! An op sees the same three things on either device: device memory, which it reaches in pieces; a
//! mailbox, which both sides can address; and a launch that it waits for.

mod cpu;
mod plan;

use deltastep_gpu::delta::{Layout, Params, Split, Variant};
#[cfg(feature = "cuda")]
pub(crate) use plan::saturate;
pub use plan::{Capacity, Footprint};
pub(crate) use plan::{Needs, Plan, Region};

#[cfg(feature = "cuda")]
use crate::cuda::Session;
use crate::{Device, Error, Memory};
use cpu::CpuArena;

/// Where an op's allocations start, as its kernel addresses them.
#[derive(Clone, Copy)]
pub(crate) struct Addresses {
    pub memory: u64,
    pub mailbox: u64,
}

/// A launch that the host waits for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the CPU needs no copies"))]
pub(crate) struct Launch {
    pub blocks: u32,
    /// What the kernel reads in the mailbox.
    pub inputs: Region,
    /// What it writes there.
    pub results: Region,
    /// Whether to time it on the device.
    pub timed: bool,
}

/// An op's memory and kernel on a device.
pub(crate) struct Executor<'a> {
    /// `None` on the CPU.
    #[cfg(feature = "cuda")]
    pub session: Option<Session<'a>>,
    pub plan: Plan,
    arena: Memory<'a>,
    variant: Variant,
    sm_limit: Option<u32>,
}

impl<'a> Executor<'a> {
    /// Takes the memory. The mailbox starts as zeros, and device memory with any contents.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn new(
        device: &'a Device,
        arena: Memory<'a>,
        plan: Plan,
        layout: &Layout,
    ) -> Result<Self, Error> {
        let needed_bytes = plan.host_bytes();
        #[cfg(feature = "cuda")]
        let needed_bytes = if device.gpu.is_some() { plan.marks.bytes } else { needed_bytes };
        let available_bytes = arena.len() as u64;
        if available_bytes < needed_bytes {
            return Err(Error::ArenaTooSmall { needed_bytes, available_bytes });
        }
        let mut executor = Self {
            #[cfg(feature = "cuda")]
            session: device.gpu.as_ref().map(|gpu| Session::new(gpu, &plan, layout)).transpose()?,
            plan,
            arena,
            variant: Variant::of(layout),
            sm_limit: None,
        };
        executor.marks().fill(0);
        executor.mailbox()?.fill(0);
        Ok(executor)
    }

    pub fn marks(&mut self) -> &mut [u8] {
        &mut self.arena[self.plan.marks.range()]
    }

    /// The host's side of the mailbox, unless a late launch still has it.
    pub fn mailbox(&mut self) -> Result<&mut [u8], Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.mailbox();
        }
        Ok(CpuArena::new(&mut self.arena, &self.plan).mailbox())
    }

    pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
        let max = plan::MAX_BLOCKS as usize;
        #[cfg(feature = "cuda")]
        let max = self.session.as_ref().map_or(max, Session::sm_count);
        if let Some(limit) = limit {
            Error::check_range("the limit on SMs", limit, 1, max)?;
        }
        self.sm_limit = limit.map(|limit| limit as u32);
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            session.is_confined = limit.is_some();
        }
        Ok(())
    }

    /// The SMs that a launch may use.
    #[cfg(feature = "cuda")]
    pub fn sms(&self) -> u32 {
        self.sm_limit.unwrap_or(self.session.as_ref().map_or(1, Session::sm_count) as u32)
    }

    /// Shares `jobs` jobs among no more blocks than run at once. A block runs on one SM, so a limit
    /// on SMs is a limit on blocks.
    pub fn split(&self, jobs: u32) -> Split {
        let at_once = cpu::DEFAULT_BLOCKS;
        #[cfg(feature = "cuda")]
        let at_once = self.session.as_ref().map_or(at_once, Session::resident_blocks);
        Split::in_turn(jobs, self.sm_limit.unwrap_or(at_once).min(plan::MAX_BLOCKS))
    }

    /// Runs the kernel and waits for it. `params` must make views of the plan's pieces only.
    pub fn run(
        &mut self,
        launch: Launch,
        params: impl FnOnce(Addresses) -> Params,
    ) -> Result<(), Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.run(launch, &params(session.addresses()));
        }
        CpuArena::new(&mut self.arena, &self.plan).run(&self.variant, launch, params);
        Ok(())
    }

    /// Zeroes device memory.
    pub fn clear(&mut self, region: Region) -> Result<(), Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.clear(region);
        }
        CpuArena::new(&mut self.arena, &self.plan).device_memory(region).fill(0);
        Ok(())
    }

    /// Writes `pieces` of device memory. `fill` gets the number of each, and zeros to write over.
    pub fn write(
        &mut self,
        pieces: Pieces,
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Result<(), Error> {
        for (first, region) in pieces.batches() {
            let mut fill = |bytes: &mut [u8]| {
                bytes.fill(0);
                let batch = bytemuck::cast_slice_mut(bytes).chunks_exact_mut(pieces.len);
                (first..).zip(batch).for_each(|(index, piece)| fill(index, piece));
            };
            #[cfg(feature = "cuda")]
            if let Some(session) = &mut self.session {
                session.upload(region, fill)?;
                continue;
            }
            fill(CpuArena::new(&mut self.arena, &self.plan).device_memory(region));
        }
        Ok(())
    }

    /// Reads `pieces` of device memory, and shows each to `take` with its number.
    pub fn read(
        &mut self,
        pieces: Pieces,
        mut take: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        for (first, region) in pieces.batches() {
            let batch = bytemuck::cast_slice(self.fetch(region)?).chunks_exact(pieces.len);
            (first..).zip(batch).for_each(|(index, piece)| take(index, piece));
        }
        Ok(())
    }

    /// Device memory that fits the staging area.
    pub fn fetch(&mut self, region: Region) -> Result<&[u8], Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.download(region);
        }
        Ok(CpuArena::new(&mut self.arena, &self.plan).device_memory(region))
    }
}

/// A run of `count` pieces of `len` floats each, from float `start` of `region` on. One piece fits
/// the staging area.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub region: Region,
    pub start: u32,
    pub len: usize,
    pub count: usize,
}

impl Pieces {
    /// As many pieces at a time as fit the staging area, with the number of the first.
    fn batches(self) -> impl Iterator<Item = (usize, Region)> {
        let piece_bytes = 4 * self.len as u64;
        let count = if self.len == 0 { 0 } else { self.count };
        let per_batch = (plan::STAGING_BYTES / piece_bytes.max(1)) as usize;
        (0..count).step_by(per_batch).map(move |first| {
            let offset =
                self.region.offset + 4 * u64::from(self.start) + first as u64 * piece_bytes;
            (first, Region { offset, bytes: per_batch.min(count - first) as u64 * piece_bytes })
        })
    }
}
