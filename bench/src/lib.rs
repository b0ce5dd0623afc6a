//! deltastep's public API as C functions, for the benchmark's Python harness.
//!
//! In `bench/harness`, `library.py`, `shim.py` and `program.py` mirror the signatures and types here.
//! Every function returns null, or the text of an error that lasts until the thread's next error.
//! Loops that time the host run on this side, so that no Python is inside a sample.
//!
//! `layer` wraps `DeltaStep`. `runner` wraps any `Program`: an `order` names one of the `recipes`,
//! which picks its tensors and numbers from a `kit`. `decoder`, `prompter` and `policy` each wrap a
//! `Model` that is `loaded` from an image. `pieces` is the room for a prefill.

#![allow(unsafe_code, reason = "the whole crate is a C interface")]

mod arena;
mod baseline;
mod bind;
mod decoder;
mod exports;
mod kit;
mod layer;
mod loaded;
mod order;
mod pieces;
mod policy;
mod prompter;
mod recipes;
mod runner;

use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Times one call of `work` for each sample.
fn time_each(samples_us: &mut [f64], mut work: impl FnMut() -> Result<()>) -> Result<()> {
    for sample_us in samples_us {
        let start = Instant::now();
        work()?;
        *sample_us = start.elapsed().as_secs_f64() * 1e6;
    }
    Ok(())
}
