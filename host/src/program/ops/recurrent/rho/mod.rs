//! The rho recurrence.

#[cfg(feature = "grad")]
mod backward;

#[cfg(feature = "grad")]
pub use backward::RhoGradients;
use deltastep_gpu::ops::{Settings, recurrent as kernel};

use super::per_head;
use crate::executor::{max, saturate};
use crate::program::draft::Draft;
use crate::program::node::{Content, Role};
use crate::{Buffer, Builder, Dtype, State, StateShape, Vector};

/// The weights and options of [`Builder::rho`]. Its states have [`StateShape::rho`].
#[derive(Clone, Copy, Debug)]
pub struct Rho {
    heads: usize,
    decay: Vector,
    initial_state: Option<State>,
    final_state: Option<State>,
    chunk: usize,
}

impl Rho {
    /// With a `decay` of `[heads, L]`. Each call starts from zeros and keeps no final state.
    pub const fn new(heads: usize, decay: Vector) -> Self {
        Self { heads, decay, initial_state: None, final_state: None, chunk: 64 }
    }

    /// Starts from `state` and leaves the final state there, so that calls continue a sequence.
    #[must_use]
    pub const fn with_state(self, state: State) -> Self {
        self.with_initial_state(state).with_final_state(state)
    }

    /// Starts from `state` as it was before the call. It stays as it is, unless this op or an earlier
    /// one steps it. No later op may.
    #[must_use]
    pub const fn with_initial_state(self, state: State) -> Self {
        Self { initial_state: Some(state), ..self }
    }

    /// Leaves the state after a call's last token in `state`.
    #[must_use]
    pub const fn with_final_state(self, state: State) -> Self {
        Self { final_state: Some(state), ..self }
    }

    /// Takes `tokens` tokens, in place of 64, for each pass over the state. Longer chunks take more
    /// scratch memory, and all give the same bits.
    #[must_use]
    pub const fn with_chunk(self, tokens: usize) -> Self {
        Self { chunk: tokens, ..self }
    }

    /// Whether calls continue one sequence, so that it does not matter where one ends.
    const fn continues(&self) -> bool {
        matches!((self.initial_state, self.final_state), (Some(from), Some(to)) if from.key.is(to.key))
    }

    /// The shape of its states, which is sound unless `op` has failed.
    const fn shape(&self, op: &mut Draft, v: Buffer) -> StateShape {
        op.range("the chunk", self.chunk, 1, Buffer::MAX_LEN);
        let query_dim = per_head(op, "the width of `decay`", self.decay.width(), self.heads);
        let shape = StateShape::rho(self.heads, query_dim, v.width());
        op.check(shape.check());
        shape
    }

    /// Names the operands that both directions start with.
    const fn reads(&self, op: &mut Draft, shape: StateShape, q: Buffer, v: Buffer) {
        op.reads("q", q, self.decay.width());
        op.reads("v", v, v.width());
        op.reads("decay", self.decay.as_buffer(), self.decay.width());
        if let Some(state) = self.initial_state { op.recalls(state, shape) } else { op.skips() }
    }
}

impl Builder<'_> {
    /// The rho recurrence, the memory of burn_dragon's RWKV-8. In each head a token reads first and
    /// writes second, with ε = 1e-6:
    ///
    /// ```text
    /// context = Σᵢ q[i]/(Σq + ε) · rho[i]/(rho_norm[i] + ε)
    /// rho[i] ← decay[i]·rho[i] + q[i]·v          rho_norm[i] ← decay[i]·rho_norm[i] + q[i]
    /// ```
    ///
    /// `q` is `[heads, L]` and not negative, all heads share `v` of `[E]`, and `context` is
    /// `[heads, E]`. It takes up to three nodes.
    pub const fn rho(&mut self, rho: Rho, q: Buffer, v: Buffer, context: Buffer) {
        const NAME: &str = "rho";
        let (prefills, mut op) = (self.prefills(), self.begin(NAME));
        let shape = rho.shape(&mut op, v);
        op.require(
            rho.continues() || !prefills,
            "rho in a program with prefill",
            "given `with_state`",
        );
        if self.has_failed() {
            return;
        }
        let tokens = max(self.capacity.tokens as u64, self.capacity.prefill as u64);
        let (chunk, tokens) = (rho.chunk as u32, tokens as u32);
        let settings = kernel::rho::Forward::new(shape.tiling(), chunk, tokens);
        let scratch = match saturate(settings.scratch_len()) {
            0 => None,
            len if len > Buffer::MAX_WIDTH => {
                let must_be =
                    "at most 2²⁴ floats a slot; a chunk as long as a call needs none for the state";
                return self.fail(NAME, crate::Fault::Setting { what: "the scratch", must_be });
            }
            len => Some(self.rows(NAME, Role::Scratch, len, Dtype::F32, true)),
        };

        let mut op = self.begin(NAME);
        rho.reads(&mut op, shape, q, v);
        op.writes("context", context, shape.heads * shape.lines);
        if let Some(state) = rho.final_state {
            op.steps(state, shape)
        } else {
            op.skips()
        }
        if let Some(scratch) = scratch {
            op.output("scratch", scratch, scratch.width(), true);
        }
        op.end(Settings::Rho(settings));
        self.keep_unless_stepped(NAME, rho.initial_state);
    }

    /// A commit swaps the banks of all states, so one that is only read has to be copied.
    const fn keep_unless_stepped(&mut self, name: &'static str, state: Option<State>) {
        if let Some(state) = state
            && !self.has_failed()
            && let Content::State { is_stepped: false, .. } =
                self.nodes[state.key.node as usize].content
        {
            let mut op = self.begin(name);
            op.steps(state, state.shape);
            op.end(Settings::Keep(kernel::Keep::new(state.shape.stored_len() as u32)));
        }
    }
}
