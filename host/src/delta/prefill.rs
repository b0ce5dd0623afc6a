//! Many tokens of one slot.

use deltastep_gpu::delta::Step;
use deltastep_gpu::op::MAX_OPERANDS;
use deltastep_gpu::ops::Settings;
use deltastep_gpu::prefill::MAX_LAUNCHES;
use deltastep_gpu::simt;

use super::{DeltaInputs, DeltaStep};
use crate::executor::Executor;
use crate::prefill::{PieceKernels, Tokens, check_room};
use crate::program::Input;
use crate::{Error, Prefill, Tensor, TensorMut};

/// Those of one op, in both modes.
pub(super) type Kernels = PieceKernels<{ 2 * MAX_LAUNCHES }>;

/// [`load`], where it is linked.
pub(super) type Load = fn(&Executor<'_>, Step) -> Result<Kernels, Error>;

pub(super) fn load(executor: &Executor<'_>, step: Step) -> Result<Kernels, Error> {
    PieceKernels::load(executor, [Settings::Step(step)].into_iter(), executor.plan.scratch)
}

/// The one op of a piece.
pub(super) fn ops(
    step: Step,
    operands: &[simt::Tensor],
) -> impl Iterator<Item = (Settings, [simt::Tensor; MAX_OPERANDS])> {
    let all = core::array::from_fn(|i| *operands.get(i).unwrap_or(&simt::Tensor::EMPTY));
    core::iter::once((Settings::Step(step), all))
}

impl DeltaStep<'_> {
    /// Takes one slot through the tokens of `prefill`, or through as many as its limit says, in its
    /// [mode](Self::prefill_mode). Each tensor has a row for every token, taken or not. Give an empty output if
    /// none is wanted.
    ///
    /// # Errors
    ///
    /// As for [`Program::prefill`](crate::Program::prefill).
    pub fn prefill<'o>(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        inputs: &DeltaInputs<Tensor<'_>>,
        output: impl Into<TensorMut<'o>>,
    ) -> Result<(), Error> {
        check_room(&mut self.executor, slot)?;
        let (inputs, output, goal) = (inputs.all(Tensor::EMPTY), output.into(), prefill.goal()?);
        let types = self.checked_form(prefill.tokens(), &inputs, output.dtype)?;
        let outputs: &mut [_] = if output.bytes.is_empty() { &mut [] } else { &mut [output] };
        Tokens { slot, types, inputs: &inputs.map(Input::Given), outputs }.take(self, prefill, goal)
    }
}
