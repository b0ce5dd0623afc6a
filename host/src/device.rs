//! Where the kernels run.

use core::fmt;

use deltastep_gpu::native::Bodies;

#[cfg(feature = "cuda")]
use crate::{CudaOptions, Error, GpuInfo, cuda::Gpu};

/// The CPU or one GPU. Both give the same bits, except in a [fast prefill](crate::PrefillMode::Fast).
///
/// Any number of ops, on any threads, can share a device. On a GPU their steps from host slices
/// take turns on one stream; open the GPU again for work that must not wait behind them.
///
/// It displays as `cpu`, or in the form `cuda:0 (Orin)`.
pub struct Device {
    #[cfg(feature = "cuda")]
    pub(crate) gpu: Option<Gpu>,
    /// `None` for the quickest that the processor has.
    pub(crate) bodies: Option<Bodies>,
}

impl Device {
    /// The CPU executor, which runs the kernels on the calling thread, and on any
    /// [`Threads`](crate::Threads) that an op is lent.
    pub const fn cpu() -> Self {
        Self::cpu_with(None)
    }

    /// For tests, and not kept stable: the CPU with each set of bodies that it can run, and that set's
    /// name. The first has the plain ones, which are the GPU's kernels, and the last is [`Self::cpu`].
    #[doc(hidden)]
    pub fn each_cpu() -> impl Iterator<Item = (&'static str, Self)> {
        Bodies::available().map(|bodies| (bodies.name(), Self::cpu_with(Some(bodies))))
    }

    const fn cpu_with(bodies: Option<Bodies>) -> Self {
        Self {
            #[cfg(feature = "cuda")]
            gpu: None,
            bodies,
        }
    }
}

#[cfg(feature = "cuda")]
impl Device {
    /// Opens the driver and the GPU with this number.
    ///
    /// It uses the GPU's primary context, as the CUDA runtime, TensorRT and cust do, so their
    /// streams and buffers work here. The calling thread's current context is left as it is.
    ///
    /// # Errors
    ///
    /// [`Error::DriverNotFound`], [`Error::MissingSymbol`], [`Error::NoSuchDevice`],
    /// [`Error::UnsupportedGpu`] or [`Error::Driver`]. [`Device::cpu`] still works after each.
    pub fn cuda(ordinal: usize) -> Result<Self, Error> {
        Self::cuda_with(CudaOptions::new(ordinal))
    }

    /// [`Device::cuda`] with more choices.
    ///
    /// # Errors
    ///
    /// As for [`Device::cuda`].
    pub fn cuda_with(options: CudaOptions<'_>) -> Result<Self, Error> {
        Ok(Self { gpu: Some(Gpu::open(&options)?), bodies: None })
    }

    /// What the driver says of the GPU, or `None` for the CPU.
    pub fn gpu(&self) -> Option<&GpuInfo> {
        self.gpu.as_ref().map(|gpu| &gpu.info)
    }

    /// Whether any op so far has needed the driver to compile PTX, or to find it in its cache. A build
    /// with kernels that were compiled for the GPU needs neither, unless the driver refuses them.
    pub fn has_used_ptx(&self) -> bool {
        self.gpu.as_ref().is_some_and(Gpu::has_used_ptx)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu() {
            return write!(f, "cuda:{} ({})", gpu.ordinal, gpu.name());
        }
        f.write_str("cpu")
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
