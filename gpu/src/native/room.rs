//! A thread's workspace, as lines.

use super::{LINE_BYTES, Line};
use crate::simt::Shared;

/// The part of the workspace that has not been given out yet. It has any contents.
pub struct Room<'r>(&'r mut [Line]);

impl<'r> Room<'r> {
    /// Lends all of a block's `shared` memory to `work`, which makes no other use of it.
    pub(super) fn lend(shared: Shared, work: impl FnOnce(Room<'_>)) {
        let span = shared.as_span();
        let start = core::ptr::with_exposed_provenance_mut(span.address() as usize);
        let len = (span.bytes() / u64::from(LINE_BYTES)) as usize;
        // SAFETY: shared memory is aligned, is the block's own, and holds bytes that were written.
        work(Room(unsafe { core::slice::from_raw_parts_mut(start, len) }));
    }

    pub fn lines(&self) -> u32 {
        self.0.len() as u32
    }

    /// Gives out the next `lines`.
    #[inline(always)]
    pub fn take(&mut self, lines: u32) -> &'r mut [Line] {
        self.0.split_off_mut(..lines as usize).expect("a body needs more than its workspace")
    }

    /// Gives out what is left, for a while.
    #[inline(always)]
    pub fn rest(&mut self) -> Room<'_> {
        Room(self.0)
    }
}
