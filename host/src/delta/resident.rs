//! A resident step is the program kernel with one instruction, so only its users link that kernel.

use deltastep_gpu::delta::Step;
use deltastep_gpu::op::{MAX_OPERANDS, MAX_WARPS};
use deltastep_gpu::ops::Settings;
use deltastep_gpu::program::{
    BASES, Head, Instruction, Operand, Params, Portion, Program, Team, Vigil,
};
use deltastep_gpu::simt::{Span, Tensor};

use crate::Error;
use crate::cuda::Gpu;
use crate::executor::{EntryPoint, Executor, Function, Grid, Launcher, Places, Plan, Start};
use crate::program::store_instruction;

pub(super) fn load(gpu: &Gpu, step: &Step) -> Result<Function, Error> {
    gpu.function(&EntryPoint::program(step.shared_len()))
}

/// Each operand is a base of its own, with the type of its place.
pub(super) fn write_instruction(
    executor: &mut Executor<'_>,
    step: &Step,
    places: &Places,
) -> Result<(), Error> {
    let mut operands: [_; MAX_OPERANDS] = core::array::from_fn(|base| Operand {
        base: base as u8,
        bytes: u64::MAX,
        ..Operand::ABSENT
    });
    for (operand, place) in operands.iter_mut().zip(places.inputs().iter().chain(places.outputs()))
    {
        operand.dtype = place.dtype.for_kernel();
    }
    let head = Head { portion: Portion::WHOLE, stage: 0, settings: Settings::Step(*step) };
    executor.settle()?;
    executor
        .put(executor.plan.extra, |bytes| store_instruction(Instruction { head, operands }, bytes))
}

/// Gives the number of blocks.
///
/// # Safety
///
/// As for [`Launcher::launch`], and the instruction has the types of these operands.
#[allow(unsafe_code)]
pub(super) unsafe fn launch(
    launcher: &mut Launcher<'_>,
    function: &Function,
    plan: &Plan,
    step: &Step,
    operands: &[Tensor; 9],
) -> Result<u32, Error> {
    let blocks =
        (launcher.batch.sequences * step.layout.value_heads).min(launcher.max_blocks(function));
    let mut bases = [Tensor::EMPTY; BASES];
    bases.iter_mut().zip(operands).for_each(|(base, operand)| *base = *operand);
    let params = Params {
        instructions: plan.extra.span(launcher.addresses.memory),
        barrier: Span::EMPTY,
        clocks: Span::EMPTY,
        team: Team { first: 0, count: blocks },
        first_stage: 0,
        patience: 0,
        shared_len: step.shared_len(),
        blocks_are_free: false,
        vigil: Vigil::NONE,
        bases,
        batch: launcher.batch,
    };
    let shared_bytes = 4 * (Program::SHARED_LEN + step.shared_len());
    let grid = Grid { blocks, warps: MAX_WARPS, shared_bytes, start: Start::Together };
    // SAFETY: the caller's contract.
    unsafe { launcher.walk(function, grid, &params).map(|()| blocks) }
}
