//! Recurrent models, token by token, on Jetson-class GPUs: `no_std`, and without allocation.
//!
//! A token costs one kernel launch, at each of three levels. The same kernel source runs on the CPU,
//! with the same bits.
//!
//! | Level | Runs |
//! |---|---|
//! | [`Model`] | A language model or a policy, from an [`Image`] that `deltastep pack` has made |
//! | [`Program`] | The ops and [`layers`] that you put together with a [`Builder`] |
//! | [`DeltaStep`] | The recurrent part of one KDA or Gated DeltaNet layer, as here: |
//!
//! ```
//! use deltastep::{Arena, Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device};
//!
//! const SHAPE: DeltaShape = DeltaShape::kda(2, 64).without_convolution();
//! static ARENA: Arena<{ SHAPE.footprint(Capacity::ONE).host_bytes }> = Arena::new();
//!
//! let device = Device::cpu(); // or Device::cuda(0)?
//! let weights = DeltaWeights::new(&[0.0f32; 2], &[1.0f32; 64]);
//! let mut kda = DeltaStep::new(&device, ARENA.take()?, SHAPE, Capacity::ONE, &weights)?;
//!
//! let x = [0.5f32; 2 * 64];
//! let inputs = DeltaInputs::new(&x, &x, &x, &x, &[0.0f32; 2]).with_z(&x);
//! let mut output = [0.0f32; 2 * 64];
//! kda.step(0, &inputs, &mut output)?;
//! assert_eq!(kda.status(0)?.steps, 1);
//! # Ok::<(), deltastep::Error>(())
//! ```
//!
//! # The layers of this crate
//!
//! From the top down, each a module of the source:
//!
//! - **The three levels.** Each says its [`Footprint`] before it takes memory, holds its weights and
//!   the state of each slot, and checks every call.
//! - **Control.** All three take a [`Deadline`], can be [resident](Residence), make snapshots, and
//!   keep a [`Recording`].
//! - **Prefill.** All three take a prompt or a history in one call, or in as many as a [`Prefill`] says,
//!   in either [`PrefillMode`].
//! - **Tensors.** [`Tensor`] and [`TensorMut`] borrow the caller's slices of `f32`, [`bf16`] or
//!   [`f16`](struct@f16).
//! - **The executor** is the one path to the hardware: device memory, a mailbox, and launches.
//! - **Devices.** A [`Device`] is the CPU, or a GPU whose driver is opened at run time.
//! - **Memory.** The caller lends it, as an [`Arena`] or a slice. Device memory is taken once, when
//!   an op is made.
//!
//! # What holds
//!
//! - After set-up, no call allocates, on the host or through the driver.
//! - A step happens whole or not at all. If anything in it is not finite, the slot keeps its state.
//! - Every wait for the GPU between set-up and drop has a time limit. Those two allocate and free
//!   through the driver, which may wait for other work in the process.
//! - Results do not depend on the device, the batch, the slot or the number of SMs. The one exception
//!   is a prefill in the [fast mode](PrefillMode::Fast), which has to be asked for.
//!
//! # Features
//!
//! - `cuda` (default): the GPU. It needs a Unix C library. Without it the crate builds for bare
//!   metal.
//! - `std`: a `File` is a [`Reader`], and an image's checksums use the processor's instructions.
//! - `grad`: the backward ops, in a kernel image of their own.
//! - `cust`: takes the streams and buffers of the `cust` crate.

#![no_std]

#[allow(unsafe_code)]
mod arena;
mod bytes;
mod const_text;
mod control;
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda;
mod deadline;
mod delta;
mod device;
mod error;
mod executor;
pub mod layers;
mod model;
mod prefill;
mod program;
mod recording;
mod residence;
mod state;
mod tensor;

pub use arena::{Arena, Memory};
#[cfg(feature = "cuda")]
pub use cuda::{CudaOptions, DeviceTensor, DeviceTensorMut, GpuInfo, StepProfile, Stream};
pub use deadline::Deadline;
pub use delta::{DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Gate};
pub use device::Device;
pub use error::{Error, Flaw, Version};
pub use executor::{Capacity, Footprint, SlotStatus, Threads};
pub use half::{bf16, f16};
pub use model::*;
pub use prefill::{Prefill, PrefillMode};
pub use program::*;
pub use recording::{Event, Origin, RecordedStep, Recording, Replay, ReplayedStep};
pub use residence::Residence;
pub use state::{CacheShape, StateShape};
pub use tensor::{Dtype, Element, Tensor, TensorMut};
