//! Ways to lend threads: the intended one, and the odd ones that the trait allows too.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use deltastep::Threads;

/// Calls the work on `threads` new threads at once, `calls` times on each, and never on the caller.
#[derive(Debug)]
pub struct Lender {
    threads: usize,
    calls: usize,
    runs: AtomicUsize,
}

impl Lender {
    /// One call on each of `threads` threads.
    pub fn new(threads: usize) -> Self {
        Self { threads, calls: 1, runs: AtomicUsize::new(0) }
    }

    /// Each with the threads to make room for: as many as it has, fewer, more, none at all, and
    /// ones that call the work again and again.
    pub fn each_kind() -> [(Self, usize); 5] {
        let insistent = Self { calls: 5, ..Self::new(2) };
        [(Self::new(3), 3), (Self::new(5), 2), (Self::new(2), 7), (Self::new(0), 4), (insistent, 4)]
    }

    /// How often it has been given work.
    pub fn runs(&self) -> usize {
        self.runs.load(Ordering::Relaxed)
    }
}

impl Threads for Lender {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        self.runs.fetch_add(1, Ordering::Relaxed);
        let together = Barrier::new(self.threads);
        thread::scope(|scope| {
            for _ in 0..self.threads {
                scope.spawn(|| {
                    together.wait();
                    (0..self.calls).for_each(|_| work());
                });
            }
        });
    }
}
