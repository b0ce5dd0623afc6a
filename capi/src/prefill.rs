//! A prompt or a history in one go.

use deltastep::{Error, Prefill, TensorMut};

use crate::calls::{on_host, step_inputs, step_output};
use crate::decode::{DeltastepFeed, DeltastepResults};
use crate::op::{self, DeltastepOp, Op};
use crate::raw;
use crate::status::{DeltastepStatus, Failure};
use crate::tensor::{DeltastepInput, DeltastepOutput};

/// Many tokens on their way into a slot, with the bits of stepping. The capacity needs `piece_tokens`.
#[repr(C)]
pub struct DeltastepPrefill {
    pub slot: usize,
    /// All of them. Each tensor has a row for every one, taken or not.
    pub tokens: usize,
    /// Unless 0, the most that one call takes. Call again until `taken` is `tokens`.
    pub limit: usize,
    /// Each call goes on from here, and counts on. After a failure too, the slot has taken just so many.
    pub taken: usize,
    pub reserved: [u64; 4],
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
        let &Self { slot, tokens, limit, taken, ref reserved } =
            unsafe { raw::one("prefill", prefill) }?;
        raw::check_reserved(reserved)?;
        let mut own = Prefill::new(tokens).with_taken(taken).with_limit(if limit == 0 {
            usize::MAX
        } else {
            limit
        });
        let outcome = take(slot, &mut own);
        // SAFETY: the same, and the pointer has been checked.
        unsafe { (*prefill).taken = own.taken() };
        Ok(outcome?)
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
