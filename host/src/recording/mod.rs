//! The flight recorder.
//!
//! A recording has two halves that take turns. Each holds a snapshot and the events since.
//!
//! - `format` lays them out, and `origin` says what made them.
//! - `recorder` writes them beside an op's steps.
//! - `read` opens a dump, and `replay` runs it.

mod format;
mod origin;
mod read;
mod recorder;
mod replay;

pub(crate) use format::{Note, Sizes};
pub use origin::Origin;
pub use read::{Event, RecordedStep, Recording};
pub(crate) use recorder::Recorder;
pub(crate) use replay::replay;
pub use replay::{Replay, ReplayedStep};
