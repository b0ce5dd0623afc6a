//! Host memory for an op or a program that lives in the same struct.

use std::ptr::NonNull;

/// Heap memory that stays put while it is lent. A `Box` would claim sole access whenever it moved.
pub struct HeapArena(NonNull<[u8]>);

impl HeapArena {
    /// The arena, and the loan of its bytes.
    ///
    /// # Safety
    /// The loan ends before the arena is dropped.
    pub unsafe fn lend(bytes: usize) -> (Self, &'static mut [u8]) {
        let mut memory = NonNull::from(Box::leak(vec![0; bytes].into_boxed_slice()));
        // SAFETY: this is the memory's only borrow, and the caller ends it in time.
        (Self(memory), unsafe { memory.as_mut() })
    }
}

impl Drop for HeapArena {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and the loan has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
