//! The file format of deltastep's model images. `docs/image-format.md` describes the bytes, which
//! are stable. This interface is not, but for what `deltastep` exports too: [`Identity`], [`Reader`] and
//! [`ReadError`]. Programs read images through `deltastep::Image`.
//!
//! An image is a list of [`Record`]s. Each is a [`Layer`] with its settings, the earlier records
//! whose values it takes, and its [`Tensor`]s by [`Role`]. The settings alone say which tensors
//! there are and what shapes they have: see [`Layer::needs`].
//!
//! - `layer`, `tensor` and `about` say what an image can hold.
//! - `header`, `record`, `settings` and `wire` turn that into bytes and back.
//! - `read` opens and verifies an image, without `alloc`, through a [`Reader`].
//! - `write`, behind the feature `std`, streams one out.

#![no_std]

#[cfg(feature = "std")]
extern crate std;

mod about;
mod error;
mod header;
pub mod layer;
mod order;
mod read;
mod reader;
mod record;
mod settings;
mod tensor;
mod text;
mod wire;
#[cfg(feature = "std")]
mod write;

pub use about::{About, attachment};
pub use error::{Error, Problem};
pub use header::{Identity, VERSION};
pub use layer::Layer;
pub use read::{Image, Records};
pub use reader::{ReadError, Reader};
pub use record::{Record, Value};
pub use settings::Scalar;
pub use tensor::{Class, Float, Layout, Need, Role, Shape, Tensor};
pub use text::{Label, Name, Text, Word};
#[cfg(feature = "std")]
pub use write::{WriteError, Writer};

/// The most records in an image.
pub const MAX_RECORDS: usize = 1024;

/// The most values that a record takes, and the most inputs and outputs of an image together.
pub const MAX_PORTS: usize = 32;

/// The largest whole number in a setting, and the most rows or columns of a tensor.
pub const MAX_SIZE: u32 = 1 << 30;
