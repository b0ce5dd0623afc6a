//! Holds deltastep against its f64 reference.
//!
//! This crate serves the tests and the `deltastep` command. Its interface is not kept stable.
//!
//! - A [`Twin`] records a program, and beside each op how the reference works it out.
//! - A [`Rig`] is that program on a device. It runs a [`Schedule`] of seeded sequences, and
//!   [`Twin::compare`] holds the [`Trace`] against the reference.
//! - [`cases`] is a catalogue of twins that covers every op.
//!
//! ```
//! use deltastep::{Device, Dtype, Linear};
//! use deltastep_check::{Schedule, Storage, Twin};
//! use deltastep_reference::Rng;
//!
//! let mut t = Twin::new();
//! let (x, y) = (t.input(64, Dtype::Bf16), t.output(1, Dtype::F32));
//! let w = t.matrix(1, 64, Storage::Float(Dtype::Bf16), &mut Rng::new(7));
//! t.op(
//!     move |b, h| b.linear(Linear::new(h.get(w)), h.get(x), h.get(y)),
//!     move |r| r.set(y, &[r.get(x).iter().zip(r.weights(w)).map(|(x, w)| x * w).sum()]),
//! );
//! let trace = t.run(&Device::cpu(), &Schedule::split(vec![1, 4]).with_batch(3))?;
//! assert!(t.compare(&trace)? < 1e-5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cases;
mod compare;
mod delta;
mod map;
mod mixture;
mod rig;
mod run;
mod twin;
mod values;

pub use cases::{
    AttentionCase, Case, cases, fused_step, network, sampling_words, step_input_widths,
};
pub use compare::Wrong;
pub use delta::{delta_shape, delta_weights};
pub use map::{Map, MapShape, Side};
pub use mixture::{Mixture, Sides, Sorted};
pub use rig::{Rig, Room, TIMEOUT_US};
pub use run::{Results, Schedule, Trace, slices};
pub use twin::{Handle, Handles, Id, Ids, Port, Reference, Rows, Storage, Twin};
pub use values::{DTYPES, POISON, Values, rounded};
