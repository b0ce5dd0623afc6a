//! Resident kernels, each on a thread of its own.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

/// Keeps a kernel that waits for its doorbell from taking a core away from other tests.
const LOOK_TIME: Duration = Duration::from_micros(20);

static IS_HELD: AtomicBool = AtomicBool::new(false);

static MUST_DIE: AtomicBool = AtomicBool::new(false);

/// Kernels that are neither held nor waiting for the one ahead.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);

/// A kernel that may still be running.
#[derive(Clone)]
pub struct Resident {
    has_left: Arc<AtomicBool>,
    /// The address and size of all that it may touch.
    pub views: Vec<(u64, u64)>,
}

impl Resident {
    /// Has `run` run once the kernel `ahead` has left.
    pub fn start(
        ahead: Option<Self>,
        views: Vec<(u64, u64)>,
        run: impl FnOnce() + Send + 'static,
    ) -> Self {
        let has_left = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_left);
        ACTIVE.fetch_add(1, SeqCst);
        thread::spawn(move || {
            rest_while(|| ahead.as_ref().is_some_and(Self::is_running) || IS_HELD.load(SeqCst));
            // A panic has been printed, and the host finds the receipts missing.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
            ACTIVE.fetch_sub(1, SeqCst);
            flag.store(true, SeqCst);
        });
        Self { has_left, views }
    }

    pub fn is_running(&self) -> bool {
        !self.has_left.load(SeqCst)
    }
}

/// While this is set, no kernel looks at its doorbell. Setting it waits for a step that has begun.
pub fn hold(is_held: bool) {
    IS_HELD.store(is_held, SeqCst);
    while is_held && ACTIVE.load(SeqCst) > 0 {
        thread::sleep(LOOK_TIME);
    }
}

/// Ends these kernels at their next look, as the loss of their context does.
pub fn kill(residents: &[Resident]) {
    MUST_DIE.store(true, SeqCst);
    while residents.iter().any(Resident::is_running) {
        thread::sleep(LOOK_TIME);
    }
    MUST_DIE.store(false, SeqCst);
}

/// A kernel reads this between its looks.
pub fn now_ns() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    thread::sleep(LOOK_TIME);
    rest_while(|| IS_HELD.load(SeqCst));
    if MUST_DIE.load(SeqCst) {
        std::panic::resume_unwind(Box::new(()));
    }
    START.elapsed().as_nanos() as u64
}

fn rest_while(must_rest: impl Fn() -> bool) {
    while must_rest() {
        ACTIVE.fetch_sub(1, SeqCst);
        while must_rest() {
            thread::sleep(LOOK_TIME);
        }
        ACTIVE.fetch_add(1, SeqCst);
    }
}
