//! The process's allocator: the system's, with a count of the requests for memory.

#![allow(unsafe_code, reason = "`GlobalAlloc` is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

static COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Stops counting for a thread that takes no part in the timed work.
pub fn exempt_this_thread() {
    IS_EXEMPT.set(true);
}

fn note() {
    if !IS_EXEMPT.get() {
        COUNT.fetch_add(1, Ordering::Relaxed);
    }
}

/// Allocations and reallocations by Rust code on any other thread since the process started.
pub fn count() -> u64 {
    COUNT.load(Ordering::Relaxed)
}

struct Counting;

// SAFETY: every request goes unchanged to `System`, which keeps the trait's contract.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note();
        // SAFETY: our caller's obligations are those of `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note();
        // SAFETY: our caller's obligations are those of `System`'s.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        note();
        // SAFETY: `block` came from `System`, as all of ours do.
        unsafe { System.realloc(block, layout, new_bytes) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, as all of ours do.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// Far more than the tests on other threads allocate meanwhile.
    const ROUNDS: u64 = 100_000;

    #[test]
    fn plain_zeroed_and_growing_allocations_all_count() {
        let before = count();
        for _ in 0..ROUNDS {
            black_box(Box::new(1u8));
            let mut zeroed = black_box(vec![0u8; 1]);
            zeroed.reserve(64);
            black_box(zeroed);
        }
        assert!(count() - before >= 3 * ROUNDS);
    }
}
