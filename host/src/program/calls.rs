//! A program's steps from host slices.

use super::kernels::Work;
use super::ports::{self, Extent, Input};
use super::{Program, link};
use crate::control::Stepper;
use crate::executor::{ALIGN, Executor, Output, Places, Request};
use crate::prefill::{Piece, PieceKernels};
use crate::state::Parts;
use crate::{Deadline, Error, PrefillMode, Tensor, TensorMut};

impl Program<'_> {
    /// Steps one slot by one token, and waits for the outputs.
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step(
        &mut self,
        slot: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.step_batch(&[slot], 1, inputs, outputs)
    }

    /// Steps each of `slots` by `tokens` tokens, and waits for the outputs. The tensors come in the
    /// order and the types of their declaration, each `[slots, tokens, width]`.
    ///
    /// # Errors
    ///
    /// - [`Error::BatchTooLarge`], [`Error::SlotOutOfRange`], [`Error::SlotRepeated`],
    ///   [`Error::Shape`] for the tokens, [`Error::Dtype`] or [`Error::Length`]: nothing has run.
    /// - [`Error::NonFinite`]: an op met a NaN, an infinity, an overflow or an index out of range.
    ///   [`Self::failed_slots`] lists the slots. They keep all their states, and their outputs are not
    ///   written. The others have stepped.
    /// - [`Error::CacheFull`]: likewise, if the first of them has no room in a cache.
    /// - [`Error::Stalled`]: no slot has stepped, and no output is written.
    pub fn step_batch(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.round_trip(slots, tokens, inputs, outputs, false)
    }

    /// Starts the step of [`Self::step_batch`], and returns while a GPU works. The inputs are copied.
    /// The CPU works within this call.
    ///
    /// Follow it with [`Self::poll`], [`Self::wait`] or [`Self::discard`]. If another step comes first,
    /// this one counts and its outputs are lost.
    ///
    /// # Errors
    ///
    /// Those with which [`Self::step_batch`] refuses its arguments; or [`Error::Busy`] while the last
    /// step runs.
    pub fn submit(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
    ) -> Result<(), Error> {
        self.submit_inputs(slots, tokens, inputs)
    }

    /// Writes the outputs of the submitted step and gives `true`, if it has ended.
    ///
    /// # Errors
    ///
    /// - [`Error::NotSubmitted`].
    /// - [`Error::Dtype`] or [`Error::Length`]: the step stays submitted.
    /// - The others of [`Self::step_batch`]: that is how it ended.
    pub fn poll(&mut self, outputs: &mut [TensorMut<'_>]) -> Result<bool, Error> {
        self.executor.poll(Parts::Of(&self.nodes), outputs)
    }

    /// Polls, spinning, until the step has ended or `deadline` has passed.
    ///
    /// # Errors
    ///
    /// Those of [`Self::poll`], or [`Error::Late`]: the step goes on, and stays submitted.
    pub fn wait(&mut self, deadline: Deadline, outputs: &mut [TensorMut<'_>]) -> Result<(), Error> {
        self.executor.wait(Parts::Of(&self.nodes), deadline, outputs)
    }

    pub(crate) fn submit_inputs<'i>(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[impl Into<Input<'i>> + Copy],
    ) -> Result<(), Error> {
        let request = self.request(slots, tokens, inputs, false)?;
        self.start(request, filler(inputs))
    }

    /// Copies the inputs into the mailbox, runs the step, and copies the sound rows out.
    pub(crate) fn round_trip<'i>(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[impl Into<Input<'i>> + Copy],
        outputs: &mut [impl Output],
        timed: bool,
    ) -> Result<(), Error> {
        let request = self.request(slots, tokens, inputs, timed)?;
        self.run(request, filler(inputs), outputs)
    }

    pub(super) fn extent(&self, slots: &[usize], tokens: usize) -> Result<Extent, Error> {
        Error::check_range("the number of tokens", tokens, 0, self.plan.plan.capacity.tokens)?;
        Ok(Extent { sequences: slots.len(), tokens })
    }

    /// Checks a step's arguments, but for its outputs.
    pub(crate) fn request<'r, 'i>(
        &mut self,
        slots: &'r [usize],
        tokens: usize,
        inputs: &[impl Into<Input<'i>> + Copy],
        timed: bool,
    ) -> Result<Request<'r>, Error> {
        self.executor.begin(slots)?;
        let places = self.ports.places(&self.plan.plan, self.extent(slots, tokens)?);
        Error::check_length("inputs", places.inputs().len(), inputs.len())?;
        for (place, &input) in places.inputs().iter().zip(inputs) {
            if let Input::Given(input) = input.into() {
                place.check(input.dtype, input.len())?;
            }
        }
        Ok(Request { slots, tokens, form: tokens as u32, places, timed })
    }
}

fn filler<'i>(inputs: &[impl Into<Input<'i>> + Copy]) -> impl FnOnce(&mut [u8], &Places) {
    move |mailbox, places| {
        for (place, &input) in places.inputs().iter().zip(inputs) {
            input.into().write(place.region.of_mut(mailbox));
        }
    }
}

impl<'a> Stepper<'a> for Program<'a> {
    const PLAIN_FORM: u32 = 1;

    fn core(&mut self) -> (&mut Executor<'a>, Parts<'_>) {
        (&mut self.executor, Parts::Of(&self.nodes))
    }

    fn executor(&self) -> &Executor<'a> {
        &self.executor
    }

    fn lay_out(&self, form: u32) -> Option<(usize, Places)> {
        if let Some(piece) = Piece::of(form) {
            return self.piece_places(piece).map(|places| (piece.tokens, places));
        }
        let extent = self.extent(&[0], form as usize).ok().filter(|extent| extent.tokens > 0)?;
        Some((extent.tokens, self.ports.places(&self.plan.plan, extent)))
    }

    fn mode_of_pieces(&self) -> PrefillMode {
        self.pieces.as_ref().map_or(PrefillMode::Exact, PieceKernels::mode)
    }

    fn start(
        &mut self,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
    ) -> Result<(), Error> {
        if let Some(piece) = Piece::of(request.form) {
            return self.start_piece(piece.mode, request, fill);
        }
        let Self { executor, nodes, plan: whole, ports, kernels, .. } = self;
        let (plan, is_mapped) = (&whole.plan, false);
        #[cfg(feature = "cuda")]
        let is_mapped = executor.gpu().map_or(is_mapped, |gpu| gpu.maps_memory);
        executor.submit(Parts::Of(nodes), request, fill, |launcher, places| {
            let (at, transfers) =
                (launcher.addresses, is_mapped && whole.inbox.bytes > 0 && kernels.walks(launcher));
            let (mut bases, all_inputs) =
                (ports::bases(plan, at.memory), places.exchange(plan, false).inputs);
            bases[link::MAILBOX].bytes =
                all_inputs.part(0, all_inputs.bytes.next_multiple_of(ALIGN)).span(at.mailbox);
            for (port, place) in ports.inputs().zip(places.inputs()) {
                let copy =
                    whole.inbox.part(place.region.offset - plan.inputs.offset, place.region.bytes);
                let (region, address) =
                    if transfers { (copy, at.memory) } else { (place.region, at.mailbox) };
                port.bind(&mut bases, port.view(region, address));
            }
            for (port, place) in ports.outputs().zip(places.outputs()) {
                port.bind(&mut bases, port.view(place.region, at.mailbox));
            }
            #[allow(unsafe_code)]
            // SAFETY: all bases are pieces of the plan, with room for these rows.
            unsafe {
                kernels.launch(launcher, &Work { nodes, plan: whole, bases, transfers })
            }
        })
    }

    #[cfg(feature = "cuda")]
    fn resident_kernel(
        &mut self,
        _: &crate::cuda::Gpu,
    ) -> Result<crate::executor::Function, Error> {
        const WHAT: &str = "the resident mode";
        if self.kernels.limit_bytes.is_some() {
            return Err(Error::Unsupported { what: WHAT, why: "launches are limited" });
        }
        self.kernels.program_for(WHAT, &self.executor, &self.plan)
    }
}
