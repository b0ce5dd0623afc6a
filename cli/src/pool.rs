//! The threads that the command lends to the CPU executor.
//!
//! The caller never waits for a thread to wake: it posts the work, starts on it, and then waits
//! only for those that have joined. So a step that is too small to share costs little more than
//! it does alone. Nothing allocates once the threads have started.

#![allow(unsafe_code, reason = "threads that outlive a call run work that is borrowed for it")]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, OnceLock, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{hint, mem};

use deltastep::Threads;

/// How long a thread looks for news before it sleeps. This spans the gap between two steps.
const PATIENCE: Duration = Duration::from_micros(200);

type Work<'a> = &'a (dyn Fn() + Sync);

/// The calling thread, and helpers that wait for work.
pub struct Pool {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
}

/// Where the work is posted.
#[derive(Default)]
struct Board {
    /// A helper holds this for reading while it works.
    work: RwLock<Option<Work<'static>>>,
    posts: AtomicUsize,
    is_closed: AtomicBool,
    helpers: OnceLock<Vec<Thread>>,
}

impl Pool {
    /// Starts `threads − 1` helpers, or as many as the system allows, and waits until they run.
    pub fn new(threads: usize) -> Self {
        let board = Arc::<Board>::default();
        let start = |number| {
            // A thread allocates as it starts, which must not fall into a measurement.
            let started = Arc::new(Barrier::new(2));
            let (board, has_started) = (Arc::clone(&board), Arc::clone(&started));
            let helper = thread::Builder::new().spawn(move || {
                has_started.wait();
                board.help(number);
            });
            helper.ok().inspect(|_| _ = started.wait())
        };
        let helpers: Vec<_> = (0..threads - 1).map_while(start).collect();
        board.helpers.get_or_init(|| helpers.iter().map(|it| it.thread().clone()).collect());
        Self { board, helpers }
    }

    /// The threads, the caller among them.
    pub fn count(&self) -> usize {
        1 + self.helpers.len()
    }
}

impl Threads for Pool {
    fn run(&self, work: Work<'_>) {
        /// Takes the work down, also if the caller's share of it panics.
        struct Posted<'b>(&'b Board);
        impl Drop for Posted<'_> {
            fn drop(&mut self) {
                self.0.post(None);
            }
        }

        let _posted = Posted(&self.board);
        // SAFETY: helpers use the work only under the board's lock, and `_posted` takes that lock
        // and clears the board before the borrow ends.
        self.board.post(Some(unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) }));
        self.board.posts.fetch_add(1, Ordering::Release);
        self.board.wake(0..1);
        work();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.is_closed.store(true, Ordering::Relaxed);
        self.board.posts.fetch_add(1, Ordering::Release);
        self.board.wake(0..self.helpers.len());
        // A helper that panicked has said so, and has failed the step that it worked on.
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl Board {
    /// Replaces the work, once every helper has left the old one.
    fn post(&self, work: Option<Work<'static>>) {
        let lock = spin_for(|| self.work.try_write().ok());
        *lock.unwrap_or_else(|| self.work.write().unwrap_or_else(PoisonError::into_inner)) = work;
    }

    /// Wakes those of these helpers that exist.
    fn wake(&self, numbers: Range<usize>) {
        let helpers = self.helpers.get().into_iter().flatten();
        helpers.skip(numbers.start).take(numbers.len()).for_each(Thread::unpark);
    }

    /// The life of the helper with this number.
    fn help(&self, number: usize) {
        let mut seen = 0;
        loop {
            let news = || Some(self.posts.load(Ordering::Acquire)).filter(|&posts| posts != seen);
            let Some(posts) = spin_for(news) else {
                thread::park();
                continue;
            };
            seen = posts;
            if self.is_closed.load(Ordering::Relaxed) {
                return;
            }
            // If the caller has the lock, this work is over or newer work is about to be announced.
            if let Ok(Some(work)) = self.work.try_read().as_deref() {
                // Each wakes two more, so the caller pays for one, and short work wakes few.
                self.wake(2 * number + 1..2 * number + 3);
                work();
            }
        }
    }
}

/// Repeats `attempt` until it gives something, for at most [`PATIENCE`].
fn spin_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            hint::spin_loop();
            if let Some(found) = attempt() {
                return Some(found);
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_thread_joins_work_that_lasts_and_has_left_it_when_the_call_returns() {
        let pool = Pool::new(5);
        for is_asleep in [false, true, false] {
            if is_asleep {
                thread::sleep(10 * PATIENCE);
            }
            let (all_joined, left) = (Barrier::new(pool.count()), AtomicUsize::new(0));
            let caller = thread::current().id();
            pool.run(&|| {
                all_joined.wait();
                if thread::current().id() != caller {
                    thread::sleep(2 * PATIENCE);
                }
                left.fetch_add(1, Ordering::Relaxed);
            });
            assert_eq!(left.into_inner(), 5);
        }
    }
}
