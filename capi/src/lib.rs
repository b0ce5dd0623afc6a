//! The C library. `include/deltastep.h` is generated from this source, and opens with the contract that
//! every function here shares.
//!
//! - `status` turns errors into codes and messages, and `raw` checks what C passes.
//! - `device`, `image` and `op` are the three handles.
//! - `model` and `step` open an op, `calls`, `decode` and `prefill` step it, and `state` and `settings`
//!   do the rest.

#![allow(unsafe_code, reason = "every function takes C's pointers")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all")]

mod calls;
mod decode;
mod device;
mod image;
mod model;
mod op;
mod prefill;
mod raw;
mod settings;
mod sizes;
mod state;
mod status;
mod step;
mod tensor;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn deltastep_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The reading of `CLOCK_MONOTONIC`, on which deadlines lie.
#[unsafe(no_mangle)]
pub extern "C" fn deltastep_now_us() -> u64 {
    deltastep::Deadline::after_us(0).reading_us()
}
