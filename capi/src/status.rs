//! Status codes, and the message of each thread's last failure.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use deltastep::Error;

const MESSAGE_BYTES: usize = 512;

/// How a call ended. Later releases may add codes. `deltastep_last_error` has the details.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum DeltastepStatus {
    /// It succeeded.
    Ok = 0,
    /// An argument is wrong. Nothing has changed.
    BadArgument = 1,
    /// The memory that was lent is too small. The message names the size.
    TooSmall = 2,
    /// An image, a snapshot or a rollout is damaged, foreign or does not match. Nothing has changed.
    Refused = 3,
    /// A step met a NaN or an overflow. The slots that failed keep their state; the others have stepped.
    NonFinite = 4,
    /// The same for an attention cache that has no room.
    CacheFull = 5,
    /// The step has missed its deadline and goes on. Wait again, or discard it.
    Late = 6,
    /// The last step is still running. Try again.
    Busy = 7,
    /// The GPU did not finish in time. If that was a step, it goes on, as a late one does.
    Timeout = 8,
    /// A barrier did not open in time. Every slot keeps its state.
    Stalled = 9,
    /// There is no step to take, discard or undo.
    NoStep = 10,
    /// The device or the op cannot do that.
    Unsupported = 11,
    /// There is no such GPU, or no driver that will do. The CPU still works.
    NoDevice = 12,
    /// The driver has no memory to give.
    OutOfMemory = 13,
    /// A call of the driver failed. Restore or reset the slots that were being changed.
    Driver = 14,
    /// The GPU's context is lost. Close everything, and restore a snapshot on a new device or the CPU.
    ContextLost = 15,
    /// Another thread is using the op, or a device that is to be closed still has ops.
    InUse = 16,
    /// A bug in deltastep. Close the op.
    Internal = 17,
}

/// Why a call failed.
pub enum Failure {
    Library(Error),
    /// What is wrong with the argument of this name.
    Argument(&'static str, &'static str),
    TooSmall {
        needed_bytes: u64,
        available_bytes: u64,
    },
    Other(DeltastepStatus, &'static str),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    fn status(&self) -> DeltastepStatus {
        use DeltastepStatus as Status;
        match self {
            Self::Argument(..) => Status::BadArgument,
            Self::TooSmall { .. } => Status::TooSmall,
            Self::Other(status, _) => *status,
            Self::Library(error) => match error {
                Error::ArenaTooSmall { .. } | Error::BufferTooSmall { .. } => Status::TooSmall,
                Error::Image(_) | Error::Stored { .. } | Error::RolloutMismatch { .. } => {
                    Status::Refused
                }
                Error::NonFinite { .. } => Status::NonFinite,
                Error::CacheFull { .. } => Status::CacheFull,
                Error::Late { .. } => Status::Late,
                Error::Busy => Status::Busy,
                Error::Timeout { .. } => Status::Timeout,
                Error::Stalled { .. } => Status::Stalled,
                Error::NotSubmitted { .. } | Error::CannotUndo { .. } => Status::NoStep,
                Error::Unsupported { .. } | Error::NotInModel { .. } | Error::NeedsGpu => {
                    Status::Unsupported
                }
                Error::DriverNotFound { .. }
                | Error::MissingSymbol { .. }
                | Error::NoSuchDevice { .. }
                | Error::UnsupportedGpu { .. }
                | Error::PtxTooNew { .. } => Status::NoDevice,
                Error::OutOfMemory { .. } => Status::OutOfMemory,
                _ if error.is_context_lost() => Status::ContextLost,
                Error::Driver { .. } => Status::Driver,
                _ => Status::BadArgument,
            },
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Argument(name, flaw) => write!(f, "`{name}` {flaw}"),
            Self::TooSmall { needed_bytes, available_bytes } => {
                write!(f, "`memory` has {available_bytes} bytes, but needs {needed_bytes}")
            }
            Self::Other(_, message) => f.write_str(message),
        }
    }
}

thread_local! {
    /// Empty, or with a NUL at its end.
    static MESSAGE: RefCell<heapless::String<MESSAGE_BYTES>> = const { RefCell::new(heapless::String::new()) };
}

/// The body of a function that C calls.
pub fn call(body: impl FnOnce() -> Result<(), Failure>) -> DeltastepStatus {
    let bug = Failure::Other(DeltastepStatus::Internal, "deltastep has a bug; close the op");
    let Err(failure) = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(bug)) else {
        return DeltastepStatus::Ok;
    };
    MESSAGE.with_borrow_mut(|message| {
        message.clear();
        // One that is too long is cut off.
        let _ = write!(message, "{failure}");
        while message.push('\0').is_err() {
            message.pop();
        }
    });
    failure.status()
}

/// The message of the last call on this thread that failed, in UTF-8, or "". It holds until the next
/// fails.
#[unsafe(no_mangle)]
pub extern "C" fn deltastep_last_error() -> *const c_char {
    MESSAGE.with_borrow(
        |message| if message.is_empty() { c"".as_ptr() } else { message.as_ptr().cast() },
    )
}

/// A few words for a status, which hold for ever.
#[unsafe(no_mangle)]
pub extern "C" fn deltastep_status_text(status: i32) -> *const c_char {
    const TEXTS: [&CStr; DeltastepStatus::Internal as usize + 1] = [
        c"ok",
        c"bad argument",
        c"too little memory was lent",
        c"stored bytes are refused",
        c"a value is not finite",
        c"a cache is full",
        c"late",
        c"busy",
        c"timed out",
        c"stalled",
        c"no such step",
        c"unsupported",
        c"no such device",
        c"out of memory",
        c"the driver failed",
        c"the context is lost",
        c"in use",
        c"a bug in deltastep",
    ];
    TEXTS.get(status as usize).unwrap_or(&c"unknown status").as_ptr()
}
