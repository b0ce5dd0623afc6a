//! How an op runs for many tokens of one sequence.
//!
//! Such tokens are work enough to pay for a launch, so each op gets its own and needs no barrier. The
//! busiest ops give way to others, which have their operands and a scratch. Those keep the bits of
//! stepping, unless the means are [`Means::Fast`].

use crate::delta::fast::{self as fast_delta, Chunk, Norm, Sweep};
use crate::delta::prefill::{self as delta, Finish, Ready, Scan};
use crate::op::MAX_OPERANDS;
use crate::ops::Settings;
use crate::ops::attention::fast::{self as fast_attention, Attend, Gate, Vectors};
use crate::ops::attention::{self, Attention, Merge, MergeMany};
use crate::ops::linear::fast::{self as fast_linear, Multiply, Narrow};
use crate::ops::linear::prefill::{self as linear, Product, Round};
use crate::ops::linear::{Linear, Sizes};
use crate::simt::{PREFILLS_ON_TILES, Tensor};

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
    /// The same, in floats of 16 bits where an op allows it.
    Fast,
}

impl Means {
    /// Those of the CPU's plain bodies.
    pub const EMULATED: Self = if PREFILLS_ON_TILES { Self::TensorCores } else { Self::Warps };

    /// Those for one launch. Ops on tensor cores move four elements at once, which not all operands allow.
    pub fn for_operands(self, op: &Settings, operands: &[Tensor; MAX_OPERANDS]) -> Self {
        match (self, op) {
            (Self::Fast, Settings::Step(step)) if !fast_delta::suits(step, operands) => Self::Warps,
            (Self::Fast, Settings::Linear(map)) if !fast_linear::suits(map, operands) => {
                Self::Warps
            }
            (Self::TensorCores, Settings::Linear(map)) if !linear::suits(map, operands) => {
                Self::Warps
            }
            _ => self,
        }
    }

    /// All that an op may get from [`Self::for_operands`] with these, or in the exact mode beside them.
    pub const fn and_lesser(self) -> &'static [Self] {
        match self {
            Self::NativeBodies => &[Self::NativeBodies],
            Self::Warps => &[Self::Warps],
            Self::TensorCores => &[Self::TensorCores, Self::Warps],
            Self::Fast => &[Self::Fast, Self::TensorCores, Self::Warps],
        }
    }
}

/// The most ops that do the work of one.
pub const MAX_LAUNCHES: usize = 3;

/// Those, in order.
pub type Launches = [Option<Settings>; MAX_LAUNCHES];

/// Those for up to so many tokens.
pub const fn launches(op: &Settings, tokens: u32, means: Means) -> Launches {
    match (*op, means) {
        (op, Means::Fast) => fast_launches(&op, tokens),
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
        (Settings::Merge(op), Means::Warps | Means::TensorCores) => {
            [Some(Settings::MergeMany(MergeMany(op))), None, None]
        }
        (op, _) => [Some(op), None, None],
    }
}

const fn fast_launches(op: &Settings, tokens: u32) -> Launches {
    match *op {
        Settings::Step(step) if fast_delta::takes(&step.layout) => [
            Some(Settings::Chunk(Chunk(step))),
            Some(Settings::Sweep(Sweep(step))),
            Some(Settings::Norm(Norm(step))),
        ],
        Settings::Linear(map) if fast_linear::takes(&map) => {
            [Some(Settings::Narrow(Narrow(map))), Some(Settings::Multiply(Multiply(map))), None]
        }
        Settings::Attention(op) if fast_attention::takes(&op.layout) => {
            let attend = if op.attends { Some(Settings::Attend(Attend(op))) } else { None };
            [Some(Settings::Vectors(Vectors(op))), attend, None]
        }
        Settings::Merge(op) if fast_attention::takes(&op.layout) => {
            [Some(Settings::Gate(Gate(op))), None, None]
        }
        _ => launches(op, tokens, Means::TensorCores),
    }
}

/// The tokens that an op takes at once, in pieces of up to so many `tokens`, if it takes them in rounds. It
/// does so together with the next op, which has to use up each round's results.
pub const fn round_len(op: &Settings, tokens: u32, means: Means) -> Option<u32> {
    match launches(op, tokens, means) {
        [Some(Settings::Attention(op)), ..] if op.attends => Some(op.layout.round_len(tokens)),
        _ => None,
    }
}

/// One of those two ops, for `len` tokens from `first` on. Any other stays as it is.
pub const fn in_round(mut op: Settings, first: u32, len: u32) -> Settings {
    if let Settings::Attention(Attention { layout, .. }) | Settings::Merge(Merge { layout, .. }) =
        &mut op
    {
        layout.round = attention::Round { first, len };
    }
    op
}

/// The floats of scratch that a launch needs. The first of any [`Launches`] asks for all of them.
pub const fn scratch_len(op: &Settings, tokens: u32) -> u64 {
    match op {
        Settings::Ready(Ready(step)) => delta::scratch_len(&step.layout, tokens),
        Settings::Round(Round(map)) => linear::scratch_len(map, tokens),
        Settings::Chunk(Chunk(step)) => fast_delta::scratch_len(&step.layout, tokens),
        Settings::Narrow(Narrow(map)) => fast_linear::scratch_len(map, tokens),
        Settings::Vectors(Vectors(op)) if op.attends => {
            fast_attention::scratch_len(&op.layout, tokens)
        }
        _ => 0,
    }
}
