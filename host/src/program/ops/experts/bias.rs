//! The start of each route's output.

use deltastep_gpu::ops::{Settings, experts as kernel};

use crate::{Buffer, Builder, Indices, Vector};

/// The weights and inputs of [`Builder::expert_bias`].
#[derive(Clone, Copy, Debug)]
pub struct ExpertBias {
    experts: usize,
    ids: Indices,
    values: Option<Vector>,
    owners: Option<Indices>,
}

impl ExpertBias {
    /// Zeros, for a route to each of `ids`. An id that is not below `experts` fails its slot's step.
    pub const fn new(experts: usize, ids: Indices) -> Self {
        Self { experts, ids, values: None, owners: None }
    }

    /// Gives each route its expert's row of `values`, which is `[experts, outputs]`.
    #[must_use]
    pub const fn with_values(self, values: Vector) -> Self {
        Self { values: Some(values), ..self }
    }

    /// For sorted routes: see [`Compacted::new`](crate::Compacted::new).
    #[must_use]
    pub const fn with_owners(self, owners: Indices) -> Self {
        Self { owners: Some(owners), ..self }
    }
}

impl Builder<'_> {
    /// Starts each route's piece of `output` at its expert's bias. A linear map then adds to it, with
    /// [`Linear::with_residual`](crate::Linear::with_residual).
    pub const fn expert_bias(&mut self, bias: ExpertBias, output: Buffer) {
        let (mut op, routes) = (self.begin("expert_bias"), bias.ids.width());
        op.reads("ids", bias.ids.0, routes);
        op.may_index("owners", bias.owners, routes);
        op.writes("output", output, output.width());
        op.experts(bias.experts);
        let len = op.piece_len(output.width(), routes);
        op.may_use("values", bias.values, bias.experts.saturating_mul(len));
        if op.has_failed() {
            return;
        }
        let pieces = kernel::Pieces::new(routes as u32, len as u32);
        op.end(Settings::ExpertBias(kernel::ExpertBias { pieces, experts: bias.experts as u32 }));
    }
}
