//! The gradients of the rho recurrence.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::recurrent::rho::{Gather, Scale, Sweep, Sweeps};

use super::Rho;
use crate::program::node::Role;
use crate::{Buffer, Builder, Dtype};

const NAME: &str = "rho_backward";

/// The outputs of [`Builder::rho_backward`].
#[derive(Clone, Copy, Debug)]
pub struct RhoGradients {
    q: Buffer,
    v: Buffer,
    decay: Buffer,
}

impl RhoGradients {
    /// Each is as wide as what it is the gradient of. That of the decay is summed over a call's tokens,
    /// so it is a [`slot_output`](Builder::slot_output).
    pub const fn new(q: Buffer, v: Buffer, decay: Buffer) -> Self {
        Self { q, v, decay }
    }
}

impl Builder<'_> {
    /// The gradients of [`rho`](Self::rho) over the tokens of one call, given that of its context.
    ///
    /// No gradient comes from the final state or goes to the initial one, and no state changes. If
    /// the program also has the forward op, that comes first. It takes up to seven nodes.
    pub const fn rho_backward(
        &mut self,
        rho: Rho,
        q: Buffer,
        v: Buffer,
        d_context: Buffer,
        gradients: RhoGradients,
    ) {
        let shape = rho.shape(&mut self.begin(NAME), v);
        if self.has_failed() {
            return;
        }
        let sweeps = Sweeps::new(shape.tiling());
        let scaled =
            self.rows(NAME, Role::Scratch, sweeps.scaled_len() as usize, Dtype::F32, false);
        let parts = self.rows(NAME, Role::Scratch, sweeps.parts_len() as usize, Dtype::F32, false);
        let sums = self.rows(NAME, Role::Scratch, sweeps.plane_len() as usize, Dtype::F32, true);

        let mut op = self.begin(NAME);
        rho.reads(&mut op, shape, q, v);
        op.reads("d_context", d_context, shape.heads * shape.lines);
        op.writes("scratch", scaled, scaled.width());
        op.end(Settings::RhoScale(Scale(sweeps)));

        let mut op = self.begin(NAME);
        rho.reads(&mut op, shape, q, v);
        op.skips();
        op.reads("scratch", scaled, scaled.width());
        op.writes("scratch", parts, parts.width());
        op.output("scratch", sums, sums.width(), true);
        op.end(Settings::RhoSweep(Sweep(sweeps)));

        let mut op = self.begin(NAME);
        rho.reads(&mut op, shape, q, v);
        op.skips();
        op.skips();
        op.reads("scratch", parts, parts.width());
        op.input("scratch", sums, sums.width(), true);
        op.writes("d_q", gradients.q, q.width());
        op.writes("d_v", gradients.v, v.width());
        op.output("d_decay", gradients.decay, q.width(), true);
        op.end(Settings::RhoGather(Gather(sweeps)));

        self.keep_unless_stepped(NAME, rho.initial_state);
    }
}
