//! Ready layers, made of the public ops of a [`Builder`](crate::Builder).
//!
//! | Layer | As in | Barriers inside |
//! |---|---|---|
//! | [`Gdn`] | Qwen3.5 | 2 |
//! | [`Kda`] | Kimi-Linear | 3 |
//! | [`Mamba2`] | Mamba-2 | 4 |
//! | [`Gqa`] | Llama, Qwen3.5 | 3, or 4 with room for several tokens or over 8 heads in a group |
//! | [`Mla`] | Kimi-Linear | 5, or 6 with a query of low rank |
//! | [`Mlp`] | Llama, Qwen | 1 |
//! | [`Experts`] | Qwen3.5-MoE, Kimi-Linear, GPT-OSS | 4 for one row, 5 for more |
//!
//! All are used alike, and all of it works in a constant:
//!
//! 1. A shape names the sizes, the format of each matrix, and a [`Frame`]: the width of the input
//!    and output, the RMSNorm before the layer and the residual around it.
//! 2. `new` declares the weights, and `state` or `cache` what a layer carries from token to token.
//! 3. `apply` adds the ops. It may be called again, with another state, to share the weights.
//! 4. `weights` gives the handles, each of which the [`Loader`](crate::Loader) must fill.
//!
//! A mistake is kept by the builder, as an op's is. Values inside a layer are f32, whatever the
//! types of its input and output.
//!
//! ```
//! use deltastep::layers::{Frame, Mlp, MlpShape};
//! use deltastep::{Builder, Capacity, Device, Dtype, Format, MatrixData, Node, Program};
//!
//! const SHAPE: MlpShape =
//!     MlpShape::new(Frame::new(2).with_residual(), 3, Format::Float(Dtype::F32));
//!
//! let mut nodes = [Node::EMPTY; 2 + Mlp::NODES];
//! let mut b = Builder::new(&mut nodes, Capacity::ONE);
//! let (x, y) = (b.input("x", 2, Dtype::F32), b.output("y", 2, Dtype::F32));
//! let mlp = Mlp::new(&mut b, SHAPE);
//! mlp.apply(&mut b, x, y);
//!
//! let device = Device::cpu();
//! let mut memory = vec![0; b.try_footprint()?.host_bytes];
//! let mut program = Program::new(&device, &mut memory[..], &mut b, |load| {
//!     let weights = mlp.weights().gated;
//!     load.matrix(weights.gate, MatrixData::float(&[10.0f32; 3 * 2]))?;
//!     load.matrix(weights.up, MatrixData::float(&[0.5f32; 3 * 2]))?;
//!     load.matrix(weights.down, MatrixData::float(&[1.0f32; 2 * 3]))
//! })?;
//!
//! let mut y = [0.0f32; 2];
//! program.step(0, &[(&[1.0f32, 3.0]).into()], &mut [(&mut y).into()])?;
//! assert_eq!(y, [241.0, 243.0]); // x + 3·silu(40)·2
//! # Ok::<(), deltastep::Error>(())
//! ```

mod experts;
mod frame;
mod gated;
mod gdn;
mod gqa;
mod kda;
mod mamba2;
mod mla;
mod mlp;
mod projection;

pub use experts::{Experts, ExpertsProjection, ExpertsShape, ExpertsWeights};
pub use frame::Frame;
pub use gated::GatedWeights;
pub use gdn::{Gdn, GdnProjection, GdnShape, GdnWeights};
pub use gqa::{Gqa, GqaProjection, GqaShape, GqaWeights};
pub use kda::{Kda, KdaProjection, KdaShape, KdaWeights};
pub use mamba2::{Mamba2, Mamba2Projection, Mamba2Shape, Mamba2State, Mamba2Weights};
pub use mla::{Mla, MlaProjection, MlaShape, MlaWeights};
pub use mlp::{Mlp, MlpProjection, MlpShape, MlpWeights};
