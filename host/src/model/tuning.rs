//! The limits and the profiler of a model's program.

use crate::{Error, Model, OpProfile};

impl Model<'_> {
    /// The barriers between its ops. See [`Program::barriers`](crate::Program::barriers).
    pub fn barriers(&self) -> usize {
        self.program.barriers()
    }

    /// Sets how often a block looks at a barrier before it gives up. See
    /// [`Program::set_barrier_limit`](crate::Program::set_barrier_limit).
    pub fn set_barrier_limit(&mut self, looks: u32) {
        self.program.set_barrier_limit(looks);
    }

    /// Cuts each later step into launches that move about `limit` bytes at most, so that more urgent work
    /// can run between them. See [`Program::set_launch_limit`](crate::Program::set_launch_limit).
    ///
    /// # Errors
    ///
    /// Those of that.
    pub fn set_launch_limit(&mut self, limit: Option<u64>) -> Result<(), Error> {
        self.program.set_launch_limit(limit)
    }

    /// Turns the profiler on or off. See [`Program::set_profiling`](crate::Program::set_profiling).
    ///
    /// # Errors
    ///
    /// Those of that.
    pub fn set_profiling(&mut self, is_on: bool) -> Result<(), Error> {
        self.program.set_profiling(is_on)
    }

    /// Shows `visit` each op of the last step. See [`Program::profile`](crate::Program::profile).
    ///
    /// # Errors
    ///
    /// Those of that.
    pub fn profile(&mut self, visit: impl FnMut(&OpProfile<'_>)) -> Result<(), Error> {
        self.program.profile(visit)
    }
}
