//! A gated activation as an op of its own.

use deltastep_gpu::ops::{Settings, experts as kernel};

use crate::program::draft::Draft;
use crate::{Buffer, Builder, GateUp, Gating, Indices};

/// The options of [`Builder::activate`] and [`Builder::activate_joined`].
#[derive(Clone, Copy, Debug)]
pub struct Activate {
    gating: Gating,
    routes: usize,
    owners: Option<Indices>,
}

impl Activate {
    /// For rows that are one route each.
    pub const fn new(gating: Gating) -> Self {
        Self { gating, routes: 1, owners: None }
    }

    /// For rows of several routes side by side, each with its own gate and up side.
    #[must_use]
    pub const fn with_routes(self, routes: usize) -> Self {
        Self { routes, ..self }
    }

    /// For sorted routes, one for each of `owners`: see [`Compacted::new`](crate::Compacted::new).
    #[must_use]
    pub const fn with_owners(self, owners: Indices) -> Self {
        Self { routes: owners.width(), owners: Some(owners), ..self }
    }

    /// Follows the gate and the up side. `layout` is theirs if they share a buffer.
    const fn end(self, mut op: Draft, layout: Option<GateUp>, output: Buffer) {
        op.may_index("owners", self.owners, self.routes);
        op.writes("output", output, output.width());
        self.gating.check(&mut op);
        let len = op.piece_len(output.width(), self.routes) as u32;
        if op.has_failed() {
            return;
        }
        op.end(Settings::Activate(kernel::Activate {
            pieces: kernel::Pieces::new(self.routes as u32, len),
            route_step: if layout.is_some() { 2 * len } else { len },
            is_interleaved: matches!(layout, Some(GateUp::Interleaved)),
            gating: self.gating.0,
        }));
    }
}

impl Builder<'_> {
    /// Joins `gate` and `up`, element by element. `output` may be either of them.
    pub const fn activate(&mut self, activate: Activate, gate: Buffer, up: Buffer, output: Buffer) {
        let mut op = self.begin("activate");
        op.reads("gate", gate, output.width());
        op.in_place();
        op.reads("up", up, output.width());
        op.in_place();
        activate.end(op, None, output);
    }

    /// The same for one buffer, twice as wide as `output`, in which each route has both sides.
    pub const fn activate_joined(
        &mut self,
        activate: Activate,
        layout: GateUp,
        gate_up: Buffer,
        output: Buffer,
    ) {
        let (mut op, width) = (self.begin("activate_joined"), output.width().saturating_mul(2));
        op.reads("gate_up", gate_up, width);
        let len = op.piece_len(output.width(), activate.routes);
        op.reads("gate_up", gate_up.slice(len, width - len), width - len);
        activate.end(op, Some(layout), output);
    }
}
