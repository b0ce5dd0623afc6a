//! The one path to the hardware.
//!
//! An op or a program sees the same things on either device: device memory, which it reaches in
//! pieces; a mailbox, which both sides can address; slots; and a launcher for its kernels.

mod capacity;
mod copies;
mod cpu;
#[allow(unsafe_code)]
mod launch;
mod plan;
mod slots;
mod threads;

use core::panic::AssertUnwindSafe;

pub use capacity::Capacity;
pub(crate) use copies::Pieces;
pub(crate) use launch::{Addresses, EntryPoint, Exchange, Function, Grid, Launcher, Start};
pub use plan::Footprint;
pub(crate) use plan::{ALIGN, Needs, Plan, Region, saturate};
pub use slots::SlotStatus;
pub use threads::Threads;

#[cfg(feature = "cuda")]
use crate::cuda::{Gpu, Session};
use crate::{Device, Error, Memory};
use cpu::CpuArena;

/// An op's or a program's memory on a device.
pub(crate) struct Executor<'a> {
    /// `None` on the CPU.
    #[cfg(feature = "cuda")]
    pub session: Option<Session<'a>>,
    pub plan: Plan,
    pub arena: Memory<'a>,
    /// Nothing here relies on their state, so a panic cannot leave it broken for us.
    pub threads: AssertUnwindSafe<Option<&'a dyn Threads>>,
    sm_limit: Option<u32>,
    /// Steps through the mailbox so far.
    sequence: u64,
    /// The slots that failed in the last of them.
    failed: heapless::Vec<u16, { Capacity::MAX_BATCH }>,
}

impl<'a> Executor<'a> {
    /// Takes the memory. The mailbox starts as zeros, and device memory with any contents.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn new(device: &'a Device, arena: Memory<'a>, plan: Plan) -> Result<Self, Error> {
        let needed_bytes = plan.host_bytes();
        #[cfg(feature = "cuda")]
        let needed_bytes = if device.gpu.is_some() { plan.cuda_host_bytes() } else { needed_bytes };
        let available_bytes = arena.len() as u64;
        if available_bytes < needed_bytes {
            return Err(Error::ArenaTooSmall { needed_bytes, available_bytes });
        }
        let mut executor = Self {
            #[cfg(feature = "cuda")]
            session: device.gpu.as_ref().map(|gpu| Session::new(gpu, &plan)).transpose()?,
            plan,
            arena,
            threads: AssertUnwindSafe(None),
            sm_limit: None,
            sequence: 0,
            failed: heapless::Vec::new(),
        };
        executor.arena[plan.marks.range()].fill(0);
        executor.mailbox()?.fill(0);
        Ok(executor)
    }

    #[cfg(feature = "cuda")]
    pub fn gpu(&self) -> Option<&'a Gpu> {
        self.session.as_ref().map(Session::gpu)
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
        let max = self.gpu().map_or(max, |gpu| gpu.info.sm_count);
        if let Some(limit) = limit {
            Error::check_range("the limit on SMs", limit, 1, max)?;
        }
        self.sm_limit = limit.map(|limit| limit as u32);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub fn set_timeout_us(&mut self, timeout_us: u64) {
        if let Some(session) = &mut self.session {
            session.timeout_us = timeout_us;
        }
    }
}
