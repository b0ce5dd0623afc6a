//! The GPU, through the CUDA driver.
//!
//! - `os` and `driver` open the driver and bind the calls that we use.
//! - `gpu` holds a context, and `modules` its kernel images.
//! - `queue` owns one op's allocations and streams, and `kernel` launches.
//! - `session` runs the mailbox's protocol with them, `resident` its doorbell, and `copies` the rest.
//! - `interop` describes the caller's streams and buffers.

#[cfg(not(unix))]
compile_error!("the `cuda` feature needs Linux; turn off the default features for the CPU alone");

mod copies;
#[cfg(feature = "cust")]
mod cust;
mod driver;
mod gpu;
mod info;
mod interop;
mod kernel;
mod modules;
mod os;
mod queue;
mod resident;
mod session;

pub use gpu::CudaOptions;
pub(crate) use gpu::Gpu;
pub use info::GpuInfo;
pub use interop::{DeviceTensor, DeviceTensorMut, Stream};
pub(crate) use kernel::GpuLauncher;
pub(crate) use os::now_ns;
pub(crate) use resident::Standing;
pub(crate) use session::Session;
pub use session::StepProfile;
