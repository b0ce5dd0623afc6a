//! How far the work has come.

/// A part of the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// One file comes from the hub. Progress counts its bytes.
    Download,
    /// The hub is out of reach or refuses, so the revision in the cache is used. It has no bytes.
    FromCache,
    /// The image is written. Progress counts the bytes of all its tensors.
    Pack,
}

/// How far a stage has come. It is reported on the calling thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'n> {
    /// The stage.
    pub stage: Stage,
    /// The file or tensor at hand.
    pub name: &'n str,
    /// What is done.
    pub done_bytes: u64,
    /// What will be done at the end of the stage.
    pub total_bytes: u64,
}

pub(crate) type Watcher<'w> = &'w mut dyn FnMut(Progress<'_>);
