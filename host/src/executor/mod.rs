//! The one path to the hardware.
//!
//! An op or a program sees the same things on either device: device memory, which it reaches in
//! pieces; a mailbox, which both sides can address; slots; and a launcher for its kernels. A step
//! through the mailbox is a `flight`, which the executor follows from its start to its results.

mod capacity;
mod copies;
mod cpu;
mod flight;
#[allow(unsafe_code)]
mod launch;
mod places;
mod plan;
mod slots;
#[allow(unsafe_code)]
mod solo;
mod threads;

use core::panic::AssertUnwindSafe;

use deltastep_gpu::native::Bodies;

pub use capacity::Capacity;
pub(crate) use copies::Pieces;
pub(crate) use flight::{Flight, Request};
pub(crate) use launch::{Addresses, EntryPoint, Exchange, Function, Grid, Launcher, Start};
pub(crate) use places::{Output, Place, Places};
pub use plan::Footprint;
pub(crate) use plan::{ALIGN, Needs, Plan, Region, STAGING_BYTES, max, saturate};
pub use slots::SlotStatus;
pub(crate) use solo::{PLACES, SoloKernels};
pub use threads::Threads;

#[cfg(feature = "cuda")]
use crate::cuda::{Gpu, Session};
use crate::recording::Recorder;
use crate::state::Fingerprint;
use crate::{Device, Error, Identity, Memory};
use cpu::CpuArena;

/// As long as a Jetson's own watchdog.
const DEFAULT_TIMEOUT_US: u64 = 5_000_000;

/// An op's or a program's memory on a device.
pub(crate) struct Executor<'a> {
    /// `None` on the CPU.
    #[cfg(feature = "cuda")]
    pub session: Option<Session<'a>>,
    pub plan: Plan,
    pub arena: Memory<'a>,
    /// Nothing here relies on their state, so a panic cannot leave it broken for us.
    pub threads: AssertUnwindSafe<Option<&'a dyn Threads>>,
    /// What the CPU runs.
    pub bodies: Bodies,
    /// What its snapshots and recordings belong to.
    pub identity: Identity,
    pub recorder: Option<Recorder<'a>>,
    /// For a step that is waited for at once.
    pub timeout_us: u64,
    pub flight: Flight,
    sm_limit: Option<u32>,
    /// What cut a step short after one of its launches, until the ledgers have been mended.
    interruption: Option<Error>,
}

impl<'a> Executor<'a> {
    /// Takes the memory. The mailbox starts as zeros, and device memory with any contents.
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
            bodies: device.bodies.unwrap_or_else(Bodies::quickest),
            identity: Fingerprint::default().identity(),
            recorder: None,
            timeout_us: DEFAULT_TIMEOUT_US,
            flight: Flight::default(),
            sm_limit: None,
            interruption: None,
        };
        plan.marks.of_mut(&mut executor.arena).fill(0);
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

    /// A part of the mailbox's inputs, which may be read while a step runs.
    pub fn inputs(&mut self, region: Region) -> &[u8] {
        #[cfg(feature = "cuda")]
        if let Some(session) = &self.session {
            return session.inputs(region);
        }
        region.of(CpuArena::new(&mut self.arena, &self.plan).mailbox())
    }

    pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
        let max = plan::MAX_BLOCKS as usize;
        #[cfg(feature = "cuda")]
        let max = self.gpu().map_or(max, |gpu| gpu.info.sm_count);
        if let Some(limit) = limit {
            Error::check_range("the limit on SMs", limit, 1, max)?;
        }
        self.sm_limit = limit.map(|limit| limit as u32);
        self.outdate_launches();
        Ok(())
    }

    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn set_priority(&mut self, priority: u8) -> Result<(), Error> {
        self.settle()?;
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            session.set_priority(priority)?;
        }
        Ok(())
    }

    pub fn is_resident(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Some(session) = &self.session {
            return session.resident.function().is_some();
        }
        false
    }

    pub fn resident_launches(&self) -> u64 {
        #[cfg(feature = "cuda")]
        if let Some(session) = &self.session {
            return session.resident.launches;
        }
        0
    }

    /// For when a setting has changed that a resident kernel was launched with.
    pub fn outdate_launches(&mut self) {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            session.resident.outdate();
        }
    }
}
