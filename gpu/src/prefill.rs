//! How an op runs for many tokens of one sequence, with the bits of stepping through them.
//!
//! Such tokens are work enough to pay for a launch, so each op gets its own and needs no barrier. The
//! two that move the most bytes in a step give way to others, which have their operands and a scratch.

use crate::delta::prefill::{self as delta, Finish, Ready, Scan};
use crate::op::MAX_OPERANDS;
use crate::ops::Settings;
use crate::ops::linear::prefill::{self as linear, Product, Round};
use crate::ops::linear::{Linear, Sizes};

/// The operand that is the scratch. Its contents last until the ops of one [`Launches`] have run.
pub const SCRATCH: u32 = MAX_OPERANDS as u32 - 1;

/// What a device has to run them with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// The CPU's native bodies, which take many tokens as they are.
    NativeBodies,
    /// Warps.
    Warps,
    /// Warps that can multiply tiles.
    TensorCores,
}

impl Means {
    /// Those of the CPU's plain bodies.
    pub const EMULATED: Self =
        if crate::simt::MULTIPLIES_TILES { Self::TensorCores } else { Self::Warps };
}

/// The most ops that do the work of one.
pub const MAX_LAUNCHES: usize = 3;

/// Those, in order.
pub type Launches = [Option<Settings>; MAX_LAUNCHES];

/// Those for up to so many tokens.
pub const fn launches(op: &Settings, tokens: u32, means: Means) -> Launches {
    match (*op, means) {
        (Settings::Step(step), Means::Warps | Means::TensorCores) => [
            Some(Settings::Ready(Ready(step))),
            Some(Settings::Scan(Scan(step))),
            Some(Settings::Finish(Finish(step))),
        ],
        (Settings::Linear(map), Means::TensorCores) if linear::takes(&map) => {
            [Some(Settings::Round(Round(map))), Some(Settings::Product(Product(map))), None]
        }
        (Settings::Linear(map), _) => {
            let sizes = Sizes::new(&map.layout, map.sides, tokens.saturating_mul(map.routes.get()));
            [Some(Settings::Linear(Linear { sizes, ..map })), None, None]
        }
        (op, _) => [Some(op), None, None],
    }
}

/// The floats of scratch that they need with any means.
pub const fn scratch_len(op: &Settings, tokens: u32) -> u64 {
    match op {
        Settings::Step(step) => delta::scratch_len(&step.layout, tokens),
        Settings::Linear(map) if linear::takes(map) => linear::scratch_len(map, tokens),
        _ => 0,
    }
}
