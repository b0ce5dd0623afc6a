//! The host's side of a resident kernel: its doorbell, and its next launch when it has left.
//!
//! Each launch has an epoch, and leaves when the doorbell has another. So the host never waits for
//! one kernel before it starts the next. `deltastep_gpu::program` has the kernel's side.

use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering};

use deltastep_gpu::program::{Call, Params, Vigil};

use super::kernel::GpuLauncher;
use super::queue::Queue;
use crate::executor::{Function, Grid, Plan, Region};
use crate::{Error, Residence};

/// A launch of the program kernel that is kept, to be made whenever a call finds no kernel waiting.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub function: Function,
    pub grid: Grid,
    pub params: Params,
}

const _: () = assert!(size_of::<Option<Standing>>() as u64 <= Plan::STANDING_BYTES);

pub(crate) struct Resident {
    /// The program kernel and its limits, while the mode is on.
    mode: Option<(Function, Residence)>,
    /// The form of the steps that it serves, unless a setting has changed since.
    form: Option<u32>,
    vigil: Vigil,
    /// The host's addresses of the two words, and of the kept launch.
    doorbell: usize,
    farewell: usize,
    standing: usize,
    /// The last call, and its whole sequence number.
    call: Call,
    sequence: u64,
    /// Whether a kernel of that call's epoch was launched, and has not been asked to leave.
    is_waiting: bool,
    pub launches: u64,
}

impl Resident {
    /// `pinned` is where a kernel finds the queue's pinned memory.
    pub(super) fn new(plan: &Plan, queue: &Queue<'_>, pinned: u64) -> Self {
        let for_host = |word: Region| queue.pinned.expose_provenance() + word.offset as usize;
        let (doorbell, farewell) = (plan.doorbell(), plan.farewell());
        let standing = for_host(plan.standing());
        // SAFETY: the piece is large enough, starts on a cache line, and is used for nothing else.
        unsafe { ptr::with_exposed_provenance_mut::<Option<Standing>>(standing).write(None) };
        Self {
            mode: None,
            standing,
            form: None,
            vigil: Vigil {
                doorbell: doorbell.span(pinned),
                farewell: farewell.span(pinned),
                words: plan.vigil.span(queue.memory),
                ..Vigil::NONE
            },
            doorbell: for_host(doorbell),
            farewell: for_host(farewell),
            call: Call(0),
            sequence: 0,
            is_waiting: false,
            launches: 0,
        }
    }

    /// No step may be running.
    pub(super) fn set_mode(&mut self, mode: Option<(Function, Residence)>) {
        self.dismiss();
        (self.mode, self.form) = (mode, None);
    }

    /// The program kernel, while the mode is on.
    pub fn function(&self) -> Option<Function> {
        self.mode.map(|(function, _)| function)
    }

    /// Whether the kept launch serves a step. A call brings its first slot along.
    pub fn suits(&self, form: u32, slots: &[u16]) -> bool {
        let Some(Standing { params, .. }) = self.standing() else { return false };
        self.form == Some(form)
            && params.batch.sequences as usize == slots.len()
            && slots.iter().zip(&params.batch.slots).skip(1).all(|(slot, own)| slot == own)
    }

    /// Has `keep` replace the kept launch with one for steps of this form.
    pub fn replace(
        &mut self,
        form: u32,
        keep: impl FnOnce(&mut Option<Standing>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        self.dismiss();
        self.form = None;
        // SAFETY: as for `standing`, and `self` is borrowed exclusively.
        let kept = unsafe { &mut *ptr::with_exposed_provenance_mut(self.standing) };
        keep(kept).map(|_| self.form = Some(form))
    }

    /// For when a setting has changed. A step that is running goes on with the old one.
    pub fn outdate(&mut self) {
        self.form = None;
    }

    /// Asks the kernel to leave. It touches no state on its way, so nothing has to wait for that.
    pub fn dismiss(&mut self) {
        if core::mem::take(&mut self.is_waiting) {
            self.word(self.doorbell).store(0, Ordering::Release);
        }
    }

    /// Calls for a step, and gives the number of blocks that will sign for it.
    pub(super) fn ring(
        &mut self,
        queue: &mut Queue<'_>,
        sequence: u64,
        slot: u16,
    ) -> Result<u32, Error> {
        let follows = sequence == self.sequence + 1;
        (self.call, self.sequence) = (Call::new(self.call.epoch(), sequence, slot), sequence);
        if self.is_waiting && follows && self.last_call_taken().is_none() {
            self.word(self.doorbell).store(self.call.0, Ordering::Release);
        } else {
            self.launch(queue)?;
        }
        Ok(self.standing().as_ref().map_or(0, |standing| standing.grid.blocks))
    }

    /// Starts another kernel, if the last call has found none.
    pub(super) fn follow_up(&mut self, queue: &mut Queue<'_>) -> Result<(), Error> {
        if self.has_missed_call() { self.launch(queue) } else { Ok(()) }
    }

    pub(super) fn has_missed_call(&self) -> bool {
        !self.is_waiting || self.last_call_taken().is_some_and(|last| !last.is_step(self.call))
    }

    /// Only once the newest kernel has left.
    fn last_call_taken(&self) -> Option<Call> {
        let last = Call(self.word(self.farewell).load(Ordering::Acquire));
        (last.epoch() == self.call.epoch()).then_some(last)
    }

    fn launch(&mut self, queue: &mut Queue<'_>) -> Result<(), Error> {
        let (Some((_, limits)), Some(mut standing)) = (self.mode, *self.standing()) else {
            return Err(Error::Stalled);
        };
        // The farewell of an earlier kernel stays until the next leaves, so its epoch is skipped.
        let last_left = Call(self.word(self.farewell).load(Ordering::Acquire)).epoch();
        let after = |epoch: u16| epoch % (Call::EPOCHS - 1) + 1;
        let epoch = Some(after(self.call.epoch()))
            .filter(|&it| it != last_left)
            .unwrap_or(after(last_left));
        self.call = Call::new(epoch, self.sequence, self.call.slot());
        self.is_waiting = false;
        self.word(self.doorbell).store(self.call.0, Ordering::Release);

        let Standing { function, grid, params } = &mut standing;
        params.batch.report.sequence = self.sequence - 1;
        params.vigil = Vigil {
            before: Call::new(epoch, self.sequence - 1, 0),
            idle_ns: 1000 * limits.idle_us,
            lifetime_ns: 1000 * limits.lifetime_us,
            ..self.vigil
        };
        let driver = &queue.gpu.enter()?;
        queue.residents.begin();
        let launcher = GpuLauncher { driver, stream: queue.residents.stream };
        // SAFETY: its views are pieces of the plan, which are freed only once the lane is idle.
        unsafe { launcher.launch(function, *grid, ptr::from_ref(params).cast())? };
        (self.is_waiting, self.launches) = (true, self.launches + 1);
        Ok(())
    }

    fn standing(&self) -> &Option<Standing> {
        // SAFETY: `new` wrote it, to memory that the session owns and that only this reaches.
        unsafe { &*ptr::with_exposed_provenance(self.standing) }
    }

    fn word(&self, address: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the pinned memory, which both sides only reach atomically. The
        // session owns that memory, and uses this for no longer.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(address)) }
    }
}
