//! The policy, and what the loop does when it gives no force.

use deltastep::{Capacity, Deadline, Device, Error, Image, Memory, Model, ModelOptions};

/// What `deltastep pack` made of `policy/`.
pub static IMAGE: &[u8] = include_bytes!("../cartpole.dstep");

/// One sequence, which can be recorded.
pub const OPTIONS: ModelOptions = ModelOptions::new(Capacity::ONE.with_recorder());

/// Above what `deltastep inspect cartpole.dstep --record-steps 500` says that the CPU needs.
pub const ARENA_BYTES: usize = 256 << 10;

const SLOT: usize = 0;

/// A policy that has passed its check.
#[derive(Debug)]
pub struct Controller<'a> {
    /// For its recorder, its snapshots and its modes.
    pub model: Model<'a>,
}

impl<'a> Controller<'a> {
    /// Verifies an image, loads it, and holds it to the rollout that it was packed with.
    ///
    /// # Errors
    ///
    /// If any of these fails. Nothing has been kept.
    pub fn new(
        device: &'a Device,
        arena: impl Into<Memory<'a>>,
        image: &[u8],
    ) -> Result<Self, Error> {
        let image = Image::open(image)?;
        let mut model = Model::new(device, arena, &image, OPTIONS)?;
        model.check_rollout(&image, SLOT, &mut [0.0; 2 + 1])?;
        Ok(Self { model })
    }

    /// The force in newtons, or `None` if the GPU is still at work at the deadline or a sensor has given
    /// nonsense. The policy then remembers nothing of this reading.
    ///
    /// # Errors
    ///
    /// If the GPU's driver fails.
    pub fn act(&mut self, positions: [f32; 2], deadline: Deadline) -> Result<Option<f32>, Error> {
        let mut force_n = [0.0];
        let outcome = self.model.submit(&[SLOT], 1, &[(&positions).into()]).and_then(|()| {
            // A loop with other work to do would do it here, while the GPU does its own.
            self.model.wait(deadline, &mut [(&mut force_n).into()])
        });
        match outcome {
            Ok(()) => Ok(Some(force_n[0])),
            Err(Error::Late { .. }) => self.model.discard().map(|()| None),
            Err(Error::Busy | Error::NonFinite { .. } | Error::Stalled { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
