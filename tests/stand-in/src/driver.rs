//! The stand-in's state, the checks that every call passes, and devices and contexts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::memory::{Allocation, KERNEL_VISIBLE, Kind, PINNED};
use crate::resident::Resident;
use crate::stream::{Stream, Work};
use crate::{Board, Report};

/// Values of `CUresult`.
pub mod status {
    /// An argument makes no sense.
    pub const INVALID_VALUE: i32 = 1;
    /// There is no memory to give.
    pub const OUT_OF_MEMORY: i32 = 2;
    /// There is no GPU.
    pub const NO_DEVICE: i32 = 100;
    /// The image is for a newer architecture.
    pub const NO_BINARY_FOR_GPU: i32 = 209;
    /// The image is in a newer PTX than the driver knows.
    pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
    /// The work has not run yet.
    pub const NOT_READY: i32 = 600;
    /// A kernel faulted.
    pub const ILLEGAL_ADDRESS: i32 = 700;
}

/// Why a call did not succeed.
pub enum Refusal {
    /// An answer that a correct caller can get.
    Status(i32),
    /// The caller's mistake.
    Violation(String),
}

pub type Answer<T = ()> = Result<T, Refusal>;

/// A violation unless `holds`.
pub fn require(holds: bool, otherwise: &str) -> Answer {
    if holds { Ok(()) } else { Err(Refusal::Violation(otherwise.to_owned())) }
}

/// What a handle stands for.
pub enum Resource {
    Context,
    Module(String),
    Stream(Stream),
    /// When its stream last reached it.
    Event(Option<Instant>),
    Graph(Vec<Work>),
}

pub struct Fault {
    pub symbol: String,
    pub skip: u64,
    pub status: i32,
}

/// Handles are this far apart, so that those of a module's functions fit in between.
pub const HANDLE_STEP: usize = 64;

const PRIMARY_CONTEXT: usize = HANDLE_STEP;

/// The calls that work without a current context start with one of these.
const CONTEXT_FREE: [&str; 4] = ["cuInit", "cuDriver", "cuDevice", "cuCtx"];

thread_local! {
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub struct Driver {
    pub board: Board,
    pub fault: Option<Fault>,
    pub calls: BTreeMap<&'static str, u64>,
    pub resources: BTreeMap<usize, Resource>,
    pub allocations: BTreeMap<u64, Allocation>,
    /// The shared memory that each function has opted in to.
    pub shared_limits: BTreeMap<usize, u32>,
    /// Those that may still be running.
    pub residents: Vec<Resident>,
    /// The resident kernel, if any, that each event was last recorded behind.
    pub event_waits: BTreeMap<usize, Option<Resident>>,
    /// Whether every call in the context fails, until its last release.
    pub is_lost: bool,
    pub last_priority: i32,
    pub holds_launches: bool,
    pub last_blocks: u32,
    pub last_started_early: bool,
    pub unused_ops: u64,
    is_initialised: bool,
    retains: usize,
    last_handle: usize,
    violations: u64,
}

impl Driver {
    pub fn lock() -> MutexGuard<'static, Self> {
        static DRIVER: Mutex<Driver> = Mutex::new(Driver {
            board: Board::ORIN,
            fault: None,
            calls: BTreeMap::new(),
            resources: BTreeMap::new(),
            allocations: BTreeMap::new(),
            shared_limits: BTreeMap::new(),
            residents: Vec::new(),
            event_waits: BTreeMap::new(),
            is_lost: false,
            last_priority: 0,
            holds_launches: false,
            last_blocks: 0,
            last_started_early: false,
            unused_ops: (1 << deltastep_gpu::ops::ENTRIES.len()) - 1,
            is_initialised: false,
            retains: 0,
            last_handle: PRIMARY_CONTEXT,
            violations: 0,
        });
        DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a call, and runs `body` unless the call is to fail.
    pub fn call(symbol: &'static str, body: impl FnOnce(&mut Self) -> Answer) -> i32 {
        let mut driver = Self::lock();
        *driver.calls.entry(symbol).or_default() += 1;
        driver.settle(symbol, |driver| driver.admit(symbol).and_then(|()| body(driver)))
    }

    /// Turns the outcome of `body` into a status. A panic must not cross the library's boundary.
    pub fn settle(&mut self, what: &str, body: impl FnOnce(&mut Self) -> Answer) -> i32 {
        let answer = catch_unwind(AssertUnwindSafe(|| body(self)));
        match answer.unwrap_or_else(|_| require(false, "it panicked")) {
            Ok(()) => 0,
            Err(Refusal::Status(status)) => status,
            Err(Refusal::Violation(reason)) => {
                eprintln!("stand-in driver: violation in {what}: {reason}");
                self.violations += 1;
                status::INVALID_VALUE
            }
        }
    }

    fn admit(&mut self, symbol: &str) -> Answer {
        require(self.is_initialised || symbol == "cuInit", "cuInit has not succeeded")?;
        if !CONTEXT_FREE.iter().any(|prefix| symbol.starts_with(prefix)) {
            let is_current = self.retains > 0 && Self::current_context() == PRIMARY_CONTEXT;
            require(is_current, "the primary context is not current")?;
            if self.is_lost {
                return Err(Refusal::Status(status::ILLEGAL_ADDRESS));
            }
        }
        if let Some(fault) = self.fault.take_if(|fault| fault.symbol == symbol) {
            let Some(skip) = fault.skip.checked_sub(1) else {
                return Err(Refusal::Status(fault.status));
            };
            self.fault = Some(Fault { skip, ..fault });
        }
        Ok(())
    }

    pub fn report(&self) -> Report {
        let device_bytes = self.allocated_bytes(|kind| kind == Kind::Device);
        Report {
            resources: self.retains + self.resources.len() + self.allocations.len(),
            device_bytes,
            pinned_bytes: self.allocated_bytes(|kind| kind != Kind::Device),
            violations: self.violations,
            last_blocks: self.last_blocks,
            last_started_early: self.last_started_early,
            last_priority: self.last_priority,
            resident_kernels: self.residents.iter().filter(|it| it.is_running()).count(),
            unused_ops: self.unused_ops,
        }
    }

    /// Handles are never used again, so a stale one always shows.
    pub fn create(&mut self, resource: Resource) -> Answer<usize> {
        self.last_handle += HANDLE_STEP;
        self.resources.insert(self.last_handle, resource);
        Ok(self.last_handle)
    }

    pub fn destroy(&mut self, handle: usize, is_right_kind: fn(&Resource) -> bool) -> Answer {
        require(self.resources.remove(&handle).as_ref().is_some_and(is_right_kind), "bad handle")
    }

    pub fn init(&mut self) -> Answer {
        self.is_initialised = self.board.gpus > 0;
        if self.is_initialised { Ok(()) } else { Err(Refusal::Status(status::NO_DEVICE)) }
    }

    pub fn device(&self, ordinal: i32) -> Answer<i32> {
        require((ordinal as u32) < self.board.gpus, "no such device").map(|()| ordinal)
    }

    /// # Safety
    ///
    /// `name` has room for `len` bytes.
    pub unsafe fn device_name(&self, name: *mut c_char, len: i32) -> Answer {
        let text = c"Stand-in".to_bytes_with_nul();
        require(len as usize >= text.len(), "no room for the name")?;
        // SAFETY: there is room.
        unsafe { name.copy_from(text.as_ptr().cast(), text.len()) };
        Ok(())
    }

    /// By `CUdevice_attribute`.
    pub fn attribute(&self, id: i32) -> Answer<i32> {
        let board = self.board;
        let value = match id {
            13 => 1_020_000, // The clock, in kHz.
            16 => board.sm_count,
            17 => 0, // No watchdog.
            18 => 1, // Integrated.
            19 => board.mapped_memory.into(),
            38 => 2 << 20, // The L2 cache.
            75 => board.architecture / 10,
            76 => board.architecture % 10,
            95 => board.cooperative_launch.into(),
            97 => self.max_shared_bytes(),
            _ => return Err(Refusal::Violation(format!("attribute {id} is not modelled"))),
        };
        Ok(value as i32)
    }

    pub fn retain_context(&mut self) -> Answer<usize> {
        self.retains += 1;
        Ok(PRIMARY_CONTEXT)
    }

    pub fn release_context(&mut self) -> Answer {
        require(self.retains > 0, "the context is not retained")?;
        self.retains -= 1;
        if self.retains == 0 && std::mem::take(&mut self.is_lost) {
            // All goes with the context, as nothing could be given back.
            self.resources.clear();
            let (kinds, all) = (
                [KERNEL_VISIBLE, PINNED].concat(),
                Vec::from_iter(self.allocations.keys().copied()),
            );
            all.into_iter().try_for_each(|address| self.free(&kinds, address))?;
        }
        Ok(())
    }

    pub fn create_context(&mut self) -> Answer<usize> {
        let context = self.create(Resource::Context)?;
        self.push_context(context).map(|()| context)
    }

    pub fn current_context() -> usize {
        CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
    }

    pub fn push_context(&self, context: usize) -> Answer {
        let is_created = matches!(self.resources.get(&context), Some(Resource::Context));
        require(is_created || (context == PRIMARY_CONTEXT && self.retains > 0), "bad context")?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    }

    pub fn pop_context() -> Answer<usize> {
        let context = CONTEXTS.with_borrow_mut(Vec::pop);
        context.ok_or_else(|| Refusal::Violation("no context is current".to_owned()))
    }
}
