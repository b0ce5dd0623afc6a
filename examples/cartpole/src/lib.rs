//! A control loop without `std` or an allocator: a KDA policy balances a simulated cart-pole.
//!
//! The policy sees where the cart and the pole are, and not how fast they move, so it needs its memory.
//! `train.py` made it, and `firmware` runs this loop on Linux and on a Cortex-M.

#![no_std]

mod controller;
mod plant;

use core::fmt;

pub use controller::{ARENA_BYTES, Controller, IMAGE, OPTIONS};
use deltastep::{Deadline, Error};
pub use plant::{PERIOD_US, Plant};

/// From the start of a period until its force must be there.
pub const DEADLINE_US: u64 = 2000;

/// How a run went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The periods for which the pole stayed up.
    pub steps: u32,
    /// Those that got no new force in time.
    pub misses: u32,
    /// 64-bit FNV-1a of the forces. Without a miss it is the same on every device.
    pub digest: u64,
}

/// Runs a new plant for `steps` periods, or until it falls. `next_period` waits for the start of one,
/// and gives its deadline.
///
/// # Errors
///
/// Those of [`Controller::act`].
pub fn balance<'a>(
    controller: &mut Controller<'a>,
    steps: u32,
    mut next_period: impl FnMut(&mut Controller<'a>) -> Deadline,
) -> Result<Outcome, Error> {
    let mut outcome = Outcome { steps: 0, misses: 0, digest: 0xcbf2_9ce4_8422_2325 };
    let (mut plant, mut force_n) = (Plant::new(), 0.0);
    while outcome.steps < steps && !plant.has_fallen() {
        let deadline = next_period(controller);
        let new_n = controller.act(plant.positions(), deadline)?;
        // A force comes late if the CPU computed it, or this thread was held up. It is still the best.
        outcome.misses += u32::from(new_n.is_none() || deadline.has_passed());
        force_n = new_n.unwrap_or(force_n);
        plant.advance(force_n);
        outcome.steps += 1;
        for byte in force_n.to_le_bytes() {
            outcome.digest = (outcome.digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(outcome)
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { steps, misses, digest } = self;
        write!(f, "balanced for {steps} steps with {misses} misses, digest {digest:016x}")
    }
}
