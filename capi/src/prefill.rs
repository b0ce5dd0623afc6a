//! A prompt or a history in one go.

use std::ffi::c_void;

use deltastep::{Error, Prefill, PrefillMode, Stream, TensorMut};

use crate::calls::{on_host, step_inputs, step_output};
use crate::decode::{DeltastepFeed, DeltastepResults};
use crate::op::{self, DeltastepOp, Op, either};
use crate::raw;
use crate::status::{DeltastepStatus, Failure};
use crate::tensor::{self, DeltastepInput, DeltastepOutput};

/// A prefill has the bits of stepping, on any device.
pub const DELTASTEP_PREFILL_EXACT: u64 = 0;
/// It works in f16 on the tensor cores, from Orin on, and is close to those. Other devices get the exact mode.
pub const DELTASTEP_PREFILL_FAST: u64 = 1;

const MODES: [(u64, PrefillMode); 2] =
    [(DELTASTEP_PREFILL_EXACT, PrefillMode::Exact), (DELTASTEP_PREFILL_FAST, PrefillMode::Fast)];

pub fn mode(code: u64) -> Result<PrefillMode, Failure> {
    let found = MODES.into_iter().find(|it| it.0 == code);
    found.map(|it| it.1).ok_or(Failure::Argument("prefill_mode", "is none of the modes"))
}

/// Many tokens on their way into a slot. The capacity needs `piece_tokens`.
#[repr(C)]
pub struct DeltastepPrefill {
    pub slot: usize,
    /// All of them. Each tensor has a row for every one, taken or not.
    pub tokens: usize,
    /// Unless 0, the most that one call takes. Call again until `taken` is `tokens`.
    pub limit: usize,
    /// Each call goes on from here, and counts on. After a failure too, the slot has taken just so many.
    pub taken: usize,
    /// Each call adds the tokens that it took in the exact mode, after their piece had failed in the fast one.
    pub redone: usize,
    pub reserved: [u64; 3],
}

impl DeltastepPrefill {
    /// Has `take` go on with it.
    ///
    /// # Safety
    ///
    /// The header's contract.
    unsafe fn advance(
        prefill: *mut Self,
        take: impl FnOnce(usize, &mut Prefill) -> Result<(), Error>,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's contract.
        let &Self { slot, tokens, limit, taken, redone, ref reserved } =
            unsafe { raw::one("prefill", prefill) }?;
        raw::check_reserved(reserved)?;
        let mut own = Prefill::new(tokens).with_taken(taken).with_limit(if limit == 0 {
            usize::MAX
        } else {
            limit
        });
        let outcome = take(slot, &mut own);
        // SAFETY: the same, and the pointer has been checked.
        unsafe {
            ((*prefill).taken, (*prefill).redone) =
                (own.taken(), redone.saturating_add(own.redone()))
        };
        Ok(outcome?)
    }
}

/// Tells the mode that its prefills run in: that of its capacity if the device has it, and else the exact one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_prefill_mode(
    op: *mut DeltastepOp,
    out: *mut u64,
) -> DeltastepStatus {
    let code = |mode| MODES.into_iter().find(|it| it.1 == mode).map_or(u64::MAX, |it| it.0);
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| raw::give("out", out, || Ok(code(either!(op, it => it.prefill_mode())))))
    }
}

/// Takes a policy or a step through a history. Give no outputs if none is wanted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_prefill(
    op: *mut DeltastepOp,
    prefill: *mut DeltastepPrefill,
    inputs: *const DeltastepInput,
    input_count: usize,
    outputs: *const DeltastepOutput,
    output_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (inputs, mut outputs) = on_host((inputs, input_count), (outputs, output_count))?;
            match op {
                Op::Step(step, _) => {
                    let none = TensorMut::from(&mut [0.0f32; 0]);
                    let output = if outputs.is_empty() { none } else { step_output(outputs)? };
                    let inputs = step_inputs(&inputs)?;
                    DeltastepPrefill::advance(prefill, |slot, own| {
                        step.prefill(slot, own, &inputs, output)
                    })
                }
                Op::Model(model) => DeltastepPrefill::advance(prefill, |slot, own| {
                    model.prefill(slot, own, &inputs, &mut outputs)
                }),
            }
        })
    }
}

/// Takes a language model through a prompt. The mask and the results are those of the last token alone,
/// and the results may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_prefill_prompt(
    op: *mut DeltastepOp,
    prefill: *mut DeltastepPrefill,
    feed: *const DeltastepFeed,
    results: *const DeltastepResults,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (model, feed) = (op.model()?, raw::one("feed", feed)?);
            let (results, feed) = (DeltastepResults::get(results, Some(feed))?, feed.get()?);
            DeltastepPrefill::advance(prefill, |slot, own| {
                model.prefill_prompt(slot, own, feed, results)
            })
        })
    }
}

/// Puts one piece of a prefill on a `cudaStream_t`, under the rules of `deltastep_enqueue`: from 1 to
/// `piece_tokens` tokens of one slot, with a row for each in every tensor. A policy or a step needs all its
/// outputs, and a language model has none.
///
/// It commits whole or not at all. One that fails is not tried again, in any mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_enqueue_prefill(
    op: *mut DeltastepOp,
    stream: *mut c_void,
    slot: usize,
    tokens: usize,
    inputs: *const DeltastepInput,
    input_count: usize,
    outputs: *const DeltastepOutput,
    output_count: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract, and this function's.
    unsafe {
        op::with(op, |op| {
            let stream = Stream::from_raw(stream);
            let (inputs, mut outputs) =
                tensor::on_device((inputs, input_count), (outputs, output_count))?;
            Ok(match op {
                Op::Step(step, _) => step.enqueue_prefill(
                    stream,
                    slot,
                    tokens,
                    &step_inputs(&inputs)?,
                    step_output(outputs)?,
                ),
                Op::Model(model) => {
                    model.enqueue_prefill(stream, slot, tokens, &inputs, &mut outputs)
                }
            }?)
        })
    }
}
