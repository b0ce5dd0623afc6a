//! Times a step as a control loop would see it. This is the measurement of `deltastep latency`.
//!
//! ```
//! use std::time::Duration;
//!
//! use deltastep_latency::Test;
//!
//! # fn control_step() -> Result<(), std::fmt::Error> { Ok(()) }
//! let test = Test::new().with_hz(200.0).with_steps(20).with_deadline(Duration::from_secs(1));
//! let measurement = test.run(control_step)?;
//! println!("{}", measurement.percentiles);
//! assert_eq!(measurement.misses, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The thread that steps allocates nothing and reads no file while it is timed. Another reads the board's
//! sensors once a second. Memory is bounded however long a test runs.

mod measurement;
mod run;
mod sensors;
#[allow(unsafe_code)]
mod system;
mod test;
mod timeline;
mod timings;

pub use measurement::{Measurement, Wake};
pub use run::{Error, Progress, Subject};
pub use sensors::{Sensor, Unit};
pub use system::Refusal;
pub use test::Test;
pub use timeline::Span;
pub use timings::{Percentiles, Timings};
