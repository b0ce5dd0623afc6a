//! Stepping a policy or a single step.

use std::ffi::c_void;

use deltastep::{Deadline, DeltaInputs, Stream, Tensor, TensorMut};

use crate::op::{self, DeltastepOp, Op, either};
use crate::raw;
use crate::status::{DeltastepStatus, Failure};
use crate::tensor::{self, DeltastepInput, DeltastepOutput, Ports};

/// The sequences of one call. Null in its place means one token of slot 0.
#[repr(C)]
pub struct DeltastepBatch {
    /// No slot comes twice. Each tensor is `[slot_count, tokens, width]`.
    pub slots: *const usize,
    pub slot_count: usize,
    /// Of each slot. A step takes 1.
    pub tokens: usize,
}

impl DeltastepBatch {
    /// The slots and the tokens.
    ///
    /// # Safety
    ///
    /// The header's contract.
    pub unsafe fn get<'a>(batch: *const Self, op: &Op) -> Result<(&'a [usize], usize), Failure> {
        if batch.is_null() {
            return Ok((&[0], 1));
        }
        // SAFETY: the caller's contract.
        let &Self { slots, slot_count, tokens } = unsafe { raw::one("batch", batch) }?;
        if matches!(op, Op::Step(..)) && tokens != 1 {
            return Err(Failure::Argument("tokens", "must be 1 for a step"));
        }
        // SAFETY: the caller's contract.
        Ok((unsafe { raw::many("slots", slots, slot_count) }?, tokens))
    }
}

pub fn step_inputs<T: Copy>(inputs: &[T]) -> Result<DeltaInputs<T>, Failure> {
    match *inputs {
        [q, k, v, g, beta] => Ok(DeltaInputs::new(q, k, v, g, beta)),
        [q, k, v, g, beta, z] => Ok(DeltaInputs::new(q, k, v, g, beta).with_z(z)),
        _ => Err(Failure::Argument("inputs", "must be q, k, v, g, beta and, with a gate, z")),
    }
}

pub fn step_output<T>(mut outputs: Ports<T>) -> Result<T, Failure> {
    let only = outputs.pop().filter(|_| outputs.is_empty());
    only.ok_or(Failure::Argument("outputs", "must be one tensor for a step"))
}

/// Views of a call's tensors in host memory.
///
/// # Safety
///
/// The header's contract.
pub unsafe fn on_host<'a>(
    inputs: (*const DeltastepInput, usize),
    outputs: (*const DeltastepOutput, usize),
) -> Result<(Ports<Tensor<'a>>, Ports<TensorMut<'a>>), Failure> {
    // SAFETY: the caller's contract, and no output shares its bytes.
    unsafe {
        let extents = tensor::ports("inputs", inputs, |input| Ok(input.extent()))?;
        tensor::ports("outputs", outputs, |_| Ok(()))?;
        tensor::check_apart(extents.iter().cloned(), raw::many("outputs", outputs.0, outputs.1)?)?;
        Ok((
            tensor::ports("inputs", inputs, |input| input.on_host("inputs"))?,
            tensor::ports("outputs", outputs, |output| output.on_host("outputs"))?,
        ))
    }
}

/// Steps a batch, and waits for its outputs. The tensors come in the order of the op's ports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_step(
    op: *mut DeltastepOp,
    batch: *const DeltastepBatch,
    inputs: *const DeltastepInput,
    input_count: usize,
    outputs: *const DeltastepOutput,
    output_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (slots, tokens) = DeltastepBatch::get(batch, op)?;
            let (inputs, mut outputs) = on_host((inputs, input_count), (outputs, output_count))?;
            Ok(match op {
                Op::Step(step, _) => {
                    step.step_batch(slots, &step_inputs(&inputs)?, step_output(outputs)?)
                }
                Op::Model(model) => model.step_batch(slots, tokens, &inputs, &mut outputs),
            }?)
        })
    }
}

/// Copies the inputs, starts the step, and returns while a GPU works. Follow it with `deltastep_poll`,
/// `deltastep_wait` or `deltastep_discard`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_submit(
    op: *mut DeltastepOp,
    batch: *const DeltastepBatch,
    inputs: *const DeltastepInput,
    input_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (slots, tokens) = DeltastepBatch::get(batch, op)?;
            let (inputs, _) = on_host((inputs, input_count), (std::ptr::null(), 0))?;
            Ok(match op {
                Op::Step(step, output) => step.submit(slots, &step_inputs(&inputs)?, *output),
                Op::Model(model) => model.submit(slots, tokens, &inputs),
            }?)
        })
    }
}

/// Writes the outputs of the submitted step, if it has ended, and says whether it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_poll(
    op: *mut DeltastepOp,
    outputs: *const DeltastepOutput,
    output_count: usize,
    has_ended: *mut bool,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (_, mut outputs) = on_host((std::ptr::null(), 0), (outputs, output_count))?;
            raw::give("has_ended", has_ended, || {
                Ok(match op {
                    Op::Step(step, _) => step.poll(step_output(outputs)?),
                    Op::Model(model) => model.poll(&mut outputs),
                }?)
            })
        })
    }
}

/// Polls, spinning, until the step has ended or `deltastep_now_us` has reached `deadline_us`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_wait(
    op: *mut DeltastepOp,
    deadline_us: u64,
    outputs: *const DeltastepOutput,
    output_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (_, mut outputs) = on_host((std::ptr::null(), 0), (outputs, output_count))?;
            Ok(match op {
                Op::Step(step, _) => step.wait(Deadline::at_us(deadline_us), step_output(outputs)?),
                Op::Model(model) => model.wait(Deadline::at_us(deadline_us), &mut outputs),
            }?)
        })
    }
}

/// Drops the submitted step, so that its slots keep the state from before it. This does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_discard(op: *mut DeltastepOp) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.discard())?)) }
}

/// Puts one step on a `cudaStream_t`, over tensors in device memory, and returns at once. A CUDA graph
/// can capture it.
///
/// Until the step has run, the tensors stay valid, nothing else writes the inputs or touches the
/// outputs, and the op gets no call but one that enqueues on the same stream. A slot that fails keeps its
/// state, and its outputs are meaningless: `deltastep_slot_status` tells, once the stream is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_enqueue(
    op: *mut DeltastepOp,
    stream: *mut c_void,
    batch: *const DeltastepBatch,
    inputs: *const DeltastepInput,
    input_count: usize,
    outputs: *const DeltastepOutput,
    output_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract, and this function's.
    unsafe {
        op::with(op, |op| {
            let ((slots, tokens), stream) =
                (DeltastepBatch::get(batch, op)?, Stream::from_raw(stream));
            let (inputs, mut outputs) =
                tensor::on_device((inputs, input_count), (outputs, output_count))?;
            Ok(match op {
                Op::Step(step, _) => {
                    step.enqueue(stream, slots, &step_inputs(&inputs)?, step_output(outputs)?)
                }
                Op::Model(model) => model.enqueue(stream, slots, tokens, &inputs, &mut outputs),
            }?)
        })
    }
}
