//! The calls that a step, a program and a model have in common, written once.

use deltastep_gpu::program::MAX_PORTS;

use crate::executor::{Executor, Output, Places, Request};
use crate::prefill::Piece;
use crate::state::Parts;
use crate::{Error, PrefillMode, Residence, TensorMut};

/// What those calls need of each.
pub(crate) trait Stepper<'a> {
    /// That of a step of one token, in f32 where there is a choice.
    const PLAIN_FORM: u32;

    fn core(&mut self) -> (&mut Executor<'a>, Parts<'_>);

    fn executor(&self) -> &Executor<'a>;

    /// The tokens and the places of one sequence in a step or a piece of this form, if there is such.
    fn lay_out(&self, form: u32) -> Option<(usize, Places)>;

    /// That in which a piece is tried first.
    fn mode_of_pieces(&self) -> PrefillMode;

    /// Submits a step, whose inputs `fill` writes to the mailbox.
    fn start(
        &mut self,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
    ) -> Result<(), Error>;

    /// Gives the program kernel, with all in place that it needs to run a step as one launch.
    #[cfg(feature = "cuda")]
    fn resident_kernel(
        &mut self,
        gpu: &crate::cuda::Gpu,
    ) -> Result<crate::executor::Function, Error>;

    /// Starts a step, and waits for its outputs.
    fn run(
        &mut self,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
        outputs: &mut [impl Output],
    ) -> Result<(), Error> {
        request.places.check_outputs(outputs)?;
        if request.is_empty() {
            Output::zero(outputs);
            return Ok(());
        }
        self.start(request, fill)?;
        let (executor, parts) = self.core();
        executor.finish(parts, outputs)
    }

    /// The end of set-up: a piece in each of its modes and a step, over what the mailbox holds. They are
    /// thrown away.
    fn rehearse(&mut self) -> Result<(), Error> {
        let mut unwanted = [const { None::<TensorMut<'_>> }; MAX_PORTS];
        let piece = |mode| Piece { tokens: 1, types: 0, mode }.form();
        for form in [piece(PrefillMode::Exact), piece(PrefillMode::Fast), Self::PLAIN_FORM] {
            let Some((tokens, places)) = self.lay_out(form) else { continue };
            let unwanted = &mut unwanted[..places.outputs().len()];
            self.start(Request { slots: &[0], tokens, form, places, timed: false }, |_, _| ())?;
            // Without parts, a failure is not looked into.
            match self.core().0.finish(Parts::Of(&[]), unwanted) {
                Ok(()) | Err(Error::NonFinite { .. } | Error::Stalled) => {}
                Err(error) => return Err(error),
            }
        }
        self.core().0.flight.forget_failures();
        self.core().0.reset(0)
    }

    fn reside(&mut self, residence: Option<Residence>) -> Result<(), Error> {
        residence.as_ref().map_or(Ok(()), Residence::check)?;
        self.core().0.settle()?;
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.executor().gpu() {
            if residence.is_some() && !(gpu.maps_memory && gpu.cooperates) {
                let why = "it needs mapped memory and cooperative launches";
                return Err(Error::Unsupported { what: "the resident mode", why });
            }
            self.core().0.session.iter_mut().try_for_each(|session| session.vacate())?;
            let mode =
                residence.map(|limits| Ok((self.resident_kernel(gpu)?, limits))).transpose()?;
            return self.core().0.session.iter_mut().try_for_each(|session| session.set_mode(mode));
        }
        Ok(())
    }
}

/// Adds the common calls to an `impl<'a>` of a [`Stepper`], or of a type that has one in `$field`.
macro_rules! common_calls {
    ($($field:ident)?) => {
        /// Drops the step that was submitted, or that timed out, in place of taking its results. Each of
        /// its slots will have the state that it had before.
        ///
        /// This does not wait. Until the step has ended, other calls give [`Error::Busy`]; the first
        /// one after that undoes it, with two small copies for each slot.
        ///
        /// # Errors
        ///
        /// [`Error::NotSubmitted`].
        pub fn discard(&mut self) -> Result<(), Error> {
            self$(.$field)?.core().0.discard()
        }

        /// Reverts a slot's last step, with all of its tokens, or the last piece of a prefill. No state is
        /// copied.
        ///
        /// # Errors
        ///
        /// [`Error::SlotOutOfRange`]; or [`Error::CannotUndo`] unless the last thing that happened to
        /// the slot was a step that committed.
        pub fn undo(&mut self, slot: usize) -> Result<(), Error> {
            self$(.$field)?.core().0.undo(slot)
        }

        /// The mode that its prefills run in: that of its capacity if the device has it, and else the exact
        /// one. Without room for a prefill it is exact too.
        pub fn prefill_mode(&self) -> $crate::PrefillMode {
            self$(.$field)?.mode_of_pieces()
        }

        /// Makes slot `to` go on from where `from` is. The copy stays on the device.
        ///
        /// # Errors
        ///
        /// [`Error::SlotOutOfRange`] or [`Error::SlotRepeated`].
        pub fn fork(&mut self, from: usize, to: usize) -> Result<(), Error> {
            let (executor, parts) = self$(.$field)?.core();
            executor.fork(parts, from, to)
        }

        /// Writes all that a slot remembers to the start of `bytes`, and gives its length: at most
        /// [`Footprint::snapshot_bytes`](crate::Footprint::snapshot_bytes). Any device gives the same
        /// bytes, and any later release restores them.
        ///
        /// # Errors
        ///
        /// [`Error::SlotOutOfRange`] or [`Error::BufferTooSmall`].
        pub fn snapshot(&mut self, slot: usize, bytes: &mut [u8]) -> Result<usize, Error> {
            let (executor, parts) = self$(.$field)?.core();
            executor.snapshot(parts, slot, bytes)
        }

        /// Makes a slot go on from the snapshot that `bytes` start with.
        ///
        /// # Errors
        ///
        /// [`Error::SlotOutOfRange`]; [`Error::Stored`] for a snapshot that is damaged or of other
        /// weights; or [`Error::Shape`] if it has more tokens than a cache holds. Nothing has changed.
        /// After [`Error::Driver`], restore or reset the slot again.
        pub fn restore(&mut self, slot: usize, bytes: &[u8]) -> Result<(), Error> {
            let (executor, parts) = self$(.$field)?.core();
            executor.restore(parts, slot, bytes)
        }

        /// The flight recorder's bytes as they are now, for [`Recording::open`](crate::Recording::open)
        /// or a file.
        pub fn recording(&self) -> Option<&[u8]> {
            self$(.$field)?.executor().recorder.as_ref().map($crate::recording::Recorder::dump)
        }

        /// Stops the flight recorder, and gives back its memory with the recording in it.
        ///
        /// # Errors
        ///
        /// [`Error::Busy`].
        pub fn stop_recording(&mut self) -> Result<Option<$crate::Memory<'a>>, Error> {
            let (executor, parts) = self$(.$field)?.core();
            executor.stop_recording(parts)
        }

        /// Runs a recording in a slot, and shows each step to `watch`. The slot is left as the
        /// recorded one was at the end.
        ///
        /// # Errors
        ///
        /// [`Error::Stored`] if other weights or options made it, or those of [`Self::restore`].
        pub fn replay(
            &mut self,
            recording: &$crate::Recording<'_>,
            slot: usize,
            mut watch: impl FnMut(&$crate::ReplayedStep<'_>),
        ) -> Result<$crate::Replay, Error> {
            $crate::recording::replay(&mut (*self)$(.$field)?, recording, slot, &mut watch)
        }

        /// Turns the resident mode on, or with `None` off. In it a kernel waits on the GPU for steps
        /// from host slices, so that those need no driver call. No bit of any result changes, and on
        /// the CPU nothing does.
        ///
        /// The kernel leaves as `residence` says, and for any call that copies or enqueues. It is
        /// launched anew when the size of the batch, its tokens, its types or any slot but its first
        /// differs from the last step's.
        ///
        /// This is set-up: it may load a module and create a stream. With `None` it returns once the
        /// kernel has left.
        ///
        /// # Errors
        ///
        /// [`Error::Shape`] for a limit, [`Error::Unsupported`], or [`Error::Busy`].
        pub fn set_resident(&mut self, residence: Option<$crate::Residence>) -> Result<(), Error> {
            self$(.$field)?.reside(residence)
        }

        /// How often a resident kernel has been launched.
        pub fn resident_launches(&self) -> u64 {
            self$(.$field)?.executor().resident_launches()
        }

        /// Confines later steps and prefills to `limit` SMs, or with `None` lets them use all. No bit of a
        /// step or of an exact prefill changes. On the CPU it confines nothing.
        ///
        /// # Errors
        ///
        /// [`Error::Shape`] if `limit` is 0 or more than the GPU has.
        pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
            self$(.$field)?.core().0.set_sm_limit(limit)
        }

        /// Shares later steps and prefills on the CPU among `threads`, or with `None` keeps them on the
        /// calling thread. No more work at once than
        /// [`Capacity::with_threads`](crate::Capacity::with_threads) made room for. No bit of any result
        /// changes, and a GPU does not use them.
        pub fn set_threads(&mut self, threads: Option<&'a dyn $crate::Threads>) {
            *self$(.$field)?.core().0.threads = threads;
        }

        /// Sets how long a step from host slices, or each piece of a prefill, waits for the GPU, spinning,
        /// before it gives [`Error::Timeout`]. It starts at five seconds. The CPU never waits.
        #[cfg(feature = "cuda")]
        pub fn set_timeout_us(&mut self, timeout_us: u64) {
            self$(.$field)?.core().0.timeout_us = timeout_us;
        }

        /// Moves its work from the device's stream to one of its own. When SMs come free, the launch
        /// with the highest priority gets them. Other streams have 0, and a GPU has about five levels;
        /// more counts as the highest. On the CPU nothing changes.
        ///
        /// This is set-up: it creates a stream.
        ///
        /// # Errors
        ///
        /// [`Error::Busy`].
        pub fn set_priority(&mut self, priority: u8) -> Result<(), Error> {
            self$(.$field)?.core().0.set_priority(priority)
        }
    };
}
pub(crate) use common_calls;
