//! Everything that can go wrong, with the numbers that put it right.

use core::fmt;

use crate::const_text::ConstText;
use crate::{Dtype, Fault, ImageError};

/// Why a call failed.
///
/// A call that is refused for its arguments has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size in a shape or a capacity is outside its limits.
    #[error("{what} is {value}, but must be from {min} to {max}")]
    #[non_exhaustive]
    Shape {
        /// The size's name.
        what: &'static str,
        /// What was given.
        value: usize,
        /// The least that it may be.
        min: usize,
        /// The most that it may be.
        max: usize,
    },

    /// The value heads cannot be shared out evenly among the key heads.
    #[error("the {value_heads} value heads must be a multiple of the {key_heads} key heads")]
    #[non_exhaustive]
    HeadRatio {
        /// Heads of q and k.
        key_heads: usize,
        /// Heads of v.
        value_heads: usize,
    },

    /// A number in a shape makes no sense.
    #[error("{what} is {value}, but must be {must_be}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name.
        what: &'static str,
        /// What was given.
        value: f32,
        /// What it may be.
        must_be: &'static str,
    },

    /// A tensor has the wrong length. One that is left out has length 0.
    #[error("`{tensor}` has {actual} elements, but needs {expected}")]
    #[non_exhaustive]
    Length {
        /// The tensor's name.
        tensor: &'static str,
        /// The length that fits.
        expected: usize,
        /// The length that it has.
        actual: usize,
    },

    /// A tensor has the wrong type of element.
    #[error("`{tensor}` is {actual:?}, but must be {expected:?}")]
    #[non_exhaustive]
    Dtype {
        /// The tensor's name.
        tensor: &'static str,
        /// A type that fits.
        expected: Dtype,
        /// The type that it has.
        actual: Dtype,
    },

    /// An op of a program, or a declaration, is mistaken.
    #[error("`{op}` (after {index} ops): {fault}")]
    #[non_exhaustive]
    Op {
        /// How many ops came before it.
        index: usize,
        /// The builder's method, or the name that was declared.
        op: &'static str,
        /// The mistake.
        fault: Fault,
    },

    /// A program's weights were not all loaded, or a stack's experts not in order.
    #[error("`{tensor}` has not been loaded in full; a stack's experts come in rising order")]
    #[non_exhaustive]
    NotLoaded {
        /// The name of the weights.
        tensor: &'static str,
    },

    /// A handle comes from another program's builder.
    #[error("the handle belongs to another program")]
    #[non_exhaustive]
    ForeignHandle,

    /// An image is refused.
    #[error(transparent)]
    Image(ImageError),

    /// A call asks a model for something that its image or its options leave out.
    #[error("the model has no {what}; {remedy}")]
    #[non_exhaustive]
    NotInModel {
        /// What was asked for.
        what: &'static str,
        /// What to do.
        remedy: &'static str,
    },

    /// A token id is not in the model's vocabulary.
    #[error("token {token} does not exist; there are {vocabulary}, counted from 0")]
    #[non_exhaustive]
    TokenOutOfRange {
        /// The first such id.
        token: u32,
        /// How many there are.
        vocabulary: usize,
    },

    /// A policy does not give the outputs of the rollout in its image.
    #[error(
        "output {output} is off by {error:.1e} at step {step} of the image's rollout, and may be \
         off by {tolerance:.1e}"
    )]
    #[non_exhaustive]
    RolloutMismatch {
        /// The first step that fails, from 0.
        step: usize,
        /// The first output that fails in it, from 0.
        output: usize,
        /// As in a [`RolloutCheck`](crate::RolloutCheck).
        error: f32,
        /// The most that it may be.
        tolerance: f32,
    },

    /// A device tensor's rows overlap, or lie too far apart.
    #[error("the row stride of `{tensor}` is {stride}, but must be from {min} to {max} elements")]
    #[non_exhaustive]
    RowStride {
        /// The tensor's name.
        tensor: &'static str,
        /// What was given.
        stride: usize,
        /// The length of a row.
        min: usize,
        /// The largest stride.
        max: usize,
    },

    /// A device tensor's address is null or misaligned.
    #[error("`{tensor}` is at {address:#x}, but must be at a non-zero multiple of {align_bytes}")]
    #[non_exhaustive]
    Address {
        /// The tensor's name.
        tensor: &'static str,
        /// What was given.
        address: u64,
        /// The size of an element.
        align_bytes: usize,
    },

    /// A weight is NaN or infinite.
    #[error("element {index} of `{tensor}` is not finite")]
    #[non_exhaustive]
    NonFiniteWeight {
        /// The tensor's name.
        tensor: &'static str,
        /// The first such element.
        index: usize,
    },

    /// The memory that was lent is less than the [`Footprint`](crate::Footprint).
    #[error(
        "the arena has {available_bytes} bytes, but needs {needed_bytes}: {} are missing",
        needed_bytes.saturating_sub(*available_bytes)
    )]
    #[non_exhaustive]
    ArenaTooSmall {
        /// What this device needs.
        needed_bytes: u64,
        /// What was lent.
        available_bytes: u64,
    },

    /// The [`Arena`](crate::Arena) is lent out.
    #[error("the arena is in use; drop what holds it first")]
    ArenaTaken,

    /// A batch has more rows than the [`Capacity`](crate::Capacity).
    #[error("the batch has {rows} rows, but the capacity is {max}")]
    #[non_exhaustive]
    BatchTooLarge {
        /// What was given.
        rows: usize,
        /// The most that fit.
        max: usize,
    },

    /// There is no such slot.
    #[error("slot {slot} does not exist; there are {slots}, counted from 0")]
    #[non_exhaustive]
    SlotOutOfRange {
        /// What was given.
        slot: usize,
        /// How many there are.
        slots: usize,
    },

    /// A batch names a slot twice.
    #[error("slot {slot} is named twice in one batch")]
    #[non_exhaustive]
    SlotRepeated {
        /// That slot.
        slot: usize,
    },

    /// A step met a NaN, an infinity or an overflow. The slots that failed keep their state and
    /// their rows of the output are not written. The rest of the batch has stepped.
    #[error(
        "the step of slot {slot} met a value that is not finite, so the slot keeps its state \
         {}", Aftermath(*failed, *taken)
    )]
    #[non_exhaustive]
    NonFinite {
        /// The first slot in the batch that failed.
        slot: usize,
        /// How many did.
        failed: usize,
        /// In a [`Prefill`](crate::Prefill), the tokens that the slot has taken. The next one failed.
        taken: Option<usize>,
    },

    /// An attention cache has no room for all tokens of a step. The slots that failed keep their
    /// state and their rows of the output are not written. The rest of the batch has stepped.
    #[error(
        "the cache of slot {slot} holds {capacity} tokens and has no room for this step, so the slot \
         keeps its state; reset it, or give the cache more room {}", Aftermath(*failed, *taken)
    )]
    #[non_exhaustive]
    CacheFull {
        /// The first slot in the batch that failed. The status of the others tells why they did.
        slot: usize,
        /// The positions in the program's smallest cache.
        capacity: usize,
        /// How many slots failed.
        failed: usize,
        /// In a [`Prefill`](crate::Prefill), the tokens that the slot has taken. The next one failed.
        taken: Option<usize>,
    },

    /// The GPU did not finish in time. The work goes on, and a late step still commits unless it is
    /// discarded. Until the next step, `poll` and `wait` can take its output.
    #[error("the GPU did not finish within {timeout_us} µs")]
    #[non_exhaustive]
    Timeout {
        /// The time that it had.
        timeout_us: u64,
    },

    /// A block of a program gave up waiting for the others. No slot has stepped.
    #[error("a barrier in the program did not open in time, so every slot keeps its state")]
    #[non_exhaustive]
    Stalled,

    /// A step that was submitted, or work that timed out, is still running. Try again.
    #[error("the GPU is still running a step that was submitted, or work that timed out")]
    Busy,

    /// The submitted step had not ended by the deadline, and goes on. Take its results later, or
    /// discard it.
    #[error("the step has missed its deadline and goes on; take its results later, or discard it")]
    #[non_exhaustive]
    Late,

    /// There is no step to take the results of or to discard: none was submitted, that has been done,
    /// or one of its slots has been changed since.
    #[error("no step is waiting to be taken or discarded; submit one first")]
    #[non_exhaustive]
    NotSubmitted,

    /// The state before the slot's last step is gone, or there is no such step.
    #[error(
        "slot {slot} has no step to undo; that works once, and only straight after a step that committed"
    )]
    #[non_exhaustive]
    CannotUndo {
        /// That slot.
        slot: usize,
    },

    /// The caller's bytes are too few.
    #[error("{what} needs {needed_bytes} bytes, but there are {available_bytes}")]
    #[non_exhaustive]
    BufferTooSmall {
        /// What was to go there.
        what: &'static str,
        /// What that needs.
        needed_bytes: u64,
        /// What was lent.
        available_bytes: u64,
    },

    /// A snapshot or a recording is refused.
    #[error("the {what} is refused: {flaw}")]
    #[non_exhaustive]
    Stored {
        /// Which of the two.
        what: &'static str,
        /// Why.
        flaw: Flaw,
    },

    /// The device, the capacity or another setting rules it out.
    #[error("{what} is not possible: {why}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        what: &'static str,
        /// What stands in the way.
        why: &'static str,
    },

    /// The call works on a GPU only.
    #[error("this call needs a GPU, but the device is the CPU")]
    NeedsGpu,

    /// The CUDA driver's library cannot be opened.
    #[error("the CUDA driver (by default libcuda.so.1) is missing or cannot be loaded")]
    #[non_exhaustive]
    DriverNotFound,

    /// The driver lacks a function.
    #[error("the CUDA driver lacks {name}; it must be of CUDA 11.4 or later")]
    #[non_exhaustive]
    MissingSymbol {
        /// The function's name.
        name: &'static str,
    },

    /// There is no GPU with this number.
    #[error("there is no GPU {ordinal}; the driver has {count}, counted from 0")]
    #[non_exhaustive]
    NoSuchDevice {
        /// What was asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },

    /// No kernel image is old enough.
    #[error("there are no kernels for sm_{architecture}; the oldest are for sm_{oldest}")]
    #[non_exhaustive]
    UnsupportedGpu {
        /// The GPU's architecture, or the limit that was set on it.
        architecture: u32,
        /// The oldest that works.
        oldest: u32,
    },

    /// The driver refuses even the oldest kernel image as too new.
    #[error("the driver, of CUDA {driver}, cannot load PTX {ptx}; update it")]
    #[non_exhaustive]
    PtxTooNew {
        /// The image's PTX version.
        ptx: Version,
        /// The CUDA version of the driver.
        driver: Version,
    },

    /// The driver has no memory to give.
    #[error("{call} cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The driver's function.
        call: &'static str,
        /// What was asked for.
        bytes: u64,
    },

    /// A driver call failed.
    #[error("{call} failed with CUDA status {status}{}", meaning(*status))]
    #[non_exhaustive]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// Its `CUresult`.
        status: i32,
    },
}

/// What is wrong with a snapshot or a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// The bytes do not start as one does.
    #[error("the bytes do not start as one does")]
    NotOne,
    /// A later release wrote it, with this version of the format.
    #[error("it has version {0} of the format, which needs a later release of deltastep")]
    Version(u32),
    /// It is cut off, or fails a checksum.
    #[error("it is cut off or damaged")]
    Damaged,
    /// It belongs to other weights.
    #[error("it belongs to another model")]
    Foreign,
    /// It has other states, as from a model that differs in whether it samples.
    #[error("it has other states; a model must be made with sampling exactly if its source was")]
    OtherStates,
    /// Its steps have other inputs, or more tokens than the capacity.
    #[error(
        "its steps have other inputs or more tokens; use its capacity, and the options of its origin"
    )]
    OtherInputs,
}

impl Error {
    /// Whether the GPU's context is lost, so that every call on it fails from now on, in all libraries
    /// of this process. Drop the ops and the device, and restore a snapshot on a new one or the CPU.
    pub const fn is_context_lost(&self) -> bool {
        matches!(self, Self::Driver { status, .. } if loses_context(*status))
    }

    pub(crate) fn check_room(
        what: &'static str,
        needed_bytes: u64,
        available_bytes: u64,
    ) -> Result<(), Self> {
        let too_small = Self::BufferTooSmall { what, needed_bytes, available_bytes };
        if needed_bytes <= available_bytes { Ok(()) } else { Err(too_small) }
    }

    pub(crate) const fn check_range(
        what: &'static str,
        value: usize,
        min: usize,
        max: usize,
    ) -> Result<(), Self> {
        if min <= value && value <= max {
            Ok(())
        } else {
            Err(Self::Shape { what, value, min, max })
        }
    }

    /// Panics with the error of a shape. `Display` cannot run in a constant, so this spells it out.
    pub(crate) const fn fail_the_build(self) -> ! {
        let text = match self {
            Self::Shape { what, min, max, .. } => {
                ConstText::new(what).then(" must be from ").number(min).then(" to ").number(max)
            }
            Self::Setting { what, must_be, .. } => {
                ConstText::new(what).then(" must be ").then(must_be)
            }
            Self::Op { index, op, fault } => fault
                .spell(ConstText::new("").name(op).then(" (after ").number(index).then(" ops): ")),
            _ => ConstText::new("the value heads must be a multiple of the key heads"),
        };
        panic!("{}", text.as_str())
    }

    pub(crate) fn check_in_model(
        exists: bool,
        what: &'static str,
        remedy: &'static str,
    ) -> Result<(), Self> {
        if exists { Ok(()) } else { Err(Self::NotInModel { what, remedy }) }
    }

    pub(crate) fn check_dtype(
        tensor: &'static str,
        expected: Dtype,
        actual: Dtype,
    ) -> Result<(), Self> {
        if actual == expected { Ok(()) } else { Err(Self::Dtype { tensor, expected, actual }) }
    }

    pub(crate) fn check_length(
        tensor: &'static str,
        expected: usize,
        actual: usize,
    ) -> Result<(), Self> {
        if actual == expected { Ok(()) } else { Err(Self::Length { tensor, expected, actual }) }
    }
}

/// The slots that failed, and the tokens that a prefill had taken.
struct Aftermath(usize, Option<usize>);

impl fmt::Display for Aftermath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(_, Some(taken)) => write!(f, "(the prefill has taken {taken} tokens)"),
            Self(failed, None) => write!(f, "({failed} failed in the batch)"),
        }
    }
}

/// Words for the statuses that a board is likely to give.
const fn meaning(status: i32) -> &'static str {
    match status {
        2 => " (out of memory)",
        34 => " (the library is a stub, not the driver)",
        46 => " (the GPU is busy or unavailable)",
        221 => " (the driver's PTX compiler is missing)",
        400 => " (a stream is not valid in this context)",
        700 | 716 => " (a kernel used a bad address, and the context is lost)",
        702 => " (the watchdog ended a kernel, and the context is lost)",
        801 => " (not supported; is this user in the group `video`?)",
        803 => " (the driver's library and its kernel module differ in version)",
        _ if loses_context(status) => " (the context is lost)",
        _ => "",
    }
}

/// An uncorrectable memory error, a destroyed context, and every fault of a kernel.
const fn loses_context(status: i32) -> bool {
    matches!(status, 214 | 700 | 702 | 709 | 710 | 714..=719)
}

/// `?` for a `const fn`.
macro_rules! attempt {
    ($result:expr) => {
        if let Err(error) = $result {
            return Err(error);
        }
    };
}
pub(crate) use attempt;

/// A version of CUDA or of PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// 11 in 11.4.
    pub major: u32,
    /// 4 in 11.4.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
