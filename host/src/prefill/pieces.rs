//! From the tensors of a whole prefill to its pieces.

use core::ops::Range;

use deltastep_gpu::program::MAX_PORTS;

use super::{Piece, Prefill, PrefillMode};
use crate::control::Stepper;
use crate::executor::{Executor, Place, Places, Request};
use crate::program::Input;
use crate::{Error, Tensor, TensorMut, bytes};

pub(crate) const NO_ROOM: Error =
    Error::Unsupported { what: "prefill", why: "it needs `Capacity::with_prefill`" };

/// The start of any prefill.
pub(crate) fn check_room(executor: &mut Executor<'_>, slot: usize) -> Result<(), Error> {
    executor.begin(&[slot])?;
    if executor.plan.capacity.prefill == 0 { Err(NO_ROOM) } else { Ok(()) }
}

/// The tensors of a prefill, each with a row for every one of its tokens.
pub(crate) struct Tokens<'t, 'i, 'o> {
    pub slot: usize,
    /// As in a [`Piece`].
    pub types: u32,
    /// One for each that a piece has.
    pub inputs: &'t [Input<'i>],
    /// All, or none if they are not wanted.
    pub outputs: &'t mut [TensorMut<'o>],
}

impl Tokens<'_, '_, '_> {
    /// After [`check_room`]: checks the tensors, and has the slot take tokens until it has `goal` of them.
    pub fn take<'a>(
        mut self,
        op: &mut impl Stepper<'a>,
        prefill: &mut Prefill,
        goal: usize,
    ) -> Result<(), Error> {
        let (_, one) = op.lay_out(self.form(1, PrefillMode::Exact)).ok_or(NO_ROOM)?;
        self.check(&one, prefill.tokens)?;
        match op.mode_of_pieces() {
            PrefillMode::Exact => self.take_exact(op, &one, prefill, goal),
            PrefillMode::Fast => self.take_fast(op, &one, prefill, goal),
        }
    }

    fn take_fast<'a>(
        &mut self,
        op: &mut impl Stepper<'a>,
        one: &Places,
        prefill: &mut Prefill,
        goal: usize,
    ) -> Result<(), Error> {
        while prefill.taken < goal {
            let start = prefill.taken;
            let end = goal.min(start.saturating_add(op.executor().plan.capacity.prefill));
            let outcome = self.run(op, one, start..end, PrefillMode::Fast);
            match prefill.count(end - start, outcome, op.core().0) {
                // It may only have left the range of f16. The exact mode decides.
                Err(Error::NonFinite { .. } | Error::CacheFull { .. }) => {
                    op.core().0.retract_failure(self.slot)?;
                    let outcome = self.take_exact(op, one, prefill, end);
                    prefill.redone += prefill.taken - start;
                    outcome?;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn take_exact<'a>(
        &mut self,
        op: &mut impl Stepper<'a>,
        one: &Places,
        prefill: &mut Prefill,
        goal: usize,
    ) -> Result<(), Error> {
        let mut most = op.executor().plan.capacity.prefill;
        while prefill.taken < goal {
            let recordable = op.executor().recordable_tokens(self.slot, one.input_bytes());
            let tokens = most.min(recordable).min(goal - prefill.taken);
            let outcome =
                self.run(op, one, prefill.taken..prefill.taken + tokens, PrefillMode::Exact);
            match prefill.count(tokens, outcome, op.core().0) {
                // Ever smaller pieces lead up to the token at which stepping would have stopped.
                Err(Error::NonFinite { .. } | Error::CacheFull { .. }) if tokens > 1 => {
                    op.core().0.retract_step();
                    most = tokens / 2;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// `one` has the places of a single token.
    fn check(&self, one: &Places, tokens: usize) -> Result<(), Error> {
        let fits = |place: &Place, tensor: Tensor<'_>| {
            let width = place.share_bytes as usize / place.dtype.bytes();
            Error::check_dtype(place.name, place.dtype, tensor.dtype)?;
            Error::check_length(place.name, width.saturating_mul(tokens), tensor.len())
        };
        for (place, input) in one.inputs().iter().zip(self.inputs) {
            if let Input::Given(tensor) = *input {
                fits(place, tensor)?;
            }
        }
        if !self.outputs.is_empty() {
            Error::check_length("outputs", one.outputs().len(), self.outputs.len())?;
        }
        let mut outputs = one.outputs().iter().zip(self.outputs.iter());
        outputs.try_for_each(|(place, it)| fits(place, Tensor { bytes: it.bytes, dtype: it.dtype }))
    }

    fn form(&self, tokens: usize, mode: PrefillMode) -> u32 {
        Piece { tokens, types: self.types, mode }.form()
    }

    fn run<'a>(
        &mut self,
        op: &mut impl Stepper<'a>,
        one: &Places,
        rows: Range<usize>,
        mode: PrefillMode,
    ) -> Result<(), Error> {
        let form = self.form(rows.len(), mode);
        let (tokens, places) = op.lay_out(form).ok_or(NO_ROOM)?;
        let within = |place: &Place| {
            let row_bytes = place.share_bytes as usize;
            rows.start * row_bytes..rows.end * row_bytes
        };

        let mut outputs = [const { None }; MAX_PORTS];
        for ((own, all), place) in outputs.iter_mut().zip(&mut *self.outputs).zip(one.outputs()) {
            *own = Some(TensorMut {
                bytes: bytes::part_mut(all.bytes, within(place)),
                dtype: all.dtype,
            });
        }
        let fill = |mailbox: &mut [u8], places: &Places| {
            for ((input, place), row) in self.inputs.iter().zip(places.inputs()).zip(one.inputs()) {
                input.part(within(row)).write(place.region.of_mut(mailbox));
            }
        };
        let outputs = outputs.get_mut(..one.outputs().len()).unwrap_or_default();
        op.run(Request { slots: &[self.slot], tokens, form, places, timed: false }, fill, outputs)
    }
}
