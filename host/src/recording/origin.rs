//! What a recording says of the op that made it, so that another can be made to replay it.

use crate::bytes::{Fields, Pen};
use crate::{Capacity, DeltaShape, DeltaWeights, ModelOptions};

/// What made a [`Recording`](crate::Recording).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Origin<'r> {
    /// A [`DeltaStep`](crate::DeltaStep).
    #[non_exhaustive]
    Step {
        /// Its shape.
        shape: DeltaShape,
        /// Its weights, which the recording holds.
        weights: DeltaWeights<'r>,
    },
    /// A [`Program`](crate::Program), which only its own code can make again.
    Program,
    /// A [`Model`](crate::Model) of the image that has the recording's identity.
    #[non_exhaustive]
    Model {
        /// Its options, with a capacity that is just enough to replay it.
        options: ModelOptions,
    },
}

impl<'r> Origin<'r> {
    /// The most that a model's takes.
    pub(crate) const MODEL_BYTES: u64 = 4 * ModelOptions::WORDS as u64;

    /// The same for a step of this shape.
    pub(crate) const fn step_bytes(shape: &DeltaShape) -> u64 {
        4 * DeltaShape::WORDS as u64 + DeltaWeights::most_recorded_bytes(shape)
    }

    pub(super) const fn level(&self) -> u32 {
        match self {
            Self::Step { .. } => 1,
            Self::Program => 2,
            Self::Model { .. } => 3,
        }
    }

    /// Gives the bytes that it took.
    pub(super) fn write(&self, to: &mut [u8]) -> u64 {
        let (room, pen) = (to.len(), &mut Pen(to));
        match self {
            Self::Step { shape, weights } => {
                weights.record(shape.words().into_iter().fold(pen, Pen::u32))
            }
            Self::Program => {}
            Self::Model { options } => _ = options.words().into_iter().fold(&mut *pen, Pen::u32),
        }
        (room - pen.0.len()) as u64
    }

    pub(super) fn read(level: u32, capacity: Capacity, bytes: &'r [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let origin = match level {
            1 => {
                let shape = DeltaShape::from_words(fields.words()?)?;
                Self::Step { shape, weights: DeltaWeights::recorded(&mut fields)? }
            }
            2 => Self::Program,
            3 => Self::Model { options: ModelOptions::from_words(fields.words()?, capacity) },
            _ => return None,
        };
        fields.0.is_empty().then_some(origin)
    }
}
