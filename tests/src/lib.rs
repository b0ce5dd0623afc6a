//! What the tests in `tests/` share. They reach deltastep through its public API alone.
//!
//! A behaviour is written once, as a function of a device, and [`test_on!`] makes it a test on the
//! CPU, on the stand-in driver and on a GPU. All that a GPU test needs is inside the test binary.
//!
//! ```text
//! cargo test -p deltastep-tests                               # needs no GPU
//! cargo test -p deltastep-tests -- --ignored                  # on a GPU
//! cargo test -p deltastep-tests -- --ignored --skip long::    # short enough for a sanitizer
//! ```
//!
//! - A [`Layer`] is a shape with its weights, and a [`Rig`] is that layer set up on a device.
//! - A [`Token`] holds one step's inputs, and a [`Run`] a seeded sequence of them.
//! - A [`Probe`] is a layer whose results can be worked out by hand.
//! - A [`Subject`] is a step, a program or a model, as its [`Level`] says.
//! - [`StandIn`] loads the stand-in driver, and [`caller`] plays the owner of streams and buffers.

#[allow(unsafe_code)]
pub mod allocations;
mod bits;
#[allow(unsafe_code)]
pub mod caller;
#[allow(unsafe_code)]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod float_mode;
pub mod fuzz;
mod layer;
mod lenders;
mod probe;
#[allow(unsafe_code)]
mod rig;
mod run;
pub mod sample;
pub mod shapes;
#[allow(unsafe_code)]
mod stand_in;
#[allow(unsafe_code)]
mod subject;
mod target;
mod token;
pub mod twins;

pub use bits::{assert_near, assert_poisoned, assert_same_bits, assert_same_results};
pub use deltastep_check::{DTYPES, POISON, Values};
pub use layer::Layer;
pub use lenders::Lender;
pub use probe::Probe;
pub use rig::{Rig, Snapshot};
pub use run::{Run, Trace};
pub use stand_in::{StandIn, options_for};
pub use subject::{LANGUAGE_IMAGE, Level, Reading, Subject};
pub use target::{GpuPath, Target};
pub use token::{Input, Token};

/// The examples in the manual, compiled and run.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/step.md")]
#[doc = include_str!("../../docs/programs.md")]
#[doc = include_str!("../../docs/models.md")]
#[doc = include_str!("../../docs/control.md")]
#[doc = include_str!("../../docs/prefill.md")]
#[doc = include_str!("../../docs/image-format.md")]
struct Manual;
