//! CPU threads that the caller lends.

use core::sync::atomic::{AtomicU32, Ordering};

use deltastep_gpu::simt::{BLOCKS_MAY_OVERLAP, RunBlock, Workers};

/// Threads that the CPU executor may use, such as a pool. No result depends on how many there are.
///
/// This crate starts no thread. Make room for them with
/// [`Capacity::with_threads`](crate::Capacity::with_threads), and lend them with `set_threads`.
/// On a target without 64-bit atomics they stay unused.
///
/// ```
/// /// Simple, but starts its threads anew for every stage of every step.
/// struct Scoped(usize);
///
/// impl deltastep::Threads for Scoped {
///     fn run(&self, work: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| {
///             for _ in 1..self.0 {
///                 scope.spawn(work);
///             }
///             work();
///         });
///     }
/// }
/// ```
pub trait Threads: Sync {
    /// Calls `work` on any number of threads at once, and returns when all those calls have.
    ///
    /// Each call takes pieces of the work until none is left, so a thread that is late need not be
    /// called at all. If there is no call, the executor does the work itself afterwards. `work`
    /// neither blocks nor allocates, and needs as much stack as a step.
    fn run(&self, work: &(dyn Fn() + Sync));
}

/// The calling thread and any that are lent, with a workspace for each.
pub(super) struct Team<'t> {
    threads: Option<&'t dyn Threads>,
    /// Whole workspaces, one after another.
    workspaces: &'t mut [u8],
    seats: usize,
}

impl<'t> Team<'t> {
    /// `workspaces` has room for `seats` threads.
    pub fn new(threads: Option<&'t dyn Threads>, workspaces: &'t mut [u8], seats: usize) -> Self {
        Self { threads: threads.filter(|_| BLOCKS_MAY_OVERLAP), workspaces, seats }
    }

    /// The most threads that work at once.
    pub fn size(&self) -> u32 {
        self.threads.map_or(1, |_| self.seats as u32)
    }
}

impl Workers for Team<'_> {
    #[allow(unsafe_code)]
    fn run(&mut self, blocks: u32, run_block: &RunBlock<'_>) {
        let (turns, finished) = (Tickets::new(blocks), AtomicU32::new(0));
        let drain = |workspace: &mut [u8]| {
            while let Some(turn) = turns.take() {
                run_block(turn, workspace);
                finished.fetch_add(1, Ordering::Relaxed);
            }
        };

        let bytes = self.workspaces.len() / self.seats;
        let seats = Tickets::new(blocks.min(self.size()));
        if let Some(threads) = self.threads.filter(|_| seats.count > 1) {
            let start = self.workspaces.as_mut_ptr().expose_provenance();
            threads.run(&|| {
                let Some(seat) = seats.take() else { return };
                let workspace =
                    core::ptr::with_exposed_provenance_mut(start + seat as usize * bytes);
                // SAFETY: the seat lies in `workspaces`, and is given out once. This closure is
                // only borrowed, so every call of it ends before `run` returns.
                drain(unsafe { core::slice::from_raw_parts_mut(workspace, bytes) });
            });
        }
        drain(&mut self.workspaces[..bytes]);
        // A pool may swallow the panic of a faulty kernel, whose results must not pass for whole.
        assert_eq!(finished.into_inner(), blocks, "a block panicked on a lent thread");
    }
}

/// The numbers below a count, each for whoever asks first.
struct Tickets {
    next: AtomicU32,
    count: u32,
}

impl Tickets {
    fn new(count: u32) -> Self {
        Self { next: AtomicU32::new(0), count }
    }

    /// Stops at the count, so that no number of calls can make it wrap.
    fn take(&self) -> Option<u32> {
        let advance = |next| (next < self.count).then(|| next + 1);
        self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).ok()
    }
}
