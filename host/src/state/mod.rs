//! What a slot remembers, whichever op or program it belongs to.
//!
//! - `shape` and `cache_shape` give the sizes of its `parts`.
//! - `plain` leads from the kernels' layouts to those that users see.
//! - `snapshot` is the format that holds all parts, and `moves` takes, restores and forks them.

mod cache_shape;
mod fingerprint;
mod moves;
mod parts;
mod plain;
mod shape;
pub(crate) mod snapshot;

pub use cache_shape::CacheShape;
pub(crate) use fingerprint::Fingerprint;
pub(crate) use parts::{Part, Parts};
pub(crate) use shape::Kind;
pub use shape::StateShape;
