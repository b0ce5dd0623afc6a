//! Stepping a language model.

use deltastep::{Deadline, Feed, Results, Sampling};

use crate::calls::DeltastepBatch;
use crate::op::{self, DeltastepOp};
use crate::raw;
use crate::status::{DeltastepStatus, Failure};
use crate::tensor::{self, DELTASTEP_U32, DeltastepInput, DeltastepOutput};

/// What a language model reads in one call.
#[repr(C)]
pub struct DeltastepFeed {
    /// Token ids as `DELTASTEP_U32`, or their embeddings as `DELTASTEP_F32`.
    pub rows: DeltastepInput,
    /// Optional, as `DELTASTEP_U32`: for each row, a bit for each token that may be sampled.
    pub mask: DeltastepInput,
    /// With the token's place in its sequence, it decides each draw.
    pub seed: u64,
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 means 1, which keeps all.
    pub top_p: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub reserved: [u64; 4],
}

/// Where its results go, a row for each that it reads. Each is optional, and needs its flag.
#[repr(C)]
pub struct DeltastepResults {
    pub hidden: DeltastepOutput,
    pub logits: DeltastepOutput,
    /// As `DELTASTEP_U32`.
    pub tokens: DeltastepOutput,
    pub reserved: [u64; 4],
}

fn check_ids(name: &'static str, dtype: u32) -> Result<(), Failure> {
    if dtype == DELTASTEP_U32 {
        Ok(())
    } else {
        Err(Failure::Argument(name, "must be DELTASTEP_U32"))
    }
}

impl DeltastepFeed {
    /// # Safety
    ///
    /// The header's contract.
    pub unsafe fn get<'a>(&self) -> Result<Feed<'a>, Failure> {
        let Self { rows, mask, seed, temperature, top_p, top_k, reserved } = self;
        raw::check_reserved(reserved)?;
        // SAFETY: the caller's contract.
        let mut feed = unsafe {
            let feed = match rows.dtype {
                DELTASTEP_U32 => Feed::tokens(raw::many("rows", rows.data.cast(), rows.len)?),
                _ => Feed::embeddings(rows.on_host("rows")?),
            };
            if mask.len > 0 {
                check_ids("mask", mask.dtype)?;
                feed.with_mask(raw::many("mask", mask.data.cast(), mask.len)?)
            } else {
                feed
            }
        };
        if *temperature != 0.0 {
            let top_p = if *top_p == 0.0 { 1.0 } else { *top_p };
            feed = feed.with_sampling(
                Sampling::new(*temperature, *seed).with_top_k(*top_k).with_top_p(top_p),
            );
        }
        Ok(feed)
    }
}

impl DeltastepResults {
    /// Null means none.
    ///
    /// # Safety
    ///
    /// The header's contract.
    pub unsafe fn get<'a>(
        results: *const Self,
        feed: Option<&DeltastepFeed>,
    ) -> Result<Results<'a>, Failure> {
        let mut made = Results::new();
        if results.is_null() {
            return Ok(made);
        }
        // SAFETY: the caller's contract, and no output shares its bytes.
        unsafe {
            let &Self { hidden, logits, tokens, ref reserved } = raw::one("results", results)?;
            raw::check_reserved(reserved)?;
            let inputs = feed.into_iter().flat_map(|feed| [feed.rows.extent(), feed.mask.extent()]);
            tensor::check_apart(inputs, &[hidden, logits, tokens])?;
            if hidden.len > 0 {
                made = made.with_hidden(hidden.on_host("hidden")?);
            }
            if logits.len > 0 {
                made = made.with_logits(logits.on_host("logits")?);
            }
            if tokens.len > 0 {
                check_ids("tokens", tokens.dtype)?;
                made = made.with_tokens(raw::many_mut("tokens", tokens.data.cast(), tokens.len)?);
            }
        }
        Ok(made)
    }
}

/// Steps a language model, and waits for its results. Those may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_decode(
    op: *mut DeltastepOp,
    batch: *const DeltastepBatch,
    feed: *const DeltastepFeed,
    results: *const DeltastepResults,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let ((slots, tokens), feed) =
                (DeltastepBatch::get(batch, op)?, raw::one("feed", feed)?);
            let results = DeltastepResults::get(results, Some(feed))?;
            Ok(op.model()?.decode_batch(slots, tokens, feed.get()?, results)?)
        })
    }
}

/// As `deltastep_submit`, for a language model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_submit_decode(
    op: *mut DeltastepOp,
    batch: *const DeltastepBatch,
    feed: *const DeltastepFeed,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let ((slots, tokens), feed) =
                (DeltastepBatch::get(batch, op)?, raw::one("feed", feed)?);
            Ok(op.model()?.submit_decode(slots, tokens, feed.get()?)?)
        })
    }
}

/// As `deltastep_poll`, for a language model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_poll_decode(
    op: *mut DeltastepOp,
    results: *const DeltastepResults,
    has_ended: *mut bool,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let results = DeltastepResults::get(results, None)?;
            raw::give("has_ended", has_ended, || Ok(op.model()?.poll_decode(results)?))
        })
    }
}

/// As `deltastep_wait`, for a language model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_wait_decode(
    op: *mut DeltastepOp,
    deadline_us: u64,
    results: *const DeltastepResults,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let results = DeltastepResults::get(results, None)?;
            Ok(op.model()?.wait_decode(Deadline::at_us(deadline_us), results)?)
        })
    }
}
