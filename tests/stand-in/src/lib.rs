//! A stand-in for the CUDA driver, so that the host's CUDA path is tested without a GPU.
//!
//! Device memory is host memory, and a launch runs on the CPU executor. The stand-in is stricter
//! than a real driver: a copy or a kernel's view outside a live allocation, a stale handle or a
//! call without the context is a *violation*, which it prints and counts.
//!
//! It knows nothing of the generated PTX but its header and the names of its entry points, and it
//! runs one thing at a time, but for `resident` kernels. Races and the code generator need a real GPU.
//!
//! - `symbols` exports the driver's functions, and `control` those by which a test steers it.
//! - `driver` holds the state. `memory`, `module` and `stream` each add their calls to it.
//!
//! All state is in statics, so each copy of the library's file is a machine of its own.

// An export is unsafe by its name alone, and device addresses are raw pointers.
#![allow(unsafe_code)]

mod control;
mod driver;
mod kernel;
mod memory;
mod module;
mod resident;
mod stream;
mod symbols;

pub use control::{Board, Report};
pub use driver::status;
pub use symbols::{CALLER_SYMBOLS, HOST_SYMBOLS};
