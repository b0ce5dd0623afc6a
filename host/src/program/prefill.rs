//! Many tokens of one slot.

use deltastep_gpu::op::MAX_OPERANDS;
use deltastep_gpu::ops::Settings;
use deltastep_gpu::program::{BASES, MAX_PORTS};
use deltastep_gpu::simt;

use super::footprint::ProgramPlan;
use super::ports::{self, Extent, Input};
use super::{Node, Program, link};
use crate::executor::{Executor, Places, Plan, Request};
use crate::prefill::{NO_ROOM, Piece, PieceKernels, Tokens, check_room};
use crate::state::Parts;
use crate::{Error, Prefill, PrefillMode, Tensor, TensorMut};

/// `None` if the capacity has no room for a prefill.
pub(super) fn load(
    executor: &Executor,
    nodes: &[Node],
    plan: &ProgramPlan,
) -> Result<Option<PieceKernels>, Error> {
    let ops = nodes.iter().filter_map(Node::op_of_pieces).map(|op| op.settings);
    let load = || PieceKernels::load(executor, ops, plan.piece_scratch);
    (plan.plan.capacity.prefill > 0).then(load).transpose()
}

/// The ops of a piece, with their operands.
pub(super) fn ops(
    nodes: &[Node],
    plan: &Plan,
    bases: &[simt::Tensor; BASES],
) -> impl Iterator<Item = (Settings, [simt::Tensor; MAX_OPERANDS])> {
    let ops = nodes.iter().filter_map(Node::op_of_pieces);
    ops.map(|op| (op.settings, link::tensors(nodes, plan, op, bases)))
}

impl Program<'_> {
    /// Takes one slot through the tokens of `prefill`, or through as many as its limit says, in its
    /// [mode](Self::prefill_mode). Each tensor has a row for every token, taken or not. Give no outputs if
    /// none is wanted.
    ///
    /// The tokens run in pieces of the size that [`Capacity::with_prefill`](crate::Capacity::with_prefill)
    /// sets. Each commits by itself, and counts as one step in the slot's status and for `undo`. A fast piece
    /// that fails does not count, and its tokens are [taken again](Prefill::redone) in the exact mode.
    ///
    /// # Errors
    ///
    /// After each of these, the slot has taken just [`Prefill::taken`] tokens.
    ///
    /// - [`Error::Unsupported`] without that capacity, [`Error::SlotOutOfRange`], [`Error::Shape`] for
    ///   `prefill`, [`Error::Dtype`] or [`Error::Length`]: nothing has run.
    /// - [`Error::NonFinite`] or [`Error::CacheFull`], at the very token at which stepping gives it. Finding
    ///   that takes a few smaller pieces, and each that fails counts in the slot's status.
    /// - [`Error::Timeout`]: the late piece is dropped.
    pub fn prefill(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        check_room(&mut self.executor, slot)?;
        let (mut all, goal) = ([Input::Given(Tensor::EMPTY); MAX_PORTS], prefill.goal()?);
        all.iter_mut().zip(inputs).for_each(|(own, &input)| *own = Input::Given(input));
        let expected = self.ports.of_pieces().inputs().count();
        Error::check_length("inputs", expected, inputs.len())?;
        let inputs = all.get(..expected).unwrap_or_default();
        Tokens { slot, types: 0, inputs, outputs }.take(self, prefill, goal)
    }

    /// `None` if it has no room for such a piece.
    pub(super) fn piece_places(&self, piece: Piece) -> Option<Places> {
        let extent = Extent { sequences: 1, tokens: piece.tokens };
        let exists = self.pieces.as_ref()?.takes(piece) && piece.types == 0;
        exists.then(|| self.ports.of_pieces().places(&self.plan.plan, extent))
    }

    /// Submits a piece that has such places.
    pub(super) fn start_piece(
        &mut self,
        mode: PrefillMode,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
    ) -> Result<(), Error> {
        let Self { executor, nodes, plan: ProgramPlan { plan, .. }, ports, pieces, .. } = self;
        let (pieces, ports) = (pieces.as_ref().ok_or(NO_ROOM)?, ports.of_pieces());
        executor.submit(Parts::Of(nodes), request, fill, |launcher, places| {
            let (at, all) = (launcher.addresses, places.inputs().iter().chain(places.outputs()));
            let mut bases = ports::bases(plan, at.memory);
            for (port, place) in ports.inputs().chain(ports.outputs()).zip(all) {
                port.bind(&mut bases, port.view(place.region, at.mailbox));
            }
            #[allow(unsafe_code)]
            // SAFETY: all bases are parts of the plan, with room for these rows.
            unsafe {
                pieces.launch(launcher, mode, ops(nodes, plan, &bases))
            }
        })
    }
}
