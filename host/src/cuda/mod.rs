//! The GPU, through the CUDA driver.
//!
//! - `os` and `driver` open the driver and bind the calls that we use.
//! - `gpu` holds a context and its kernel images.
//! - `queue` owns one op's allocations, `kernel` launches, and `session` runs the
//!   mailbox's protocol with them.
//! - `interop` describes the caller's streams and buffers.

#[cfg(not(unix))]
compile_error!("the `cuda` feature needs Linux; turn off the default features for the CPU alone");

#[cfg(feature = "cust")]
mod cust;
mod driver;
mod gpu;
mod info;
mod interop;
mod kernel;
mod os;
mod queue;
mod session;

pub use gpu::CudaOptions;
pub(crate) use gpu::Gpu;
pub use info::GpuInfo;
pub use interop::{DeviceTensor, DeviceTensorMut, Stream};
pub(crate) use kernel::GpuLauncher;
pub(crate) use session::Session;
pub use session::StepProfile;
