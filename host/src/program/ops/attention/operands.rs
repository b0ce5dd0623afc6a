//! The inputs of attention.

use crate::program::draft::Draft;
use crate::{Buffer, Builder, CacheShape};

/// The inputs of [`Builder::attention`](crate::Builder::attention).
#[derive(Clone, Copy, Debug)]
pub struct AttentionOperands {
    q: Buffer,
    q_shared: Option<Buffer>,
    /// The two parts of the new entry.
    entry: [Buffer; 2],
    gate: Gate,
}

#[derive(Clone, Copy, Debug)]
enum Gate {
    None,
    Own(Buffer),
    InQuery,
}

impl AttentionOperands {
    /// For a [`CacheShape::new`]: `q` is `[heads, head_dim]`, and `k` and `v` are
    /// `[kv_heads, head_dim]`.
    pub const fn new(q: Buffer, k: Buffer, v: Buffer) -> Self {
        Self { q, q_shared: None, entry: [k, v], gate: Gate::None }
    }

    /// For a [`CacheShape::latent`]: `q` is `[heads, rank]`, and meets the `latent`. `q_shared` has an
    /// equal piece for each head, whose last `shared_dim` elements meet `shared`.
    pub const fn latent(q: Buffer, q_shared: Buffer, latent: Buffer, shared: Buffer) -> Self {
        Self { q_shared: Some(q_shared), ..Self::new(q, latent, shared) }
    }

    /// Multiplies the output by σ(`gate`), which is as wide.
    #[must_use]
    pub const fn with_gate(self, gate: Buffer) -> Self {
        Self { gate: Gate::Own(gate), ..self }
    }

    /// The same, where each head of `q` is its query and then its gate, as in Qwen3.5.
    #[must_use]
    pub const fn with_gate_in_query(self) -> Self {
        Self { gate: Gate::InQuery, ..self }
    }

    pub(super) const fn is_latent(&self) -> bool {
        self.q_shared.is_some()
    }

    /// Checks the buffers that are sliced later, and gives the steps from one head to the next for each
    /// part of the queries. `heads` and `shape` are within their limits.
    pub(super) const fn check(
        &self,
        op: &mut Draft,
        heads: usize,
        shape: &CacheShape,
    ) -> [usize; 2] {
        let [dim, shared_dim] = shape.parts;
        let step = if matches!(self.gate, Gate::InQuery) { 2 * dim } else { dim };
        op.reads("q", self.q, heads * step);
        let Some(q_shared) = self.q_shared else { return [step, 0] };
        let shared_step = q_shared.head_step(heads, shared_dim);
        op.reads("q_shared", q_shared, heads * shared_step);
        [step, shared_step]
    }

    pub(super) const fn name_entry(&self, op: &mut Draft, shape: &CacheShape) {
        let names = if shape.is_latent { ["latent", "shared"] } else { ["k", "v"] };
        op.reads(names[0], self.entry[0], shape.kv_heads * shape.parts[0]);
        op.reads(names[1], self.entry[1], shape.kv_heads * shape.parts[1]);
    }

    /// Each starts at the first head's part.
    pub(super) const fn name_queries(&self, op: &mut Draft, shape: &CacheShape, steps: [usize; 2]) {
        op.reads("q", self.q, self.q.width());
        match self.q_shared {
            Some(q_shared) => reads_from(op, "q_shared", q_shared, steps[1] - shape.parts[1]),
            None => op.skips(),
        }
    }

    pub(super) const fn keep_queries(&self, builder: &mut Builder) {
        builder.keep(self.q);
        if let Some(q_shared) = self.q_shared {
            builder.keep(q_shared);
        }
    }

    /// Gives the step from one head's gate to the next.
    pub(super) const fn name_gate(&self, op: &mut Draft, heads: usize, dim: usize) -> usize {
        match self.gate {
            Gate::None => op.skips(),
            Gate::Own(gate) => op.reads("gate", gate, heads * dim),
            Gate::InQuery => {
                reads_from(op, "q", self.q, dim);
                return 2 * dim;
            }
        }
        dim
    }
}

const fn reads_from(op: &mut Draft, name: &'static str, buffer: Buffer, start: usize) {
    let width = buffer.width() - start;
    op.reads(name, buffer.slice(start, width), width);
}
